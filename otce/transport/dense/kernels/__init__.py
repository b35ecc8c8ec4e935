"""Triton kernels that take the dense back end's Newton steps on CUDA, in two launches each."""
