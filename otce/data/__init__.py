"""Labelled images from folders, lists and downloads; their splits, tasks and episodes; the rendered data."""
