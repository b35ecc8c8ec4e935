"""Seeds the global generators of torch, NumPy and Python, for new weights, dropout and users' code."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_generators(seed: int) -> None:
    """Seeds them all."""
    # torch's own call is slow where it has to put off the seeding of an absent GPU.
    (torch if torch.accelerator.is_available() else torch.default_generator).manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds them, and then gives the caller's states back."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[0] if torch.cuda.is_initialized() else []):
            seed_generators(seed)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
