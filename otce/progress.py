"""Progress bars for long stages."""

import sys
from typing import Any

from tqdm import tqdm

type Bar = tqdm[Any]


def progress(description: str, total: int, unit: str) -> Bar:
    """A bar that appears once the stage has run for a moment, and stays brief in a log file."""
    terminal = sys.stderr.isatty()
    interval = 0.2 if terminal else 15.0
    return tqdm(desc=description, total=total, unit=unit, mininterval=interval, delay=interval, leave=not terminal)
