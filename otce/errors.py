"""The errors that a user can act on. The commands print them without a traceback."""

from collections.abc import Sequence


class OTCEError(Exception):
    """Base of the errors below."""


class InputError(OTCEError, ValueError):
    """Features, labels, files or settings that cannot be used."""


class ConvergenceError(OTCEError, RuntimeError):
    """The solver did not reach the marginal error that was asked for."""


class IncompleteError(OTCEError):
    """A command wrote what it could, and some of the work is missing."""


def listing(items: Sequence[str], most: int = 50) -> str:
    """An indented list for an error message."""
    lines = [f"\n  {item}" for item in items[:most]]
    if len(items) > most:
        lines.append(f"\n  ... and {len(items) - most} more")
    return "".join(lines)
