"""Renders a figure only if the test run has not yet rendered one that differs from it just in its numbers.

Rendering would take half of a tiny job's time. Every figure is still built, and written to its files.
"""

import hashlib
import io
import os
import re
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.text import Text

# Names the folder of rendered figures, which all processes of a test run share.
FOLDER = "OTCE_TEST_FIGURES"


def render_each_kind_once():
    folder, render = Path(os.environ[FOLDER]), Figure.savefig

    def savefig(figure, target, **options):
        if not isinstance(target, io.BytesIO):
            return render(figure, target, **options)
        artists = figure.findobj()
        words = {re.sub(r"\d+", "", one.get_text()) for one in artists if isinstance(one, Text)}
        kind = sorted(words), sorted({type(one).__name__ for one in artists}), len(figure.axes), options
        if not (path := folder / hashlib.sha256(ascii(kind).encode()).hexdigest()).exists():
            render(figure, scratch := path.with_suffix(f".{os.getpid()}"), **options)
            scratch.replace(path)
        target.write(path.read_bytes())

    Figure.savefig = savefig
