"""`f_otce` beside the fastest peer, on real features that are few, or are changed to be hard for the solver."""

from collections.abc import Callable, Iterator
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks.features import WIDE, Features, Labelled, draw
from benchmarks.peers import PEERS
from benchmarks.solver import NOT_RUN, measure
from benchmarks.timing import print_header, print_row, times
from otce.report.text import duration

# In nats. `ot.emd` solves the unregularised problem, and counts wherever its score is this close to the entropic one.
_LARGEST_GAP = 0.05

Problem = tuple[Labelled, Labelled]


def _changed(problem: Problem, change: Callable[[Labelled], Any]) -> Problem:
    source, target = (side._replace(features=np.ascontiguousarray(change(side), np.float32)) for side in problem)
    return source, target


def _tighter(side: Labelled) -> Any:
    means = np.stack([side.features[side.labels == label].mean(0) for label in side.labels])
    return means + (side.features - means) / 50


def _cases(features: Features) -> Iterator[tuple[str, Problem]]:
    # A seed that no constant of the solver was tried on.
    seed, rng = 7, np.random.default_rng(7)
    for m, n in ((25, 25), (64, 64), (256, 25), (128, 100), (256, 256)):
        yield f"{m} x {n}", draw(features, "amazon", m, "webcam", n, seed)
    yield "Near domains, 256 x 256", draw(features, "dslr", 256, "webcam", 256, seed)
    yield "Near domains, 498 x 795", draw(features, "dslr", 498, "webcam", 795, seed)
    amazon = features["amazon"].rows(rng.permutation(len(features["amazon"].labels)))
    yield "Half the rows shared, 1,000 x 1,000", (amazon.rows(slice(1000)), amazon.rows(slice(500, 1500)))
    yield "A set against itself, 500 x 500", (amazon.rows(slice(500)), amazon.rows(slice(500)))
    source, target = usual = draw(features, "amazon", 1000, "webcam", 795, seed)
    yield (
        "100 distinct rows a side",
        (source.rows(rng.integers(100, size=1000)), target.rows(rng.integers(100, size=795))),
    )
    yield "Unit length", _changed(usual, lambda side: side.features / np.linalg.norm(side.features, axis=1)[:, None])
    axes = np.linalg.svd(amazon.features - amazon.features.mean(0), full_matrices=False)[2]
    for width in (2, 8, 64):
        yield f"{width} principal components", _changed(usual, lambda side: side.features @ axes[:width].T)  # noqa: B023
    yield "2,048 dimensions of ResNet-50", draw(features, f"amazon{WIDE}", 1000, f"webcam{WIDE}", 795, seed)
    yield "Scaled by 100", _changed(usual, lambda side: 100 * side.features)
    yield "Classes 50 times tighter", _changed(usual, _tighter)
    for factor in (10, 100):
        grown = np.vstack((factor * target.features[:1], target.features[1:]))
        yield f"One target row {factor} times larger", (source, target._replace(features=grown))


def run(features: Features) -> None:
    print_header("Input", "`f_otce`", "Fastest peer", "Its time")
    ratios, absent = [], set()
    for name, problem in _cases(features):
        ours, best, peer = measure("f_otce", *problem), None, "None"
        if ours.miss:
            raise SystemExit(f"f_otce missed on {name}: {ours.miss}")
        for other in PEERS:
            # A peer that is already slower than the best need not finish.
            found = measure(other, *problem, limit=min(5.0, 0.2 + 3 * best) if best else 5.0)
            if found is NOT_RUN:
                absent.add(other)
            if not found.miss and abs(found.score - ours.score) <= _LARGEST_GAP and found.seconds < (best or np.inf):
                best, peer = found.seconds, other
        ratios.append((best or 5.0) / ours.seconds)
        print_row(name, duration(ours.seconds), peer, f"{duration(best) if best else 'over 5 s'} ({times(ratios[-1])})")
    print_row(
        "Geometric mean", "", "; ".join(f"{other} {NOT_RUN.miss}" for other in absent), times(geometric_mean(ratios))
    )
