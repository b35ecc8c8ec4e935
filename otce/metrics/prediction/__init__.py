"""The tuned head and its predicted accuracy, and the probes that predict a study's head. See docs/prediction.md."""
