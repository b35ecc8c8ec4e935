"""Backbones, saved sources and feature extraction."""
