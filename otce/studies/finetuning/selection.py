"""Chooses between the frozen head and finetuning, by their results on the same validation folds."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from otce.errors import OTCEError
from otce.schema.recipe import RecipeConfig
from otce.studies.finetuning.evidence import Comparison, HeldOut, compare

log = logging.getLogger(__name__)

_RATE_FACTOR = 5


def at_higher_rate(recipe: RecipeConfig) -> RecipeConfig:
    """A distant target with many labels wants a far higher rate, and its own BatchNorm statistics."""
    phase = recipe.finetune
    batch_norm = "separate" if phase.batch_norm == "frozen" else phase.batch_norm
    rate = float(f"{_RATE_FACTOR * phase.rate:.6g}")
    return replace(recipe, finetune=replace(phase, learning_rate=rate, batch_norm=batch_norm))


class Attempt(NamedTuple):
    """A recipe's results on the first folds, and how they compare with the frozen head's on those."""

    recipe: RecipeConfig
    folds: list[HeldOut]
    comparison: Comparison | None  # None without any fold


@dataclass(frozen=True)
class Selection:
    """Every attempt that was made, and the one that is `chosen`, unless the frozen head is."""

    attempts: list[Attempt]
    chosen: Attempt | None


def select(
    recipe: RecipeConfig,
    frozen: Sequence[HeldOut],
    run_fold: Callable[[RecipeConfig, int], HeldOut],
    bolder_attempts: int,
    is_forced: bool = False,
) -> Selection:
    """The recipe must beat the `frozen` head's results, unless it `is_forced`. Each bolder one must beat the last.

    `run_fold` trains a recipe on the fold of a number, and gives its results there.
    """
    attempts, chosen = list[Attempt](), None
    for _ in range(1 + bolder_attempts):
        rival, is_free = chosen.folds if chosen else frozen, is_forced and not chosen
        try:
            folds = _challenge(partial(run_fold, recipe), rival, to_the_end=is_free)
        except OTCEError as error:
            if not chosen:
                raise
            # A rate that diverges is only too high, and must not cost the run.
            log.warning("The attempt at a higher learning rate is given up: %s", error)
            break
        if not folds:
            break
        attempts.append(attempt := Attempt(recipe, folds, _compared(folds, frozen)))
        if not (is_free or _compared(folds, rival).wins):
            break
        chosen, recipe = attempt, at_higher_rate(recipe)
    return Selection(attempts, chosen)


def _challenge(run_fold: Callable[[int], HeldOut], rival: Sequence[HeldOut], to_the_end: bool) -> list[HeldOut]:
    """Runs the rival's folds until the comparison is decisive, or until even faultless further ones could not win."""
    folds = list[HeldOut]()
    while len(folds) < len(rival) and (to_the_end or _errors(folds) < _errors(rival)):
        folds.append(run_fold(len(folds)))
        if _compared(folds, rival).is_decisive:
            break
    return folds


def _errors(folds: Iterable[HeldOut]) -> float:
    return sum(float(fold.errors.sum()) for fold in folds)


def _compared(folds: Sequence[HeldOut], rival: Sequence[HeldOut]) -> Comparison:
    return compare(HeldOut.pooled(folds), HeldOut.pooled(rival[: len(folds)]))
