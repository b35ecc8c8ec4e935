"""Entropic optimal transport: cost, solver and implicit gradient. Knows nothing of labels."""
