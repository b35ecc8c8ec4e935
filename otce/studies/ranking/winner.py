"""Reads the first candidate of a finished ranking, so that its folder can stand for that model."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from otce.errors import InputError
from otce.schema.model import Candidate
from otce.schema.shortlist import listings
from otce.store.files import read_versioned, user_path
from otce.store.output import MARKER, RESULTS_FORMAT, SUMMARY
from otce.studies.ranking.naming import named

RANKING = "ranking.csv"
# In the summary: the way from a ranking's folder to the one that its relative paths start in.
RAN_IN = "ran_in"


def winner_of(given: Any) -> Candidate | None:
    """At the image size that it was ranked at. None if `given` is not the folder of a ranking."""
    if not isinstance(given, str | PathLike) or not ((folder := user_path(given)) / RANKING).is_file():
        return None
    try:
        config = read_versioned(folder / MARKER, RESULTS_FORMAT)["config"]
        first = (summary := read_versioned(folder / SUMMARY, RESULTS_FORMAT))["ranking"][0]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{given} holds no finished ranking: {error}") from error
    if not (config["sources"] or config["target"]):
        raise InputError(f"{given} is the demo's ranking, whose sources lie in the cache: rank a target of your own")
    sources = config["sources"] or [one.candidate for one in listings(config["shortlist"], config["budget"]["name"])]
    if (winner := named(sources)[first["source"]]).model is None:
        raise InputError(f"the first of {given} is {first['source']}, which is features and no model: name a model")
    # A ranking of format 1 may lack it.
    start = (folder / summary[RAN_IN]).resolve() if RAN_IN in summary else Path.cwd()
    paths = {key: getattr(winner, key) for key in ("model", "weights", "images")}
    found: Any = {key: start / path for key, path in paths.items() if isinstance(path, str) and (start / path).exists()}
    return replace(winner, image_size=first["image_size"], **({} if start == Path.cwd() else found))
