"""Tells installed libraries from code that may be edited, and finds their versions."""

import site
import sys
import sysconfig
from collections.abc import Set
from functools import cache
from importlib import import_module
from importlib.metadata import distribution, packages_distributions
from pathlib import Path

from otce.store.keys import digest

# They compute nothing.
_INERT = {"filelock", "safetensors", "tqdm"}
# Other libraries' numbers rest on these.
_UNDERLYING = {"numpy", "torch"}
# Their own attribute gives the version at once, where searching the installed files takes a second.
_WELL_KNOWN = {*_UNDERLYING, "PIL", "geomloss", "lightning", "llvmlite", "matplotlib", "numba", "pandas", "scipy"}
_WELL_KNOWN |= {"timm", "torchmetrics", "torchvision", "triton"}


@cache
def library_folders() -> tuple[Path, ...]:
    folders = sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()
    return tuple(Path(folder).resolve() for folder in folders)


def is_library(module: str) -> bool:
    """Whether the module comes with Python or is installed. This package and editable installs never count."""
    package = module.partition(".")[0]
    loaded = sys.modules.get(module) or sys.modules.get(package)
    places = [file] if (file := getattr(loaded, "__file__", None)) else getattr(loaded, "__path__", ())
    if package in _WELL_KNOWN or package == "otce" or not places:
        return package in _WELL_KNOWN or package in sys.stdlib_module_names
    return all(map(_is_installed, places))


@cache
def _is_installed(place: str) -> bool:
    return any(map(Path(place).resolve().is_relative_to, library_folders()))


def library_versions(packages: Set[str]) -> dict[str, str]:
    """For the top-level packages that can change a number, and for Python."""
    counted = (packages | _UNDERLYING) - _INERT - sys.stdlib_module_names
    return {"Python": sysconfig.get_python_version()} | {package: _version(package) for package in counted}


@cache
def _version(package: str) -> str:
    """Kept, so that an upgrade while Python is open does not rename the code that is loaded."""
    if package in _WELL_KNOWN:
        return str(import_module(package).__version__)
    # A package that is installed from a folder or from git changes under one version.
    found = map(distribution, sorted(_distributions().get(package, ())))
    return " ".join(digest(one.read_text("RECORD")) if one.origin else one.version for one in found)


_distributions = cache(packages_distributions)
