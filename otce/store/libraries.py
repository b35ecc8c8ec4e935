"""Tells installed libraries from code that may be edited, and finds their versions."""

import sys
import sysconfig
from collections.abc import Set
from functools import cache
from importlib import import_module
from importlib.metadata import distributions, packages_distributions
from itertools import islice
from pathlib import Path

from otce.store.keys import digest, file_digest

# They compute nothing.
_INERT = {"filelock", "huggingface_hub", "hydra", "omegaconf", "safetensors", "tqdm"}
# Other libraries' numbers rest on these.
_UNDERLYING = {"numpy", "torch"}
# Too large to follow, even from a clone. Knowing their names also spares a search of all installed files.
_WELL_KNOWN = {*_UNDERLYING, "PIL", "geomloss", "lightning", "llvmlite", "matplotlib", "numba", "pandas", "scipy"}
_WELL_KNOWN |= {"timm", "torchmetrics", "torchvision", "transformers", "triton"}


@cache
def is_installed(place: str) -> bool:
    """Whether a file or folder belongs to Python or to an installed package."""
    path = Path(place).resolve()
    in_stdlib = path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return in_stdlib or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def is_library(module: str) -> bool:
    """Whether the module counts by its version. This package does not, nor does an editable install."""
    package = module.partition(".")[0]
    if package in _WELL_KNOWN or package in _INERT or package == "otce":
        return package != "otce"
    loaded = sys.modules.get(module) or sys.modules.get(package)
    places = [file] if (file := getattr(loaded, "__file__", None)) else getattr(loaded, "__path__", ())
    return all(map(is_installed, places)) if places else package in sys.stdlib_module_names


def library_versions(packages: Set[str]) -> dict[str, str]:
    """For the top-level packages that can change a number, and for Python."""
    counted = (packages | _UNDERLYING) - _INERT - sys.stdlib_module_names
    return {"Python": sysconfig.get_python_version()} | {package: _version(package) for package in counted}


@cache
def _version(package: str) -> str:
    """Kept, so that an upgrade while Python is open does not rename the code that is loaded."""
    if package not in _WELL_KNOWN:
        names = sorted(_distributions().get(package, ()))
    elif is_installed(place := str((module := import_module(package)).__file__)):
        names = ["pillow" if package == "PIL" else package]
    else:
        # A clone, which is there to be edited.
        return digest(module.__version__, [file_digest(path) for path in sorted(Path(place).parent.rglob("*.py"))])
    # A package that is installed from a folder or from git changes under one version.
    installed = (one for name in names for one in islice(distributions(name=name), 1))
    return " ".join(digest(one.read_text("RECORD")) if one.origin else one.version for one in installed)


_distributions = cache(packages_distributions)
