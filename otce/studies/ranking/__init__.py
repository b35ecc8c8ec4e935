"""Ranking candidate models for a target."""
