"""`f_otce` beside `ot.emd` on 1,000 x 795 real features that are changed to be hard for the solver."""

from collections.abc import Iterator

import numpy as np

from benchmarks.features import Features, Labelled, draw
from benchmarks.solver import measure
from benchmarks.timing import print_header, print_row
from otce.report.text import duration


def _collapsed(side: Labelled) -> Labelled:
    means = np.stack([side.features[side.labels == label].mean(0) for label in side.labels])
    return side._replace(features=means + (side.features - means) / 50)


def _cases(source: Labelled, target: Labelled) -> Iterator[tuple[str, Labelled, Labelled]]:
    rng = np.random.default_rng(0)
    changes = {
        "100 distinct rows a side": lambda side: side.rows(rng.integers(100, size=len(side.labels))),
        "Unit length": lambda side: side._replace(
            features=side.features / np.linalg.norm(side.features, axis=1, keepdims=True)
        ),
        "Scaled by 100": lambda side: side._replace(features=100 * side.features),
        "Classes 50 times tighter": _collapsed,
    }
    for name, change in changes.items():
        yield name, change(source), change(target)
    for factor in (10, 100):
        features = target.features.copy()
        features[0] *= factor
        yield f"One target row {factor} times larger", source, target._replace(features=features)


def run(features: Features) -> None:
    print_header("Input", "`f_otce`", "ot.emd")
    for name, source, target in _cases(*draw(features, "amazon", 1000, "webcam", 795)):
        ours, exact = (measure(method, source, target) for method in ("f_otce", "ot.emd"))
        print_row(
            name,
            ours.miss or duration(ours.seconds),
            f"{duration(exact.seconds)} ({exact.seconds / ours.seconds:.2f}x)",
        )
