"""Builds a network from each library that a name may point to."""
