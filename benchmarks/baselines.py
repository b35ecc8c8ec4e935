"""The other metrics beside transformer-ranker's, `predicted_accuracy` beside `ot.emd`, and the torchmetrics class."""

import importlib.util
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import otce
from benchmarks.features import Features, Labelled, draw
from benchmarks.solver import measure
from benchmarks.timing import print_header, print_row, seconds_alone, times
from otce.metrics.inputs import labelled_rows
from otce.metrics.prediction.probe import run_probe
from otce.metrics.prediction.retrained import predict_retrained
from otce.report.text import duration

# Few-shot and standard tasks of Office-31, and a larger one.
_CASES = (
    ("dslr", 170, "amazon", 200),
    ("amazon", 1000, "webcam", 380),
    ("webcam", 280, "amazon", 1300),
    ("amazon", 2817, "caltech", 5000),
)


_PUBLISHED: dict[str, Callable[[Any], Any]] = {
    "LogME": lambda ranker: ranker.LogME(),
    "Regularised H-score": lambda ranker: ranker.HScore(),
    "k-NN": lambda ranker: ranker.NearestNeighbors(k=1),
}


@cache
def published_estimators() -> Any:
    """transformer-ranker's estimators, without its package's imports of transformers and datasets, or None."""
    package = importlib.util.find_spec("transformer_ranker")
    if package is None or package.origin is None:
        return None
    spec: Any = importlib.util.spec_from_file_location("ranker", Path(package.origin).parent / "estimators/__init__.py")
    sys.modules["ranker"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _beside(ours: float, theirs: float) -> str:
    return f"{duration(ours)} ({times(theirs / ours)})"


def _in_batches(source: Labelled, target: Labelled) -> None:
    metric = otce.FOTCE()
    for names, side in ((("zs", "ys"), source), (("zt", "yt"), target)):
        for batch in zip(*(torch.from_numpy(array).split(256) for array in side), strict=True):
            metric.update(**dict(zip(names, batch, strict=True)))
    metric.compute()


def _call(name: str, target: Labelled) -> None:
    z, y = map(torch.from_numpy, target)
    _PUBLISHED[name](published_estimators()).fit(z, y) if name in _PUBLISHED else getattr(otce, name)(z, y)


def _both(source: Labelled, target: Labelled) -> None:
    """What a study's corrected prediction needs."""
    otce.differences(*source, *target)
    predict_retrained(run_probe(labelled_rows(("zt", "yt"), *target), None))


def run(features: Features) -> None:
    print_header("Rows", *_PUBLISHED, "`predicted_accuracy`", "A study's prediction", "`FOTCE`")
    for case in _CASES:
        source, target = draw(features, *case)
        target = target._replace(labels=np.unique(target.labels, return_inverse=True)[1])
        cells = [
            _beside(*(seconds_alone(partial(_call, name, target)) for name in pair))
            for pair in zip(("logme", "regularised_h_score", "knn"), _PUBLISHED, strict=True)
        ]
        exact = measure("ot.emd", source, target).seconds
        calls = (
            partial(_call, "predicted_accuracy", target),
            partial(_both, source, target),
            partial(_in_batches, source, target),
        )
        print_row(f"{case[1]:,} x {case[3]:,}", *cells, *(_beside(seconds_alone(call), exact) for call in calls))
