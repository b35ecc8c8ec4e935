"""The look that all figures share, and their files."""

import base64
import io
import re
import warnings
from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from otce.store.files import replacing

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#444444")
_MARKERS = "os^Dv"
_STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
}


def colour(index: int) -> str:
    """The colour of the `index`-th series of a figure."""
    return COLOURS[index % len(COLOURS)]


def marker(index: int) -> str:
    """The marker of the `index`-th series. With its `colour`, it tells 35 series apart."""
    return _MARKERS[index % len(_MARKERS)]


def shortened(name: str, longest: int) -> str:
    """The name, cut at its start to at most `longest` characters."""
    return name if len(name) <= longest else f"…{name[1 - longest :]}"


def save_figure(draw: Callable[[], Figure], folder: Path, name: str) -> str:
    """Writes `figures/<name>` as PNG and PDF, and returns the PNG as an address for the page."""
    # A model's or a setting's name may hold what a file's cannot.
    name = re.sub(r"[/\\:]", "_", name)
    files = {kind: io.BytesIO() for kind in ("png", "pdf")}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw()
        for kind, buffer in files.items():
            figure.savefig(buffer, format=kind, dpi=130)
            with replacing(folder / "figures" / f"{name}.{kind}") as scratch:
                scratch.write_bytes(buffer.getvalue())
    return f"data:image/png;base64,{base64.b64encode(files['png'].getvalue()).decode()}"
