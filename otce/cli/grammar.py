"""Reads overrides, and quotes the paths and names that Hydra's grammar rejects."""

import re
from collections.abc import Sequence

from hydra.core.override_parser.types import Quote, QuotedString

OVERRIDE = re.compile(r"(\+{0,2})([A-Za-z_][\w.-]*)=(.*)", re.DOTALL)
_PIECES = re.compile(r"""\s*(?:\w+:\s*)?(?:'[^']*'|"[^"]*")|[\[\]{},]|[^\[\]{},]+""")
_ENTRY = re.compile(r"(\w+:)\s*(.*)", re.DOTALL)


def is_sweep(arguments: Sequence[str]) -> bool:
    """Whether the command line asks for a multirun."""
    return any(argument in ("-m", "--multirun", "hydra.mode=MULTIRUN") for argument in arguments)


def as_text(value: str, sweep: bool) -> str:
    """The value as a quoted string, or in a sweep as one for each comma-separated part."""
    if value == "null" or value.startswith(("'", '"', "${")):
        return value
    return ",".join(QuotedString(part, Quote.single).with_quotes() for part in (value.split(",") if sweep else [value]))


def as_candidates(value: str) -> str:
    """Quotes each name and path in a list of names and mappings, and leaves its structure alone."""
    if value.startswith("${"):
        return value
    nesting, prepared = [], []
    for piece in _PIECES.findall(value if value.startswith("[") else f"[{value}]"):
        piece = piece.strip()
        if piece in ("[", "{"):
            nesting.append(piece)
        elif piece in ("]", "}"):
            nesting = nesting[:-1]
        elif piece not in ("", ","):
            key, text = entry.groups() if nesting[-1:] == ["{"] and (entry := _ENTRY.fullmatch(piece)) else ("", piece)
            is_number = key in ("image_size:", "pretrained:", "lead:", "heavy:") or nesting[-2:] == ["{", "["]
            piece = key + (as_text(text, False) if text and not is_number else text)
        prepared.append(piece)
    return "".join(prepared)
