"""Ranks candidate models for one's own target."""

import logging
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from otce.data.dataset import ImageSet
from otce.data.near_copies import NearCopies, find_near_copies
from otce.data.readers.labelled import read_images
from otce.errors import InputError, OTCEError, listing
from otce.metrics.fitted import OTCE
from otce.models.model import Origin
from otce.report.near_copies import examples
from otce.schema.columns import TRANSPORT_COLUMNS
from otce.schema.evaluate import PREDICTED, EvaluateConfig
from otce.schema.labelling import ColumnsConfig
from otce.schema.model import TENSOR_SUFFIXES
from otce.schema.solver import SolverConfig
from otce.schema.trainer import TrainerConfig
from otce.store.files import default_cache_dir
from otce.studies.near_copies import prediction_for
from otce.studies.plugins import load_metrics
from otce.studies.ranking.candidates import CandidateFeatures, from_features, from_model
from otce.studies.ranking.naming import named
from otce.studies.ranking.near_copies import ranking_notes, with_near_copies
from otce.studies.ranking.sampling import scored_images
from otce.studies.ranking.scores import Scores, score_candidate
from otce.studies.workflow import Workflow

log = logging.getLogger(__name__)

_SIZES = ["classes", "width", "image_size", "source_samples", "target_samples"]


@dataclass(frozen=True)
class RankingResult:
    """The table of `ranking.csv`, and what else a ranking's report is made from."""

    table: pd.DataFrame
    scores: list[Scores]  # in the table's order
    metrics: list[str]
    class_sizes: list[int]
    notes: list[str]
    copies: NearCopies | None  # among the target's images
    examples: list[dict[str, Any]]  # pictures of them
    ungrouped: dict[str, float | None]  # each candidate's prediction without their groups

    @property
    def failures(self) -> list[str]:
        """A line on each candidate or score that failed."""
        return _failures(self.scores)


def _failures(scores: Sequence[Scores]) -> list[str]:
    return [f"{one.name}: {error}" for one in scores for error in one.errors]


def _holds_features(target: Any) -> bool:
    if isinstance(target, str | PathLike):
        return fspath(target).lower().endswith(TENSOR_SUFFIXES)
    return hasattr(target, "shape") or (isinstance(target, Mapping) and "features" in target)


@contextmanager
def _isolated() -> Iterator[None]:
    """From the caller's gradients, random numbers and autocast."""
    with torch.no_grad(), torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        yield


class Ranking(Workflow[EvaluateConfig]):
    """Scores each candidate on the target. Its identity lacks the candidates' weights, which `candidate_keys` has."""

    def __init__(self, target: Any, sources: Any, config: EvaluateConfig) -> None:
        super().__init__(config)
        self.candidates, self.metrics = named(sources), load_metrics(config.metrics)
        self.listed: ImageSet | None = None
        self.target: ImageSet | None = None
        self.copies: NearCopies | None = None
        self.grouped: ImageSet | None = None  # the target, with its near copies in groups
        self.ungrouped: dict[str, float | None] = {}
        if target is None:
            if any(one.model is not None for one in self.candidates.values()):
                raise InputError(
                    "a model needs a target: a folder of <class>/<image>, or a list of paths and labels. "
                    'Features go in sources as a file, or as {"features": ..., "labels": ...}'
                )
        elif _holds_features(target):
            raise InputError("target takes labelled images: features go in sources, and then need no target")
        else:
            self.listed = read_images(target, "target", self.cache, labelling=config.labelling)
            self.target = scored_images(self.listed, config.max_samples, config.seed)
            # The demo's letters are each drawn on their own.
            is_demo = self.listed.root.is_relative_to(self.cache.root)
            self.copies = (
                NearCopies(self.listed) if is_demo else find_near_copies(self.listed, self.cache, config.near_copies)
            )
            self.listed = self.copies.images
            self.grouped = scored_images(self.listed, config.max_samples, config.seed)
        self.identify([self.grouped and self.grouped.key, list(self.candidates)], *(one.code for one in self.metrics))

    def candidate_keys(self) -> dict[str, str] | None:
        """Each candidate's `Scores.key`, or None if one fails. It loads them, and embeds nothing."""
        try:
            with _isolated():
                return {name: self._grouped(self._features(name)).identity for name in self.candidates}
        except Exception:  # `run` names the failure.
            return None

    def run(self) -> RankingResult:
        """Scores and orders the candidates."""
        notes = list(self.target.notes) if self.target else []
        if self.target:
            log.info("The target: %d images in %d classes", len(self.target), len(self.target.classes))
        for note in notes:
            log.info(note)
        with _isolated():
            scores = [self._scores(number, name) for number, name in enumerate(self.candidates, 1)]
        if not any(one.prediction for one in scores):
            causes = _failures(scores) + (self.copies.notes() if self.copies else [])
            raise InputError(f"no candidate could be ranked:{listing(causes)}")
        sizes = Counter(one.class_sizes for one in scores if one.prediction).most_common(1)[0][0]
        if self.target is None:
            usual = next(one.name for one in scores if one.class_sizes == sizes)
            unlike = f"its class sizes are not those of {usual}: all features must be of one target"
            scores = [
                Scores(one.name, errors=[unlike]) if one.class_sizes not in ((), sizes) else one for one in scores
            ]
        notes += _add_otce(scores)
        for one in scores:
            if one.prediction:
                low, high = one.prediction.interval()
                one.values |= {PREDICTED: one.prediction.accuracy, "predicted_low": low, "predicted_high": high}
        by = self.config.rank_by
        if all(one.values.get(by) is None for one in scores):
            reasons = [f"{one.name}: {' '.join(one.errors + one.notes)}" for one in scores]
            raise InputError(f"no candidate has a value for rank_by={by}:{listing(reasons)}")
        scores.sort(
            key=lambda one: (one.values.get(by) is None, -(one.values.get(by) or 0), -one.values.get(PREDICTED, -1))
        )
        metrics = ["otce", *(metric.name for metric in self.metrics)]
        notes += ranking_notes(self.copies, self.ungrouped.get(scores[0].name)) if self.copies else []
        found = self.copies, examples(self.copies, self.cache) if self.copies else [], self.ungrouped
        return RankingResult(_table(scores, metrics), scores, metrics, list(sizes), notes, *found)

    def _scores(self, number: int, name: str) -> Scores:
        log.info("Candidate %d of %d: %s", number, len(self.candidates), name)
        try:
            grouped = self._grouped(given := self._features(name))
            if grouped.pair is not given.pair:
                self.ungrouped[name] = prediction_for(given.pair, given.code, self.cache, self.config.balanced)
            return score_candidate(grouped, self.metrics, self.config.solver, self.config.balanced, self.cache)
        except OTCEError as error:
            return Scores(name, errors=[str(error)])
        except OSError:
            raise
        except Exception as error:  # A user's own model may raise anything.
            return Scores(name, errors=[f"{type(error).__name__}: {str(error).strip()[:300]}"])

    def _grouped(self, candidate: CandidateFeatures) -> CandidateFeatures:
        return with_near_copies(candidate, self.target, self.grouped) if self.target and self.grouped else candidate

    def _features(self, name: str) -> CandidateFeatures:
        if (candidate := self.candidates[name]).model is None:
            return from_features(name, candidate, self.listed, self.target, self.config)
        assert self.listed
        assert self.target
        return from_model(name, candidate, self.listed, self.target, self.config, self.cache)


