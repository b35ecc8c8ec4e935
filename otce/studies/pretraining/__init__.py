"""Pretraining one source on a user's images."""
