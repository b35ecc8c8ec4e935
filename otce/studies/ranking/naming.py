"""The names under which a ranking lists its candidates."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike, fspath
from typing import Any

from torch import nn

from otce.errors import InputError
from otce.schema.model import Candidate


def named(sources: Any) -> dict[str, Candidate]:
    """From one candidate, several, or a mapping of names to them. A name that comes again gets a number."""
    if isinstance(sources, Mapping) and "labels" not in sources:
        candidates = [replace(Candidate.of(given), name=str(name)) for name, given in sources.items()]
    elif isinstance(sources, Iterable) and not isinstance(sources, str | Mapping | nn.Module):
        candidates = list(map(Candidate.of, sources))
    else:
        candidates = [Candidate.of(sources)]
    found: dict[str, Candidate] = {}
    counts: Counter[str] = Counter()
    for one in candidates:
        name = _name(one)
        counts[name] += 1
        found[name if counts[name] == 1 else f"{name} ({counts[name]})"] = one
    if not found:
        raise InputError("sources lists no candidate")
    return found


def _name(candidate: Candidate) -> str:
    """One without a name goes by the path or name that the user wrote, or else by its kind."""
    if candidate.name is not None:
        return str(candidate.name)
    given = next(part for part in (candidate.weights, candidate.model, candidate.features) if part is not None)
    if isinstance(given, str | PathLike):
        return fspath(given)
    return "features" if candidate.model is None else type(given).__name__
