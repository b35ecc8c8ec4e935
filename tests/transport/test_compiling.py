"""Compiled code where nothing can be written, and after its sources have changed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "otce"
TOY = {
    "__init__": "",
    "rules": "FACTOR = 2\n",
    "inner": """
from numba import njit
from . import rules
SCALE = rules.FACTOR
@njit
def scaled(x):
    return SCALE * x
""",
    "outer": """
from otce.compiling import cached_njit
from toy.inner import scaled
OFFSET = 1
@cached_njit(nogil=True)
def line(x):
    return scaled(x) + OFFSET
""",
    "unrelated": "SETTING = 1\n",
}
LINE = "from toy.outer import line; print(line(10), len(line.stats.cache_hits))"


def python(program, folder, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"PYTHONPATH": str(PACKAGE.parent), **variables}
    return subprocess.run(
        [sys.executable, "-B", "-c", program], cwd=folder, env=environment, capture_output=True, text=True
    )


@pytest.fixture
def toy(tmp_path):
    """A package whose compiled function is in Numba's cache."""
    (folder := tmp_path / "toy").mkdir()
    for name, text in TOY.items():
        (folder / f"{name}.py").write_text(text)
    assert python(LINE, tmp_path).stdout == "21 0\n"
    return folder


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_only_an_edit_to_what_is_imported_compiles_again(toy):
    edit(toy / "unrelated.py", "1", "2")
    assert python(LINE, toy.parent).stdout == "21 1\n"
    edit(toy / "rules.py", "2", "3")
    assert python(LINE, toy.parent).stdout == "31 0\n"


def test_a_full_disk_after_an_edit_leaves_no_old_code_in_use(toy):
    edit(toy / "outer.py", "OFFSET = 1", "OFFSET = 5")
    # Numba's index fits, and its machine code does not.
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"
    assert "File too large" in python(f"{full}; {LINE}", toy.parent).stderr
    assert python(LINE, toy.parent).stdout == "25 0\n"


def test_an_install_where_nothing_can_be_written_compiles_and_runs(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "otce", ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions do not bind root, but a file in the place of a folder does.
    for blocked in (tmp_path / "home", *(path.with_name("__pycache__") for path in copy.rglob("__init__.py"))):
        blocked.touch()
    compiled = [path.relative_to(tmp_path) for path in copy.rglob("*.py") if "njit(" in path.read_text()]
    program = f"""
import numpy, {", ".join(".".join(path.with_suffix("").parts) for path in compiled)}
count = otce.transport.cpu.scan.entries_per_row
print(count(numpy.array([[0.0, 1.0, 5.0], [0.0, 7.0, 5.0]]), numpy.zeros(3), 2.0), count.stats.cache_path)
"""
    done = python(program, tmp_path, HOME=str(tmp_path / "home"), XDG_CACHE_HOME=str(tmp_path / "home"))
    assert done.stdout == "1.5 None\n", done.stderr
