"""Times the solver, the loss and the heads beside their peers, and prints Markdown tables."""

import argparse
from pathlib import Path

from benchmarks import awkward, first_call, heads, joint, loss, solver
from benchmarks.features import load_features

PARTS = {
    "solver": solver.run,
    "awkward": awkward.run,
    "loss": loss.run,
    "joint": joint.run,
    "heads": heads.run,
    "first_call": first_call.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--office31", type=Path, required=True, help="the folder with amazon, dslr and webcam")
    parser.add_argument("--caltech101", type=Path, required=True, help="the 101_ObjectCategories folder")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    features = load_features(arguments.office31, arguments.caltech101)
    for name in arguments.only:
        print(f"\n## {name}\n", flush=True)
        PARTS[name](features)


if __name__ == "__main__":
    main()
