"""Few-shot benchmarks: every method on the same episodes."""
