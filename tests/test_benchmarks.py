"""The benchmarks import, and their tables run on a small case with and without RegOT's interpreter."""

import ast
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import pytest

import benchmarks
from benchmarks import awkward, solver
from benchmarks.features import Labelled
from benchmarks.peers import REGOT
from support.problems import features, oracle_differences

ZS, YS, ZT, YT = features(12, 9, width=3)
PROBLEM = Labelled(ZS / 10, YS), Labelled(ZT / 10, YT)
# Plain Sinkhorn behind RegOT's interface, and slow to import.
STAND_IN = """
import sys, time, types
import numpy
time.sleep(0.5)
def sinkhorn_ssns(cost, a, b, reg, tol, max_iter):
    assert not {"otce", "torch", "ot"} & sys.modules.keys()
    kernel, v = numpy.exp(-cost / reg), b
    for _ in range(200):
        u = a / (kernel @ v)
        v = b / (u @ kernel)
    return types.SimpleNamespace(plan=u[:, None] * kernel * v)
"""


@pytest.fixture
def regot(monkeypatch, tmp_path):
    """The file of the `regot` module that the other interpreter finds."""
    monkeypatch.setenv("REGOT_PYTHON", sys.executable)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return tmp_path / "regot.py"


def test_every_module_imports():
    modules = [import_module(found.name) for found in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]
    assert solver in modules


@pytest.mark.parametrize("name", ["__init__", "clock", "scoring", "regot_peer"])
def test_what_regots_interpreter_imports_is_python_3_13(name):
    assert ast.parse(Path(benchmarks.__file__).with_name(f"{name}.py").read_text(), feature_version=(3, 13)).body


def test_regot_is_timed_without_its_start(regot):
    regot.write_text(STAND_IN)
    found = solver.measure(REGOT, *PROBLEM, limit=0.4)
    assert not found.miss
    assert found.seconds < 0.4
    assert found.score == pytest.approx(-oracle_differences(*PROBLEM[0], *PROBLEM[1])[1], abs=1e-4)


def test_regot_is_stopped_at_the_limit(regot):
    regot.write_text("import time\ndef sinkhorn_ssns(*_, **__): time.sleep(600)")
    assert solver.measure(REGOT, *PROBLEM, limit=0.1).miss == "over 0.1 s"


def test_a_wrong_interpreter_is_an_error(regot, monkeypatch):
    regot.write_text("raise ImportError")
    with pytest.raises(SystemExit, match="RegOT SSNS ended without a result"):
        solver.measure(REGOT, *PROBLEM)
    monkeypatch.setenv("REGOT_PYTHON", str(regot.with_name("python")))
    with pytest.raises(SystemExit, match="is not a program"):
        solver.measure(REGOT, *PROBLEM)


def test_both_tables_say_that_regot_was_not_run(monkeypatch, capsys):
    def measure(name, *problem, limit=None, real=solver.measure):
        """Only the closest peer gets a process, since each takes seconds to start."""
        return real(name, *problem) if name in (REGOT, "ot.emd") else solver.Outcome(1.0, 0.0)

    monkeypatch.delenv("REGOT_PYTHON", raising=False)
    monkeypatch.setattr(solver, "CASES", [("source", 12, "target", 9)])
    monkeypatch.setattr(solver, "measure", measure)
    solver.run(dict(zip(("source", "target"), PROBLEM, strict=True)))
    header, _, *rows = (line.split(" | ") for line in capsys.readouterr().out.splitlines())
    assert [row[header.index(REGOT)] for row in rows] == ["not run: no REGOT_PYTHON"] * 2
    assert all("x" in row[header.index("ot.emd")] for row in rows)

    monkeypatch.setattr(awkward, "_cases", lambda _: [("Small", PROBLEM)])
    monkeypatch.setattr(awkward, "PEERS", [REGOT])
    monkeypatch.setattr(awkward, "measure", measure)
    awkward.run({})
    assert "RegOT SSNS not run" in capsys.readouterr().out
