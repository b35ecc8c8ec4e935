"""Times each feature beside its peers, and prints Markdown tables."""

import argparse
import multiprocessing
from collections.abc import Callable
from functools import cache
from pathlib import Path

from benchmarks import (
    awkward,
    baselines,
    commands,
    extraction,
    first_call,
    heads,
    joint,
    large,
    loss,
    solver,
    study,
    tasks,
)
from benchmarks.features import Features, load_features


def _parts(root: Path) -> dict[str, Callable[[], None]]:
    office31, caltech101 = root / "office31", root / "caltech101/101_ObjectCategories"

    @cache
    def features() -> Features:
        return load_features(office31, caltech101)

    return {
        "solver": lambda: solver.run(features()),
        "awkward": lambda: awkward.run(features()),
        "tasks": lambda: tasks.run(features()),
        "loss": lambda: loss.run(features()),
        "baselines": lambda: baselines.run(features()),
        "joint": lambda: joint.run(features()),
        "heads": lambda: heads.run(features()),
        "study": lambda: study.run(office31),
        "large": lambda: large.run(office31, caltech101),
        "first_call": lambda: first_call.run(features()),
        "commands": commands.run,
        # Last, because it changes how this process allocates memory.
        "extraction": lambda: extraction.run(office31),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("root", type=Path, help="the folder with office31/ and caltech101/")
    parser.add_argument("--only", nargs="+", choices=_parts(Path()), default=list(_parts(Path())))
    arguments = parser.parse_args()
    multiprocessing.set_forkserver_preload(["benchmarks.baselines", "torchmetrics", "otce.transport.cpu.sparse"])
    parts = _parts(arguments.root.absolute())
    for name in arguments.only:
        print(f"\n## {name}\n", flush=True)
        parts[name]()


if __name__ == "__main__":
    main()
