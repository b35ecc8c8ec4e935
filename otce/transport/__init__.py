"""Entropic optimal transport: cost, solver and implicit gradient. Knows nothing of labels.

The compiled back ends are imported lazily: a process on a GPU never loads Numba, and Triton may be missing.
"""
