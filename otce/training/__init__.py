"""Lightning modules: pretraining a source, and retraining heads."""
