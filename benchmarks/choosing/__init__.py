"""How well a search of the built-in shortlist chooses a model, and how fast."""