def _add_otce(scores: Sequence[Scores]) -> list[str]:
    """Returns notes on it."""
    sourced = [one for one in scores if "task_difference" in one.values]
    if len(sourced) < 2:
        for one in sourced:
            one.notes.append("No otce, whose fixed weights need a second candidate with source data.")
        return []
    terms = ([one.values[name] for one in sourced] for name in ("domain_difference", "task_difference"))
    for one, score in zip(sourced, OTCE().predict(*terms).tolist(), strict=True):
        one.values["otce"] = round(score, 9) + 0.0  # never "-0.000"
    return ["Without auxiliary tasks, otce uses the paper's fixed weights, standardised over the candidates."]


def _table(scores: Sequence[Scores], metrics: list[str]) -> pd.DataFrame:
    def ties(one: Scores) -> str:
        return " ".join(
            str(place)
            for place, other in enumerate(scores, 1)
            if other is not one
            and one.prediction
            and other.prediction
            and not one.prediction.differs_from(other.prediction, one.rows_key == other.rows_key)
        )

    predicted, scored = [PREDICTED, "predicted_low", "predicted_high"], [*metrics, *TRANSPORT_COLUMNS]
    rows = [
        {"source": one.name, "rank": place if one.prediction else None, "tied_with": ties(one), **one.values}
        | {"note": " ".join(one.notes), "error": "; ".join(one.errors)}
        for place, one in enumerate(scores, 1)
    ]
    words = [*Origin._fields, "note", "error"]
    table = pd.DataFrame(rows, columns=["source", "rank", *predicted, "tied_with", *scored, *_SIZES, *words])
    return table.astype(dict.fromkeys(predicted + scored, float) | dict.fromkeys(["rank", *_SIZES], "Int64"))


def rank(
    target: Any,
    sources: Any,
    *,
    target_type: str | None = None,
    no_label: Any = None,
    columns: Mapping[str, Any] | None = None,
    balanced: bool = False,
    rank_by: str = PREDICTED,
    image_size: int | None = None,
    metrics: Mapping[str, str | None] | None = None,
    max_samples: int = EvaluateConfig.max_samples,
    max_source_samples: int = EvaluateConfig.max_source_samples,
    near_copies: str = EvaluateConfig.near_copies,
    seed: int = 0,
    cache_dir: str | Path | None = None,
    recompute: Sequence[str] = (),
    accelerator: str = "auto",
    precision: str = TrainerConfig.precision,
    batch_size: int = TrainerConfig.batch_size,
    **solver: Any,
) -> pd.DataFrame:
    """One row for each of `sources`, best first, with the accuracy to expect of a head retrained on `target`.

    `target` is a folder of classes, a list of paths and labels, a torch Dataset or a LightningDataModule. It may be
    None if every source is features.
    `sources` lists timm names, saved sources, modules, features files or `Candidate`s, or maps names to them.
    A candidate that fails gets a row with its `error`, and a warning. Other keywords are the solver's.
    """
    config = EvaluateConfig(
        seed=seed,
        near_copies=near_copies,
        cache_dir=fspath(cache_dir or default_cache_dir()),
        recompute=[recompute] if isinstance(recompute, str) else list(recompute),
        trainer=TrainerConfig(accelerator=accelerator, precision=precision, batch_size=batch_size),
        target_type=target_type,
        no_label=no_label,
        columns=ColumnsConfig.of(columns or {}),
        balanced=balanced,
        rank_by=rank_by,
        image_size=image_size,
        max_samples=max_samples,
        max_source_samples=max_source_samples,
        metrics=dict(metrics or {}),
        solver=SolverConfig(**solver),
    )
    ranking = Ranking(target, sources, config)
    result = ranking.run()
    for failure in result.failures:
        warnings.warn(failure, stacklevel=2)
    result.table.attrs |= {"notes": result.notes, "cache": ranking.cache.ledger.lines()}
    return result.table
