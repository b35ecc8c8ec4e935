"""What changes the key of some code, and what does not."""

import json
import os
import subprocess
import sys
import textwrap
from importlib import import_module, invalidate_caches
from importlib.metadata import version
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import otce
from otce.store import libraries
from otce.store.code import code_of


def defined(text):
    """As in a notebook: there is no file."""
    exec(textwrap.dedent(text), names := {"__name__": "notebook"})
    return code_of(names["score"])


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        ("def score(x): return x.clamp(max=0.35)", "0.35", "0.36"),
        ("def score(x): return x.min()", "min", "max"),
        ("def score(x): return x * 1", "1", "1.0"),
        ("def score(x, k=3): return x * k", "3", "4"),
        ("def score(x, *, k=3): return x * k", "3", "4"),
        ("def score(x): return x in {'a', 'b'}", "'b'", "'c'"),
        ("def score(x): return [(lambda y: y + 2)(one) for one in x]", "2", "3"),
        ("K = {'k': [3]}\ndef score(x): return K", "3", "4"),
        ("def deep(): return 3\ndef helper(): return deep()\ndef score(x): return helper()", "3", "4"),
        ("def make(k): return lambda x: k\nf, g = make(1), make(2)\nscore = lambda x: f(x) - g(x)", "f, g", "g, f"),
        ("import functools\nscore = functools.partial(pow, exp=2)", "2", "3"),
        ("import functools\n@functools.cache\ndef k(): return 2\nscore = lambda x: k()", "2", "3"),
        ("import torch\n@torch.no_grad()\ndef score(x): return 2", "2", "3"),
        ("import numba\n@numba.njit(fastmath=True)\ndef f(x): return 2\nscore = lambda x: f(x)", "True", "False"),
        ("import numba\n@numba.njit\ndef f(x): return 2\nscore = lambda x: f(x)", "2", "3"),
        ("from math import sin as f\nscore = lambda x: f(x)", "sin", "cos"),
        ("import torch\nW = torch.tensor([1.0, 2.0]).bfloat16()\nscore = lambda x: x @ W", "2.0", "3.0"),
        ("import numpy\nW = numpy.arange(2)\nscore = lambda x: x @ W", "(2)", "(1, 3)"),
        ("class S:\n def __init__(s, k): s.k = k\n def __call__(s, x): return s.k\nscore = S(2)", "2", "3"),
        ("class A:\n def f(s): return 2\nclass B(A): pass\nscore = B().f", "2", "3"),
        ("class A:\n @property\n def k(s): return 2\nscore = lambda x: A().k", "2", "3"),
        ("class A:\n @staticmethod\n def k(): return 2\ndef score(x: A): return x.k()", "2", "3"),
        ("from dataclasses import dataclass\n@dataclass\nclass A: k: int = 2\nscore = lambda x: A().k", "2", "3"),
        ("import functools as t\nd = lambda f: t.wraps(f)(lambda x: 2 * f(x))\n@d\ndef score(x): return x", "2", "3"),
        ("import functools as f\nscore = f.update_wrapper(f.partial(pow, exp=2), pow)", "2", "3"),
        ("import functools\nclass A:\n @functools.cache\n def __call__(s, x): return 2\nscore = A()", "2", "3"),
        ("class M(type):\n def k(c): return 2\nclass A(metaclass=M): pass\nscore = lambda x: A.k()", "2", "3"),
        ("import pydantic\nclass A(pydantic.BaseModel): k: int = 2\nscore = lambda x: A().k", "2", "3"),
        ("import torch\nscore = torch.nn.ReLU()\nscore.register_forward_hook(lambda *_: 2)", "2", "3"),
        ("import torch\nM = torch.nn.Softmax(0)\nscore = lambda x: M(x)", "0", "1"),
    ],
)
def test_an_edit_changes_the_key(text, old, new):
    before, again, after = defined(text), defined(text), defined(text.replace(old, new))
    assert before.key == again.key != after.key
    assert not before.unkeyable


