"""Measures and scores the transfers of one source segmenter to other sequences."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from otce.data.readers.sequences import VOID, Frames, VideoSequence
from otce.metrics.differences import Differences
from otce.metrics.pixels import pixel_differences
from otce.metrics.plugin import MetricInputs
from otce.models.runtime import find_device
from otce.models.segmenter import Segmenter, enlarged
from otce.schema.columns import TRANSPORT_COLUMNS
from otce.schema.study import StudyConfig
from otce.store.cache import Cache
from otce.store.keys import derive_seed
from otce.store.stage import Stage
from otce.studies.correlation.prediction import probe_columns
from otce.studies.measured import Measured, Measurer
from otce.studies.plugins import Metric
from otce.studies.timing import Stopwatch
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
        self, model: Segmenter, source: VideoSequence, target: VideoSequence, config: StudyConfig, fitter: Fitter
    ) -> None:
        assert config.segmentation
        self.model = model.eval().requires_grad_(False)
        self.config, self.settings, self.fitter, self.test = config, config.segmentation, fitter, target.test
        self.source, self.train = (sequence.train.spread(self.settings.frames) for sequence in (source, target))
        self.seed = derive_seed(config.seed, "pixels", target.name)

    def measure(self, model_key: str, metrics: Sequence[Metric], cache: Cache, measurer: Measurer) -> dict[str, Any]:
        """The transfer's measures, with each score's `seconds`."""

        def measure(stage: Stage, label: str, key: Any, compute: Any) -> Measured:
            computed = partial(self._after_features, measurer.stopwatch, compute)
            return measurer.each(stage, label, [[model_key, self.train.key, self.seed, key]], computed)[0]

        shared = SegmenterTransfer._after_features
        key = [self.source.key, self.settings.pixels, self.settings.draws, self.config.solver]
        solving_stage = cache.stage("transport", SegmenterTransfer._differences, shared)
        transport, solving = measure(solving_stage, "transport", key, self._differences)
        stage, seconds = cache.stage("heads", SegmenterTransfer._accuracies, shared), {}
        row = measure(stage, "heads", [self.test.key, self.config.head], self._accuracies).value | transport
        for one in metrics:
            stage = one.stage(cache, solving_stage, SegmenterTransfer._score, shared)
            compute = partial(self._score, one, transport, measurer.name)
            row[one.name], took = measure(stage, f"score {one.name}", key, compute)
            seconds[one.name] = took + solving * one.reads_plan
        stage = cache.stage("prediction", SegmenterTransfer._predicted, shared)
        row["predicted_accuracy"], probing = measure(stage, "probes", self.settings.pixels, self._predicted)
        return row | {"seconds": {"otce": solving, "predicted_accuracy": probing, **seconds}}

    def _after_features(self, stopwatch: Stopwatch, compute: Callable[[], Any], _chosen: list[int]) -> list[Any]:
        """So that the features' time is not counted for the first stage that needs them."""
        with stopwatch.stage("features"):
            _ = self.features
        return [compute()]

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
        sides = self.source, self.train
        return [torch.cat([enlarged(maps, masks.shape[1:]) for maps, masks in self._maps(side)]) for side in sides]

    def pixels(self, side: int, most: int) -> tuple[Tensor, Tensor, Tensor]:
        """The features, classes and frames of a sample."""
        masks = (self.source, self.train)[side].masks
        places = (masks != VOID).nonzero()
        order = torch.randperm(len(places), generator=torch.Generator().manual_seed(self.seed))
        frame, y, x = places[order[:most]].T
        return self.features[side][frame, :, y, x], masks[frame, y, x].long(), frame

    def _predicted(self) -> float | None:
        features, labels, frames = self.pixels(1, self.settings.pixels)
        return probe_columns(features, labels, frames.unique(return_inverse=True)[1])["probe_accuracy"]

    def _differences(self) -> dict[str, float]:
        zs, zt = map(self.model.head, self.features)
        sampling: dict[str, Any] = {"pixels": self.settings.pixels, "draws": self.settings.draws, "seed": self.seed}
        found = pixel_differences(
            zs, self.source.masks, zt, self.train.masks, void=VOID, **sampling, **asdict(self.config.solver)
        )
        return dict(zip(TRANSPORT_COLUMNS, map(float, found), strict=True))

    def _score(self, metric: Metric, transport: dict[str, float], name: str) -> float:
        found = Differences(*(torch.tensor(transport[column]) for column in TRANSPORT_COLUMNS))
        (zs, ys, _), (zt, yt, _) = (self.pixels(side, self.settings.pixels) for side in (0, 1))
        ys, yt = (labels.unique(return_inverse=True)[1] for labels in (ys, yt))
        probabilities = self.model.head(zt[..., None, None]).flatten(1).softmax(1)
        return metric.score(MetricInputs(zt, yt, probabilities, zs, ys, found, self.config.solver), name)

    def _accuracies(self) -> dict[str, float]:
        (features, labels, _), classes = self.pixels(1, _HEAD_PIXELS), self.settings.classes
        task = HeadTask(torch.arange(len(labels)), labels, classes, self.seed)
        (head,) = retrain_heads(features, [task], self.config.head, Fitter(self.fitter.config))
        confusion = torch.zeros(classes**2, dtype=torch.int64)
        for maps, masks in self._maps(self.test):
            logits = head.logits(maps.movedim(1, 3).flatten(0, 2)).unflatten(0, (len(maps), *maps.shape[2:]))
            predicted = enlarged(logits.movedim(3, 1), masks.shape[1:]).argmax(1)
            confusion += (masks.long() * classes + predicted)[masks != VOID].bincount(minlength=classes**2)
        return segmentation_accuracies(confusion.view(classes, classes))
