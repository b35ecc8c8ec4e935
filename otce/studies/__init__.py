"""Studies: each takes a config and returns tables."""
