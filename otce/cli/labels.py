"""Starts each line that a sweep's job prints with the job's name."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO


class _Labelled(io.TextIOBase):
    def __init__(self, stream: TextIO, label: str) -> None:
        self.stream, self.label, self.at_start = stream, label, True

    def write(self, text: str) -> int:
        # A progress bar's carriage return starts a line too.
        for line in text.splitlines(keepends=True):
            self.stream.write(self.label + line if self.at_start and line.strip() else line)
            self.at_start = line.endswith(("\n", "\r"))
        return len(text)

    def flush(self) -> None:
        self.stream.flush()

    def isatty(self) -> bool:
        return self.stream.isatty()


@contextmanager
def labelled_output(name: str) -> Iterator[None]:
    """Starts each line of stdout and stderr with `[name]`."""
    label = f"[{name}] " if name else ""
    with redirect_stdout(_Labelled(sys.stdout, label)), redirect_stderr(_Labelled(sys.stderr, label)):
        yield
