"""The batched back end, for any device."""
