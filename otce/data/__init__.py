"""Domains from folders, task sampling and the rendered data."""
