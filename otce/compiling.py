"""Numba's `njit` with a disk cache that is never stale, and never needed."""

import ast
import hashlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from numba import njit


def cached_njit(**options: Any) -> Callable[[Any], Any]:
    """Like `njit(cache=True, **options)`. Where no cache folder can be written, each process compiles for itself.

    Numba watches only a function's own file. It also reuses its file names after an edit, so a write that fails leaves
    the old machine code under the new index. Here the names hold a digest of every source that could be compiled in.
    """

    def decorate(function: Any) -> Any:
        name = function.__qualname__
        try:
            # Numba names the cache's files after the function, as it is called at this moment.
            function.__qualname__ = f"{name}-{_sources_digest(function)}"
            dispatcher = njit(cache=True, **options)(function)
        except OSError, RuntimeError:
            dispatcher = njit(**options)(function)
        dispatcher.__qualname__ = function.__qualname__ = name
        return dispatcher

    return decorate


def _sources_digest(function: Any) -> str:
    """A hash of the function's file, and of every file of its package that this imports, however indirectly."""
    defining_file = Path(inspect.getfile(function))
    package, *inner = function.__module__.split(".")
    root, paths, digest = defining_file.parents[len(inner)], [defining_file], hashlib.sha256()
    for path in paths:
        digest.update(source := path.read_bytes())
        for parts in _imported_names(source, path.relative_to(root).parts):
            stem = root.joinpath(*parts)
            files = (stem.with_suffix(".py"), stem / "__init__.py") if parts[0] == package else ()
            paths += [file for file in files if file not in paths and file.is_file()]
    return digest.hexdigest()[:16]


def _imported_names(source: bytes, place: tuple[str, ...]) -> Iterator[list[str]]:
    """The parts of each name that the file at `place` imports and that may be a module."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (module := [*place[: -node.level], *(node.module.split(".") if node.module else ())])
            yield from ([*module, alias.name] for alias in node.names)
