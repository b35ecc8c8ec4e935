"""The study on pixels: how well does each score follow a transferred segmenter's accuracy?"""

import logging
import math
import statistics
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from safetensors.torch import load_file

from otce.data.readers.names import chosen
from otce.data.readers.sequences import Frames, VideoSequence, load_sequences
from otce.metrics.fitted import OTCE
from otce.metrics.joint import MOST_CLASS_PAIR_ENTRIES
from otce.metrics.plugin import jc_otce
from otce.models.model import WEIGHTS
from otce.models.segmenter import Segmenter
from otce.models.weights import serialised
from otce.schema.checks import require
from otce.schema.phase import PhaseConfig
from otce.schema.study import StudyConfig
from otce.seeding import seeded
from otce.store.keys import derive_seed
from otce.studies.measurements import Part
from otce.studies.plugins import load_metrics
from otce.studies.segmentation.near_copies import frame_notes
from otce.studies.segmentation.transfers import SegmenterTransfer
from otce.studies.statistics import correlations, resamples
from otce.studies.workflow import Workflow
from otce.training.fit import Fitter
from otce.training.modules.segmenter import FrameDataModule, SegmenterModule

log = logging.getLogger(__name__)

TRUTHS = ("accuracy", "mean_iou")


@dataclass(frozen=True)
class SegmentationResult:
    """What a segmentation study's report is made from."""

    config: StudyConfig
    transfers: pd.DataFrame
    metrics: list[str]
    correlations: pd.DataFrame
    frames: dict[str, dict[str, int]]
    seconds: dict[str, float]  # each metric's median for a transfer
    notes: list[str]


class SegmentationStudy(Workflow[StudyConfig]):
    """Trains segmenters on each video sequence, and measures and scores their transfers to the others."""

    def __init__(self, config: StudyConfig) -> None:
        super().__init__(config)
        assert config.segmentation
        self.settings = config.segmentation
        self.metrics = load_metrics(config.metrics)
        if any(metric.function is jc_otce for metric in self.metrics):
            # One class can hold nearly every pixel.
            most = math.isqrt(MOST_CLASS_PAIR_ENTRIES)
            expected = f"at most {most} with JC-OTCE (or set metrics.jc_otce=null)"
            require(self.settings.pixels <= most, "segmentation.pixels", expected, self.settings.pixels)
        with self.stopwatch.stage("reading frames"):
            self.sequences = load_sequences(config.data, self.settings)
        self.sources = chosen("source_domain", config.source_domain, [one.name for one in self.sequences])
        contents = [[one.name, one.train.key, one.test.key] for one in self.sequences]
        self.identify(contents, analyse_segmentation, *(metric.code for metric in self.metrics))

    def measure(self, fitter: Fitter) -> tuple[Part, dict[str, Path]]:
        """This job's transfers. It saves no sources, so the folders are none."""
        frames = {one.name: {"train": len(one.train.masks), "test": len(one.test.masks)} for one in self.sequences}
        details = {"frames": frames, "metrics": [metric.name for metric in self.metrics]}
        part = Part("segmentation", self.whole, {name: [] for name in frames}, details)
        for source in (one for one in self.sequences if one.name in self.sources):
            for width in self.settings.widths:
                log.info("Source %s, width %d", source.name, width)
                model, key = self.segmenter(source, width, fitter)
                for target in (one for one in self.sequences if one is not source):
                    measured = SegmenterTransfer(self, model, key, source, target).measure(self.metrics)
                    names = {"source": source.name, "width": width, "target": target.name}
                    row = {"setting": "segmentation", "seed": self.config.seed, **names, **measured}
                    part.add(source.name, len(part.plan[source.name]), row)
                    part.plan[source.name].append(0)
        part.details["notes"] = [note for one in self.sequences for note in one.notes] + self.cache.ledger.kept
        part.details["notes"] += frame_notes(self.sequences, self.cache)
        return part, {}

    def segmenter(self, source: VideoSequence, width: int, fitter: Fitter) -> tuple[Segmenter, str]:
        """The sequence's source of this width, which is trained unless it is cached, and a digest of its weights."""
        seed, name = derive_seed(self.config.seed, "segmenter", source.name, width), f"{source.name} width {width}"
        settings = width, self.settings.classes, self.settings.phase, seed
        stage, save = (
            fitter.stage(self.cache, "sources", None, _save_trained),
            partial(_save_trained, source.train, *settings, name),
        )
        with self.stopwatch.stage("pretraining"):
            entry = fitter.cached(stage, [source.train.key, *settings], save, f"the source {name}")
        model = Segmenter(width, self.settings.classes)
        model.load_state_dict(load_file(entry.path / WEIGHTS))
        return model, entry.checksums[WEIGHTS]


def _save_trained(
    frames: Frames, width: int, classes: int, phase: PhaseConfig, seed: int, name: str, fitter: Fitter, folder: Path
) -> None:
    with seeded(seed):
        model = Segmenter(width, classes)
    fitter.fit(SegmenterModule(model, phase), FrameDataModule(frames, phase, seed), phase, f"pretrain {name}")
    (folder / WEIGHTS).write_bytes(serialised(model.state_dict()))


def analyse_segmentation(config: StudyConfig, part: Part) -> SegmentationResult:
    """The result of one job's measurements, or of merged ones."""
    transfers = pd.DataFrame(part.rows).astype({"predicted_accuracy": float})
    seconds, metrics = transfers.pop("seconds"), ["otce", *part.details["metrics"], "predicted_accuracy"]
    fixed = OTCE().predict(transfers["domain_difference"], transfers["task_difference"]) if len(seconds) > 1 else [0.0]
    transfers.insert(len(transfers.columns) - len(metrics) + 1, "otce", list(map(float, fixed)))
    medians = {metric: statistics.median(took[metric] for took in seconds) for metric in metrics}
    table = _correlations(transfers, metrics, config.seed)
    return SegmentationResult(config, transfers, metrics, table, part.details["frames"], medians, part.notes)


def _correlations(transfers: pd.DataFrame, metrics: list[str], seed: int) -> pd.DataFrame:
    """Over all transfers, in the rows without a target, and then over the sources of each target."""
    scopes: list[tuple[Any, pd.DataFrame]] = [(None, transfers), *transfers.groupby("target")]
    return pd.DataFrame(
        {"truth": truth, "target": target, "metric": metric, "transfers": len(rows)}
        | correlations(rows[metric].to_numpy(float), rows[truth].to_numpy(float), resamples(len(rows), seed, target))
        for truth in TRUTHS
        for target, rows in scopes
        for metric in metrics
    )
