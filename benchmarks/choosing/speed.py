"""Times whole commands from an empty cache, with the weights already downloaded."""

import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.choosing.targets import IMAGE_SIZE, target_images
from benchmarks.timing import print_header, print_row


def _seconds(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def print_speed(root: Path, targets: Iterable[str], images: int) -> None:
    """`evaluate.py target=... budget=cpu`, and then a plain loop over the models that it ranked."""
    print_header("Target", "Images", "Models", "Search", "timm loop with LogME", "Ratio")
    for target in targets:
        with TemporaryDirectory() as scratch:
            samples, listed = target_images(root, target).sample(images, 0).samples, Path(scratch, "target.csv")
            pd.DataFrame([one[:2] for one in samples], columns=["path", "label"]).to_csv(listed, index=False)
            folders = f"cache_dir={scratch}/cache", f"output_dir={scratch}/out"
            ours = _seconds("evaluate.py", f"target={listed}", "budget=cpu", *folders)
            models = pd.read_csv(f"{scratch}/out/ranking.csv").dropna(subset="rank")["source"]
            plain = _seconds("-m", "benchmarks.choosing.plain_loop", listed, IMAGE_SIZE, *models)
        print_row(
            target, f"{len(samples):,}", str(len(models)), f"{ours:.0f} s", f"{plain:.0f} s", f"{plain / ours:.1f}x"
        )
