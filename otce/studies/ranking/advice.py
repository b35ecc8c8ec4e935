"""What a ranking recommends, in sentences and as the command to run next."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from otce.data.readers.names import TRAIN
from otce.data.splits import of_split
from otce.models.licences import is_non_commercial
from otce.report.predictions import figure, interval
from otce.report.titles import title
from otce.schema.evaluate import PREDICTED, EvaluateConfig
from otce.studies.ranking.scores import Scores
from otce.studies.ranking.study import RankingResult

# A cheaper choice takes at most this share of the first one's time, and is nearly as good within this much accuracy.
_CHEAPER, _NEARLY = 2 / 3, 0.02
# The settings that finetuning must share with the ranking.
_CARRIED = ("seed", "near_copies", "target_type", "no_label", "columns")


def measure(result: RankingResult, balanced: bool) -> str:
    """The name of what is predicted."""
    return "R²" if result.regresses else "balanced accuracy" if balanced else "accuracy"


def cheaper_choice(ranked: Sequence[Scores]) -> Scores | None:
    """The fastest model that is nearly as good as the first, or else the best of those that are clearly faster."""
    limit = _CHEAPER * (ranked[0].values.get("latency_ms") or 0)
    faster = [one for one in ranked if (one.values.get("latency_ms") or limit) < limit]
    close = [one for one in faster if _behind(one, ranked[0]) <= _NEARLY]
    if close:
        return min(close, key=lambda one: one.values["latency_ms"])
    return min(faster, key=lambda one: _behind(one, ranked[0]), default=None)


def recommendation(result: RankingResult, names: dict[str, str], config: EvaluateConfig) -> list[tuple[str, str, str]]:
    """Paragraphs, each as the text before a candidate's name, that name, and the text after it."""
    first, kind = result.ranked[0], measure(result, config.balanced)
    assert first.prediction
    order = "" if config.rank_by == PREDICTED else f", which is first by {title(config.rank_by)}"
    classes = f" in {first.values['classes']} classes" * (not result.regresses)
    expected = (
        f"{order}. With a new head on its frozen features, expect {'a' if kind[0] == 'b' else 'an'} {kind} of "
        f"{figure(first.prediction)} (90% interval {interval(first.prediction)}), from "
        f"{first.values['target_samples']:,} samples{classes}."
    )
    paragraphs = [("Start from ", names[first.name], f"{expected}{_licence_warning(first)}")]
    if (cheaper := cheaper_choice(result.ranked)) and cheaper.prediction:
        is_close, times = _behind(cheaper, first) <= _NEARLY, (first.values["latency_ms"], cheaper.values["latency_ms"])
        lead = "Cheaper, and nearly as good: " if is_close else "The best of the cheaper models is "
        facts = f", at {figure(cheaper.prediction)} and {times[1]:g} ms an image in place of {times[0]:g}."
        paragraphs.append((lead, names[cheaper.name], f"{facts}{_licence_warning(cheaper)}"))
    return paragraphs


def outlook(result: RankingResult, max_samples: int) -> str:
    """A sentence on what more labels would give the first candidate, if that can be told."""
    first = result.scores[0]
    now = first.values["target_samples"]
    more = [
        f"{figure(point)} ({interval(point)}) with {labels:,}" for labels, point in first.curve if labels > 1.5 * now
    ]
    if not (more and first.prediction):
        return ""
    there = len({one.fingerprint for one in of_split(result.target.listed, TRAIN).samples}) if result.target else 0
    unused = f" The target has {there:,} already, of which max_samples took a part." * (there > max_samples)
    return f"From {figure(first.prediction)} with {now:,} labels, expect {' and '.join(more)}.{unused}"


def finetuning_command(program: Sequence[str], folder: str, target: Any, config: EvaluateConfig) -> str:
    """For a POSIX shell. It finetunes the winner of the ranking in `folder`, on a target that is read the same way."""
    usual = asdict(EvaluateConfig())
    carried = {key: one for key, one in asdict(config).items() if key in _CARRIED and one != usual[key]}
    settings = {"source": folder, "target": target, **carried} | (
        {"budget": "cpu"} if config.budget.name == "cpu" else {}
    )
    return shlex.join([*program, *_overrides(settings)])


def _overrides(settings: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _overrides(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield f"{prefix}{key}=[{','.join(map(repr, value))}]"
        elif value is not None:
            yield f"{prefix}{key}={value}"


def _behind(one: Scores, first: Scores) -> float:
    assert one.prediction
    assert first.prediction
    return first.prediction.accuracy - one.prediction.accuracy


def _licence_warning(one: Scores) -> str:
    licence = one.values.get("licence", "")
    return f" Its licence, {licence}, is non-commercial." * is_non_commercial(licence)
