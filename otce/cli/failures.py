"""Turns the errors that a user can act on into short messages."""

import errno
import re
import sys
import traceback
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from subprocess import CalledProcessError

from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from otce.cli.sweep import job_overrides
from otce.errors import OTCEError

_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|could not allocate|bad_alloc", re.IGNORECASE)


def _message(error: BaseException) -> str | None:
    """For an error that the user can act on, and that needs no traceback."""
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error))):
        return f"out of memory: lower a batch_size or the image_size ({str(error).strip()[:200]})"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"the disk is full at {error.filename}: make room, and the same command continues"
    if type(error).__module__.startswith("submitit") and isinstance(refusal := error.__cause__, CalledProcessError):
        return f"{refusal.cmd[0]} refused the jobs, so none has started: {refusal.stderr}"
    if isinstance(error, RuntimeError) and 'Could not detect "srun"' in str(error):
        return "this machine has no Slurm (srun is not found): submit from a cluster's login node"
    if isinstance(error, BrokenExecutor) or type(error).__module__.startswith("submitit"):
        cause = str(error).strip().splitlines()[0]
        return f"a job was killed, perhaps for its memory or time; the same command continues the sweep ({cause})"
    if isinstance(error, HydraException):
        return "\n".join(
            str(part) for part in (error, error.__cause__) if isinstance(part, HydraException | OmegaConfBaseException)
        )
    return str(error) if isinstance(error, OTCEError | OSError) else None


@contextmanager
def short_errors() -> Iterator[None]:
    """Exits with a one-line message, where an error is one that the user can act on."""
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit("interrupted: the same command continues from the finished stages") from None
    except Exception as error:
        if (message := _message(error)) is None:
            raise
        raise SystemExit(f"error: {message}") from None


@contextmanager
def named_failure() -> Iterator[None]:
    """Hydra shows only the first failure of a sweep, once all its jobs have ended."""
    try:
        yield
    except Exception as error:
        print(
            f"error in the job {' '.join(job_overrides())}: {_message(error) or traceback.format_exc()}",
            file=sys.stderr,
        )
        raise
