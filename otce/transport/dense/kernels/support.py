"""Whether a device can run the kernels."""

import os
import shutil
import sysconfig
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
lazy from triton import knobs


@cache
def runs_kernels(device: torch.device) -> bool:
    """Triton needs Ampere or later, and comes with torch on Linux alone."""
    return (
        device.type == "cuda"
        and torch.version.cuda is not None
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and find_spec("triton") is not None
        and _can_build_launchers()
        and _can_write_cache()
    )


def _can_build_launchers() -> bool:
    """Triton compiles them as C extensions, which slim containers cannot."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    return (
        any(map(shutil.which, compilers)) and Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists()
    )


def _can_write_cache() -> bool:
    """Triton loads what it compiles from its cache folder, and cannot run without one."""
    try:
        Path(knobs.cache.dir).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=knobs.cache.dir).close()
    except OSError:
        return False
    return True
