"""Tensors as the bytes of a safetensors file, and their digests."""

import hashlib

import torch
from safetensors.torch import save
from torch import Tensor, nn


def serialised(tensors: dict[str, Tensor]) -> bytes:
    """Bytes, because safetensors' own writer would make a file private to its owner."""
    return save({name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()})


def tensors_digest(tensors: dict[str, Tensor]) -> str:
    """A digest of the tensors' names and values."""
    return hashlib.sha256(serialised(tensors)).hexdigest()[:32]


def weights_digest(module: nn.Module) -> str:
    """A digest of the module's parameters and buffers."""
    return tensors_digest(module.state_dict())
