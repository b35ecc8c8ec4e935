"""An entry of the shortlist that a ranking searches."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from otce.errors import InputError
from otce.schema.checks import require
from otce.schema.model import Candidate


@dataclass(frozen=True)
class Listing:
    """A candidate, with what is known of it before it sees the target."""

    candidate: Candidate
    pretraining: str = ""
    """In words, such as self-supervised."""
    licence: str = ""
    """By default the one that is published with its weights."""
    lead: float | None = None
    """How far it usually lies above the shortlist's mean, in points at an accuracy of 50%. None if unmeasured."""
    heavy: bool = False
    """Whether budget=cpu leaves it out."""

    @classmethod
    def of(cls, key: str, given: Any) -> Listing:
        """From an entry of `sources`, whose mapping may also have the fields of this class."""
        own = {one.name for one in fields(cls)} - {"candidate"}
        known = {name: given[name] for name in own & given.keys()} if isinstance(given, Mapping) else {}
        try:
            rest = {name: given[name] for name in given if name not in own} if known else given
            listing = cls(Candidate.of(rest), **known)
            require(isinstance(listing.lead, int | float | None), "lead", "a number", listing.lead)
            require(isinstance(listing.heavy, bool), "heavy", "true or false", listing.heavy)
        except InputError as error:
            raise InputError(f"shortlist.{key}: {error}") from None
        return listing


def listings(shortlist: Mapping[str, Any], budget: str = "full") -> list[Listing]:
    """Those that this budget searches. An entry of None is left out."""
    every = [Listing.of(key, given) for key, given in shortlist.items() if given is not None]
    return [one for one in every if not (one.heavy and budget == "cpu")]
