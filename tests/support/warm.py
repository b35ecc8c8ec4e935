"""Runs a script in a process of its own, forked from one that has imported the heavy libraries. That saves seconds."""

import multiprocessing
import os
import runpy
import sys
from subprocess import CompletedProcess
from tempfile import NamedTemporaryFile

from support.figures import render_each_kind_once

_CONTEXT = multiprocessing.get_context("forkserver")
# None of the package, so that each run still shows that its own imports work.
_CONTEXT.set_forkserver_preload(["lightning", "matplotlib.figure", "numba", "pandas", "scipy.stats", "timm"])


def run_warm(arguments, cwd, environment):
    """Like `subprocess.run` of Python with a script and its arguments, capturing text."""
    with NamedTemporaryFile("r") as stdout, NamedTemporaryFile("r") as stderr:
        process = _CONTEXT.Process(target=_run, args=(arguments, cwd, environment, stdout.name, stderr.name))
        process.start()
        process.join()
        return CompletedProcess(arguments, process.exitcode, stdout.read(), stderr.read())


def _run(arguments, cwd, environment, *outputs):
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    render_each_kind_once()
    sys.argv[:] = map(str, arguments)
    runpy.run_path(sys.argv[0], run_name="__main__")
