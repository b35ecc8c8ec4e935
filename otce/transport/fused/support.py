"""Whether a device can run the kernels."""

import os
import shutil
from functools import cache
from importlib.util import find_spec

import torch


@cache
def runs_kernels(device: torch.device) -> bool:
    """Triton comes with torch on Linux alone, needs Ampere or later, and builds its launchers with a C compiler."""
    return (
        device.type == "cuda"
        and torch.version.cuda is not None
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and find_spec("triton") is not None
        and any(shutil.which(name) for name in (os.environ.get("CC", "gcc"), "clang"))
    )
