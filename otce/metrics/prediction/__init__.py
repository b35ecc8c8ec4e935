"""The predicted accuracy of a retrained head."""