def test_comments_docstrings_and_unused_code_change_nothing():
    plain = """
    class A:
        def k(self):
            return "two"
    def score(x):
        class Local:
            y = 1.5
        return A().k(), Local, "text"
    """
    remarked = '''
    # A remark.
    def unused(): return 3

    class A:
        """Documented."""
        def k(self):  # Why.
            """So is this."""
            return "two"
    def score(x):
        """And this."""

        class Local:
            y = 1.5
        return A().k(), Local, "text"
    '''
    assert defined(plain).key == defined(remarked).key


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("import os\ndef score(x): return os.environ['K']", "score uses os.environ"),
        ("from os import getenv\ndef score(x): return getenv('K')", "score uses getenv"),
        ("def score(x):\n import os\n return os.environ['K']", "score uses os.environ"),
        ("class A: pass\ndef score(x): return A.__subclasses__()", "__subclasses__"),
        ("def score(x): return eval('k')", "score uses eval"),
        ("import importlib\ndef score(x): return importlib.import_module('a').k", "import_module"),
        ("G = (k for k in range(9))\ndef score(x): return next(G)", "generator"),
    ],
)
def test_what_cannot_be_keyed_says_why(text, cause):
    assert cause in defined(text).unkeyable


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a module from the folder afresh, with all that it imports from there."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in [name for name in sys.modules if name.split(".")[0] in ("lone", "helpers")]:
            del sys.modules[name]
        invalidate_caches()

    yield lambda name: forget() or import_module(name)
    forget()


@pytest.mark.parametrize("module", ["lone", "helpers.inner"])
@pytest.mark.parametrize(
    "text",
    [
        "from helpers.deep.sign import SIGN\nscore = lambda _: SIGN",
        "lazy from helpers.deep.sign import SIGN\nscore = lambda _: SIGN",
        "import helpers.deep.sign\nscore = lambda _: helpers.deep.sign.SIGN",
        "from helpers.deep import sign\nscore = lambda name: getattr(sign, name)",
        "def score(_):\n from helpers.deep.sign import SIGN\n return SIGN",
        "def score(_):\n import helpers.deep.sign as sign\n return sign.SIGN",
    ],
)
def test_the_key_is_of_the_helper_that_is_loaded(module, text, tmp_path, load):
    (tmp_path / "helpers/deep").mkdir(parents=True)
    (tmp_path / "helpers/deep/sign.py").write_text("SIGN = 1")
    (tmp_path / f"{module.replace('.', '/')}.py").write_text(text)
    before = code_of(score := load(module).score).key
    (tmp_path / "helpers/deep/sign.py").write_text("SIGN = -1")
    assert code_of(score).key == before != code_of(load(module).score).key


class Glue:
    def __init__(self):
        self.scale = 2

    def first(self):
        return self.helper()

    def helper(self):
        return self.scale

    def second(self):
        return 3


def test_a_method_brings_the_members_that_it_names(monkeypatch):
    before = code_of(Glue.first)
    monkeypatch.setattr(Glue, "second", lambda self: 4)
    assert code_of(Glue.first) == before
    for member in ("helper", "__init__"):
        with monkeypatch.context() as patch:
            patch.setattr(Glue, member, lambda self: 4)
            assert f"Glue.{member}" in code_of(Glue.first).changes_since(before.parts)


def test_a_librarys_version_counts_only_where_it_is_used(monkeypatch):
    using, plain = "import scipy.special\nscore = lambda x: scipy.special.entr(x)", "import tqdm\nscore = tqdm.tqdm"
    before = defined(using), defined(plain)
    assert (before[0].parts["numpy"], before[0].parts["torch"]) == (np.__version__, version("torch"))
    monkeypatch.setattr(libraries, "_version", lambda name: before[1].parts.get(name, "99"))
    assert defined(using).changes_since(before[0].parts) == "the version of scipy changed"
    assert defined(plain) == before[1]


def test_any_installed_library_has_its_version():
    assert (
        defined("import sklearn\nscore = lambda x: sklearn.clone(x)").parts["sklearn"]
        == import_module("sklearn").__version__
    )


def test_a_clone_of_a_library_counts_by_its_files(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", Mock(__file__=str(tmp_path / "__init__.py"), __version__="1"))
    found = set()
    for text in ("a", "b"):
        (tmp_path / "resnet.py").write_text(text)
        found.add(libraries._version.__wrapped__("timm"))
    assert len(found) == 2


def test_keys_are_the_same_in_another_process():
    """Whatever it has imported or run before."""
    program = """
import json, otce.cli.evaluate, otce.cli.finetune, otce.cli.train
from otce.store.code import code_of
train, finetune = otce.cli.train, otce.cli.finetune
workflows = finetune.FewShotStudy, train.SegmentationStudy, finetune.Finetuning, train.CorrelationStudy, otce.rank
print(json.dumps(parts := code_of(*workflows).parts))
"""
    otce.OTCELoss()(torch.randn(9, 2, requires_grad=True), range(9), torch.randn(7, 2), range(7)).backward()
    exec(program, names := {})
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert json.loads(done.stdout) == names["parts"]
