"""One problem of 10,000 x 10,000 pixels beside `ot.emd`: a CamVid segmenter's logits, on the next sequence."""

import argparse
import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import otce
from benchmarks.features import Labelled
from benchmarks.peers import pot_exact, score_with
from benchmarks.timing import print_header, print_row, timed
from otce.report.text import duration
lazy from benchmarks.configs import configure
lazy from otce.schema.study import StudyConfig
lazy from otce.studies.segmentation.study import SegmentationStudy
lazy from otce.studies.segmentation.transfers import SegmenterTransfer
lazy from otce.training.fit import Fitter


def _resident_bytes(field: str) -> int:
    """From Linux's /proc, whose peak, unlike that of getrusage, is not inherited from the parent."""
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def _measure(ours: bool, source: Labelled, target: Labelled) -> tuple[float, float, int]:
    """Seconds, the score, and the peak memory above the imports."""
    otce.f_otce(*source.rows(slice(300)), *target.rows(slice(300)))
    before = _resident_bytes("VmRSS")
    seconds, score = timed(
        lambda: otce.f_otce(*source, *target) if ours else score_with(pot_exact, source, target, 0)[0]
    )
    return seconds, float(score), _resident_bytes("VmHWM") - before


def _problems(overrides: list[str]) -> dict[str, list[Labelled]]:
    config = configure("train", StudyConfig, ["experiment=camvid_segmentation", "budget=cpu", *overrides])
    study, fitter, problems = SegmentationStudy(config), Fitter(config.trainer), {}
    targets = [*study.sequences[1:], study.sequences[0]]
    for source, target, width in zip(study.sequences, targets, itertools.cycle((8, 16, 32))):
        model, key = study.segmenter(source, width, fitter)
        sides = (SegmenterTransfer(study, model, key, source, target).pixels(side, 10_000) for side in (0, 1))
        problems[f"{source.name} to {target.name}, width {width}"] = [
            Labelled(model.head(side.features()[..., None, None]).flatten(1).numpy(), side.labels.numpy())
            for side in sides
        ]
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pixels", description=__doc__)
    parser.add_argument("overrides", nargs="*", help="as for train.py: data.root=...")
    problems = _problems(parser.parse_args().overrides)
    print_header("Problem", "`f_otce`", "Its memory", "`ot.emd`", "Its memory", "Gap in score")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, sides in problems.items():
            ours, peer = (pool.submit(_measure, own, *sides).result() for own in (True, False))
            theirs = f"{duration(peer[0])} ({peer[0] / ours[0]:.1f}x)", f"{peer[2] / 1e9:.1f} GB"
            print_row(name, duration(ours[0]), f"{ours[2] / 1e9:.2f} GB", *theirs, f"{abs(ours[1] - peer[1]):.0e}")


if __name__ == "__main__":
    main()
