"""Ranks candidate models for one's own target."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch

from otce.data.near_copies import NearCopies
from otce.errors import InputError, listing
from otce.metrics.fitted import OTCE
from otce.schema.evaluate import PREDICTED, EvaluateConfig
from otce.studies.plugins import load_metrics
from otce.studies.ranking.entrant import Entrant
from otce.studies.ranking.naming import named_listings
from otce.studies.ranking.near_copies import ranking_notes
from otce.studies.ranking.scores import UNAVAILABLE, Scores
from otce.studies.ranking.search import announce_downloads, search
from otce.studies.ranking.table import ranking_table
from otce.studies.ranking.target import Target, read_target
from otce.studies.workflow import Workflow

log = logging.getLogger(__name__)

# The first few candidates get a learning curve.
_CURVES = 3


@dataclass(frozen=True)
class RankingResult:
    """The table of `ranking.csv`, and what else a ranking's report is made from."""

    table: pd.DataFrame
    scores: list[Scores]  # in the table's order
    metrics: list[str]
    notes: list[str]
    target: Target | None
    ungrouped: dict[str, float]  # the first candidate's prediction without the groups of near copies

    @property
    def copies(self) -> NearCopies | None:
        """Among the target's images."""
        return self.target.copies if self.target else None

    @property
    def ranked(self) -> list[Scores]:
        """Those with a prediction, which come first."""
        return [one for one in self.scores if one.prediction]

    @property
    def regresses(self) -> bool:
        """Whether the predictions are of R²."""
        return any(one.prediction and one.prediction.is_r2 for one in self.scores)

    @property
    def is_unfinished(self) -> bool:
        """Whether a candidate has failed, or could not be downloaded."""
        return any(one.errors or one.passed_over == UNAVAILABLE for one in self.scores)

    @property
    def failures(self) -> list[str]:
        """A line on each candidate or score that failed."""
        return _failures(self.scores)


def _failures(scores: Sequence[Scores]) -> list[str]:
    return [f"{one.name}: {error}" for one in scores for error in one.errors]


@contextmanager
def _isolated() -> Iterator[None]:
    """From the caller's gradients, random numbers and autocast."""
    with torch.no_grad(), torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        yield


