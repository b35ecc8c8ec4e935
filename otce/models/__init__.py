"""One model type, one loader, and feature extraction."""
