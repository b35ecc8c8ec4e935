"""Measures and scores the transfers of one source segmenter to other sequences."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from otce.data.readers.sequences import VOID, Frames, VideoSequence
from otce.metrics.pixels import pixel_differences
from otce.metrics.prediction.interval import Prediction
from otce.models.runtime import find_device
from otce.models.segmenter import Segmenter, enlarged
from otce.schema.columns import TRANSPORT_COLUMNS
from otce.schema.solver import SolverConfig
from otce.schema.study import StudyConfig
from otce.store.code import code_of
from otce.store.keys import derive_seed, digest
from otce.studies.plugins import Metric
from otce.studies.scoring import LabelledFeatures, Pair, PairScorer
from otce.studies.timed_cache import TimedCache
from otce.studies.workflow import Workflow
from otce.training.fit import Fitter
from otce.training.heads.linear import HeadTask
from otce.training.heads.retrain import retrain_heads

_FRAMES_AT_ONCE = 8
_HEAD_PIXELS = 50_000


def segmentation_accuracies(confusion: Tensor) -> dict[str, float]:
    """From counts (true, predicted). The mean IoU is over the classes that the true masks hold."""
    right, true, predicted = confusion.diagonal().double(), confusion.sum(1), confusion.sum(0)
    overlaps = (right / (true + predicted - right))[true > 0]
    return {"accuracy": float(right.sum() / true.sum()), "mean_iou": float(overlaps.mean())}


class SegmenterTransfer:
    """A new last layer is trained on the frozen source. Scores never see the test frames."""

    def __init__(
        self,
        study: Workflow[StudyConfig],
        model: Segmenter,
        model_key: str,
        source: VideoSequence,
        target: VideoSequence,
    ) -> None:
        assert study.config.segmentation
        self.model, self.model_key, self.test = model.eval().requires_grad_(False), model_key, target.test
        self.config, self.settings, self.cache = study.config, study.config.segmentation, study.cache
        self.source, self.train = (sequence.train.spread(self.settings.frames) for sequence in (source, target))
        self.seed = derive_seed(self.config.seed, "pixels", target.name)
        self.timed = TimedCache(study.stopwatch, f"{source.name} to {target.name}")

    def measure(self, metrics: Sequence[Metric]) -> dict[str, Any]:
        """The transfer's measures, with each score's `seconds`."""
        pair, by_frame = self._pairs()
        scorer, prober = (
            PairScorer([one], self.config.solver, self.cache, code_of(SegmenterTransfer._pairs), self.timed)
            for one in (pair, by_frame)
        )
        ((transport, solving),) = scorer.transport(self._solve, self.settings.draws)
        stage = self.cache.stage("heads", SegmenterTransfer._accuracies)
        key = [self.model_key, self.train.key, self.test.key, self.seed, self.config.head]
        row = self.timed.each(stage, "heads", [key], self._accuracies)[0].value | transport
        scores = {metric.name: scorer.scores(metric)[0] for metric in metrics}
        ((prediction, probing),) = prober.retrained_predictions()
        row |= {name: score.value for name, score in scores.items()}
        row["predicted_accuracy"] = prediction.accuracy if isinstance(prediction, Prediction) else None
        seconds = {name: score.seconds for name, score in scores.items()}
        return row | {"seconds": {"otce": solving, "predicted_accuracy": probing, **seconds}}

    def _pairs(self) -> tuple[Pair, Pair]:
        """A sample of pixels from each side; and the same with frames as groups, which the probes hold out whole."""
        source, target = (self.pixels(side, self.settings.pixels) for side in (0, 1))
        source, target = (one._replace(labels=one.labels.unique(return_inverse=True)[1]) for one in (source, target))

        def probabilities() -> Tensor:
            return self.model.head(target.features()[..., None, None]).flatten(1).softmax(1)

        pair = Pair(self.timed.name, target, source, probabilities, digest(source.key, target.key))
        return pair._replace(target=target._replace(groups=None)), pair

    def _maps(self, frames: Frames) -> Iterator[tuple[Tensor, Tensor]]:
        """A few frames' features on the CPU, and their masks."""
        device = find_device(self.config.trainer)
        self.model.to(device)
        for pixels, masks in zip(*(part.split(_FRAMES_AT_ONCE) for part in frames[:2]), strict=True):
            yield self.model.features(pixels.to(device) / 255).cpu(), masks
        self.model.cpu()

    @cached_property
    def features(self) -> list[Tensor]:
        """The source's and the target's, at the size of the masks."""
        with self.timed.stopwatch.stage("features"):
            sides = self.source, self.train
            return [torch.cat([enlarged(maps, masks.shape[1:]) for maps, masks in self._maps(side)]) for side in sides]

    def pixels(self, side: int, most: int) -> LabelledFeatures:
        """A sample of the source's pixels (side 0) or of the target's (1), with their frames as groups."""
        frames = (self.source, self.train)[side]
        places = (frames.masks != VOID).nonzero()
        order = torch.randperm(len(places), generator=torch.Generator().manual_seed(self.seed))
        frame, y, x = places[order[:most]].T
        key, groups = digest(self.model_key, frames.key, self.seed, most), frame.unique(return_inverse=True)[1]
        return LabelledFeatures(
            lambda: self.features[side][frame, :, y, x], frames.masks[frame, y, x].long(), key, groups
        )

    def _solve(self, _pairs: Sequence[Pair], solver: SolverConfig) -> list[dict[str, float]]:
        """Between the logits, over several draws of pixels."""
        zs, zt = map(self.model.head, self.features)
        sampling: dict[str, Any] = {"pixels": self.settings.pixels, "draws": self.settings.draws, "seed": self.seed}
        solved = pixel_differences(zs, self.source.masks, zt, self.train.masks, void=VOID, **sampling, **asdict(solver))
        return [dict(zip(TRANSPORT_COLUMNS, map(float, solved), strict=True))]

    def _accuracies(self, _chosen: list[int]) -> list[dict[str, float]]:
        pixels, classes = self.pixels(1, _HEAD_PIXELS), self.settings.classes
        task = HeadTask(torch.arange(len(pixels.labels)), pixels.labels, classes, self.seed)
        (head,) = retrain_heads(pixels.features(), [task], self.config.head, Fitter(self.config.trainer))
        confusion = torch.zeros(classes**2, dtype=torch.int64)
        for maps, masks in self._maps(self.test):
            logits = head.logits(maps.movedim(1, 3).flatten(0, 2)).unflatten(0, (len(maps), *maps.shape[2:]))
            predicted = enlarged(logits.movedim(3, 1), masks.shape[1:]).argmax(1)
            confusion += (masks.long() * classes + predicted)[masks != VOID].bincount(minlength=classes**2)
        return [segmentation_accuracies(confusion.view(classes, classes))]
