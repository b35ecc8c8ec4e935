"""The OTCE family, the baselines and the loss: tensors in, tensors out."""
