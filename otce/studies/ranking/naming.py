"""The names under which a ranking lists its candidates."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike, fspath
from pathlib import PurePath
from typing import Any

from torch import nn

from otce.errors import InputError
from otce.schema.evaluate import EvaluateConfig
from otce.schema.model import Candidate
from otce.schema.shortlist import Listing, listings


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


def named_listings(sources: Any, config: EvaluateConfig) -> dict[str, Listing]:
    """Of `sources`, or without any, of the shortlist. A named model brings what the shortlist knows of it."""
    if sources is None:
        if not (searched := listings(config.shortlist, config.budget.name)):
            raise InputError("the shortlist has no model: add one, or name your candidates in sources")
        # A size on the shortlist is the model's own, which the setting goes before.
        candidates = [
            replace(one.candidate, image_size=None) if config.image_size else one.candidate for one in searched
        ]
        pairs = zip(searched, named(candidates).items(), strict=True)
        return {name: replace(listing, candidate=candidate) for listing, (name, candidate) in pairs}
    known = {one.candidate.published: one for one in listings(config.shortlist) if one.candidate.published}
    return {
        name: replace(known.get(one.published or "", Listing(one)), candidate=one)
        for name, one in named(sources).items()
    }


def _name(candidate: Candidate) -> str:
    """One without a name goes by the path or name that the user wrote, or else by its kind."""
    if candidate.name is not None:
        return str(candidate.name)
    given = next(part for part in (candidate.weights, candidate.model, candidate.features) if part is not None)
    if isinstance(given, str | PathLike):
        return fspath(given)
    return "features" if candidate.model is None else type(given).__name__


def short_names(names: list[str]) -> list[str]:
    """As few of each path's last parts as tell it from the others."""
    parts = [PurePath(name).parts or (name,) for name in names]

    def short(name: str, path: tuple[str, ...]) -> str:
        lengths = range(2 if path[-1] == "model" else 1, len(path))
        unique = (path[-count:] for count in lengths if sum(other[-count:] == path[-count:] for other in parts) == 1)
        return next(("/".join(end) for end in unique), name)

    return list(map(short, names, parts, strict=True))
