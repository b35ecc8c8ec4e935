"""Digests that name work by its inputs, and seeds that follow from a name."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

lazy import numpy as np


def digest(*parts: Any) -> str:
    """A digest of JSON values and dataclasses, the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=asdict).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    """A digest of the file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def array_digest(array: Any) -> str:
    """A digest of the shape and the values of an array or a tensor on the CPU."""
    values = np.ascontiguousarray(array)
    return digest(values.shape, values.dtype.name, hashlib.sha256(values).hexdigest())


def derive_seed(*identity: Any) -> int:
    """A seed that depends on what is being drawn, and not on what was drawn before."""
    return int(digest(*identity)[:15], 16)
