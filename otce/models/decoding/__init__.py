"""Decodes and resizes JPEG files on a GPU, which would otherwise wait for the CPU."""
