"""Finetuning a source on a user's images."""
