"""Predicting new images with a saved model."""
