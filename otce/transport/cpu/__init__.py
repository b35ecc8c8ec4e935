"""The compiled CPU back end, for plans that are sparse."""
