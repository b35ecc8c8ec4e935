"""The speed and the memory of otce-predict: python -m benchmarks.predicting <a folder of class folders>

Speed: ResNet-18 from labelled files to their predictions, beside the bare model on tensors that are ready, in CPU
time and in wall time. Memory: the command's peak in a process of its own, for ever more links to the same images.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import timm
import torch

from benchmarks.timing import print_header, print_row
from otce.cli.memory import reuse_freed_memory
from otce.data.readers.folders import images_under
from otce.models.loading import load_model
from otce.schema.predict import PredictConfig
from otce.schema.trainer import TrainerConfig
from otce.studies.predicting.report import export_predictions
from otce.studies.predicting.study import Predicting

_MODEL = "resnet18.tv_in1k"
# Linux's own count, because getrusage would include the peak of the process that started this one.
_WITH_PEAK = """
from otce.cli.predict import main
main()
print(*(line for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def write_job(folder: Path, paths: list[Path], count: int, name: str, size: int | None) -> PredictConfig:
    """A model with random weights, which are as fast as any, and `count` labelled links to the images."""
    classes = sorted({path.parent.name for path in paths})
    load_model(name, size, pretrained=False).for_classes(classes).save(folder / "model")
    for number, path in zip(range(count), cycle(paths[:: max(1, len(paths) // count)])):
        link = folder / "images" / path.parent.name / f"{number}{path.suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    return PredictConfig(model=str(folder / "model"), images=str(folder / "images"))


def seconds(work: Callable[[], object]) -> tuple[float, float]:
    """Of CPU time, and of wall time."""
    cpu, wall = time.process_time(), time.perf_counter()
    work()
    return time.process_time() - cpu, time.perf_counter() - wall


@torch.no_grad()
def speed(paths: list[Path], count: int, repeats: int) -> None:
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        config = write_job(Path(folder), paths, count, _MODEL, None)
        config.trainer.accelerator, batch = "cpu", config.trainer.batch_size
        bare, inputs = timm.create_model(_MODEL).eval(), torch.randn(batch, 3, 224, 224)

        def bare_seconds(layout: torch.memory_format) -> tuple[float, float]:
            return seconds(partial(bare.to(memory_format=layout), inputs.contiguous(memory_format=layout)))

        # In whichever layout is faster. This also warms both up.
        layout = min((torch.contiguous_format, torch.channels_last) * 2, key=bare_seconds)
        job, results = Predicting(config), []
        # In turns, so that both meet the same load.
        turns = [
            (
                np.sum([bare_seconds(layout) for _ in range(count // batch)], 0),
                seconds(lambda: results.append(job.run())),
            )
            for _ in range(repeats)
        ]
        theirs, ours = np.median(np.array(turns), 0)
        export = partial(export_predictions, results[0], config, Path(folder))
        once = np.add(seconds(partial(Predicting, config)), seconds(export))
    print_header(
        f"{count} images, {torch.get_num_threads()} threads",
        "Images a second",
        "The bare model",
        "Share",
        "Loading and the report",
    )
    for clock, name in enumerate(("CPU time", "Wall time")):
        rates = f"{count / ours[clock]:.1f}", f"{count / theirs[clock]:.1f}"
        print_row(name, *rates, f"{theirs[clock] / ours[clock]:.0%}", f"{once[clock]:.1f} s")


def memory(paths: list[Path], counts: list[int]) -> None:
    """With a small model, as only what is kept of each image can grow."""
    print_header("Images", "Peak memory")
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            config = write_job(Path(folder), paths, count, "conv4", 16)
            settings = f"model={config.model}", f"images={config.images}", f"output_dir={folder}/out"
            command = [sys.executable, "-c", _WITH_PEAK, *settings, "trainer=cpu"]
            done = subprocess.run(command, capture_output=True, text=True, check=True)
        print_row(f"{count:,}", f"{int(done.stdout.split()[-2]) / 1024:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.predicting", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--batches", type=int, default=8, help="of 64 images, for the speed; 0 leaves it out")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory", type=int, nargs="*", default=[1000, 100_000], help="numbers of images")
    arguments = parser.parse_args()
    paths = images_under(arguments.folder.absolute())
    if arguments.batches:
        speed(paths, arguments.batches * TrainerConfig.batch_size, arguments.repeats)
    if arguments.memory:
        memory(paths, arguments.memory)


if __name__ == "__main__":
    main()