class Ranking(Workflow[EvaluateConfig]):
    """Scores each candidate on the target. Without `sources`, the candidates are those of the shortlist.

    Its identity lacks the candidates' weights, which `candidate_keys` has.
    """

    def __init__(self, target: Any, sources: Any, config: EvaluateConfig) -> None:
        super().__init__(config)
        self.is_search, self.metrics = sources is None, load_metrics(config.metrics)
        self.races = self.is_search and config.rank_by == PREDICTED if config.race is None else config.race
        self.listings = named_listings(sources, config)
        if target is None and any(one.candidate.model is not None for one in self.listings.values()):
            raise InputError(
                "a model needs a target: a folder of <class>/<image>, or a list of paths and labels. "
                'Features go in sources as a file, or as {"features": ..., "labels": ...}'
            )
        self.target = None if target is None else read_target(target, config, self.cache)
        leads = [[name, one.lead] for name, one in self.listings.items()]
        self.identify([self.target and self.target.grouped.key, leads], *(one.code for one in self.metrics))

    def candidate_keys(self) -> dict[str, str] | None:
        """Each candidate's `Scores.key`, or None if one fails. It loads them, and embeds nothing."""
        keys = {}
        try:
            with _isolated():
                for one in self._entrants():
                    keys[one.name] = one.identity() if one.admit() else ""
                    one.release()
        except Exception:  # `run` names the failure.
            return None
        return keys

    def run(self) -> RankingResult:
        """Scores and orders the candidates."""
        notes = list(self.target.scored.notes) if self.target else []
        if images := self.target and self.target.scored:
            kind = f"in {len(images.classes)} classes" if images.values is None else "with a value to regress"
            log.info("The target: %d images %s", len(images), kind)
        for note in notes:
            log.info(note)
        with _isolated():
            self._score(entrants := self._entrants())
            notes += self._order(entrants)
            for one in [one for one in entrants if one.scores.is_whole][:_CURVES]:
                one.forecast()
            ungrouped = entrants[0].without_groups()
        notes += ranking_notes(self.target.copies, ungrouped) if self.target else []
        scores, metrics = [one.scores for one in entrants], ["otce", *(metric.name for metric in self.metrics)]
        found = self.target, {} if ungrouped is None else {scores[0].name: ungrouped.accuracy}
        return RankingResult(ranking_table(scores, metrics), scores, metrics, notes, *found)

    def _entrants(self) -> list[Entrant]:
        entrants = [Entrant(name, one, self.target, self.config, self.cache) for name, one in self.listings.items()]
        if self.is_search:
            announce_downloads(entrants)
        return entrants

    def _score(self, entrants: Sequence[Entrant]) -> None:
        searched = [one for one in entrants if one.is_model and (self.is_search or self.races)]
        if searched and self.target:
            search(searched, self.target, self.metrics, self.races)
        others = [one for one in entrants if one not in searched]
        for number, one in enumerate(others, 1):
            log.info("Candidate %d of %d: %s", number, len(others), one.name)
            if one.admit():
                one.score(self.metrics)
            # Only those that may yet get a learning curve stay in memory.
            for beaten in sorted(others[:number], key=_by_prediction)[_CURVES:]:
                beaten.release()

    def _order(self, entrants: list[Entrant]) -> list[str]:
        """Sorts them, once the scores that depend on each other are there. Returns notes on those."""
        scores = [one.scores for one in entrants]
        if not any(one.prediction for one in scores):
            causes = _failures(scores) + [f"{one.name}: {one.notes[-1]}" for one in scores if one.passed_over]
            causes += self.target.copies.notes() if self.target else []
            raise InputError(f"no candidate could be ranked:{listing(causes)}")
        if self.target is None:
            _require_one_target(entrants)
        notes, by = _add_otce([one.scores for one in entrants]), self.config.rank_by
        entrants.sort(key=_by_prediction)
        if by != PREDICTED:
            if all(one.values.get(by) is None for one in scores):
                reasons = [f"{one.name}: {' '.join(one.errors + one.notes + one.gaps)}" for one in scores]
                raise InputError(f"no candidate has a value for rank_by={by}:{listing(reasons)}")
            entrants.sort(key=lambda one: (one.scores.values.get(by) is None, -(one.scores.values.get(by) or 0)))
        return notes


def _by_prediction(one: Entrant) -> tuple[bool, float, bool]:
    prediction = one.scores.prediction
    return prediction is None, -prediction.accuracy if prediction else 0, not one.scores.is_whole


def _require_one_target(entrants: Sequence[Entrant]) -> None:
    """Fails the features whose classes are not those of most."""
    sizes = Counter(one.scores.class_sizes for one in entrants if one.scores.prediction).most_common(1)[0][0]
    usual = next(one.name for one in entrants if one.scores.class_sizes == sizes)
    for one in entrants:
        if one.scores.class_sizes not in ((), sizes):
            unlike = f"its class sizes are not those of {usual}: all features must be of one target"
            one.scores = Scores(one.name, errors=[unlike])


def _add_otce(scores: Sequence[Scores]) -> list[str]:
    """Returns notes on it."""
    sourced = [one for one in scores if "task_difference" in one.values]
    if len(sourced) < 2:
        for one in sourced:
            one.gaps.append("No otce, whose fixed weights need a second candidate with source data.")
        return []
    terms = ([one.values[name] for one in sourced] for name in ("domain_difference", "task_difference"))
    for one, score in zip(sourced, OTCE().predict(*terms).tolist(), strict=True):
        one.values["otce"] = round(score, 9) + 0.0  # never "-0.000"
    return ["Without auxiliary tasks, otce uses the paper's fixed weights, standardised over the candidates."]
