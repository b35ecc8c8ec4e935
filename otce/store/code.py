"""Digests of code as it is loaded in this process, so that work is keyed by the code that does it.

From a function, the digest follows every global, default, closure and annotation to the functions, classes and values
that they name. It reads bytecode, so comments and docstrings do not count. An installed library counts by its version.
"""

import builtins
import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

lazy import torch

from otce.store.bytecode import Bytecode, read_bytecode
from otce.store.keys import digest
from otce.store.libraries import is_library, library_versions
from otce.store.state import held_by, resolved

# Nothing in these decides a result. Leaving them out keeps an edit to one from making anything stale.
INERT = (
    *(
        f"otce.store.{name}"
        for name in ("cache", "code", "files", "identity", "ledger", "output", "reads", "records", "sharing", "stage")
    ),
    *(
        "otce.schema.checks",
        "otce.schema.roles",
        "otce.errors",
        "otce.progress",
        "otce.studies.timing",
        "otce.training.logs",
    ),
)
# What a user's code gets through these cannot be seen in the code.
_UNSEEN = (eval, exec, globals, input, __import__, import_module, os.environ, os.getenv, sys.modules)
_MOST_NAMED = 3


@dataclass(frozen=True)
class Code:
    """`parts` maps each definition to its digest, and each library to its version.

    `unkeyable` says why the parts do not tell all that the code does, or is empty.
    """

    parts: dict[str, str]
    unkeyable: str = ""

    @cached_property
    def key(self) -> str:
        """A digest of all the parts."""
        return digest(self.parts)

    def __hash__(self) -> int:
        return hash(self.key)

    def changes_since(self, earlier: Mapping[str, str]) -> str:
        """In words, such as "otce.metrics.entropy.conditional_entropy changed"."""
        both = [name for name in self.parts if earlier.get(name, self.parts[name]) != self.parts[name]]
        changed = sorted(both or self.parts.keys() ^ earlier.keys())
        named = [name if "." in name or " " in name else f"the version of {name}" for name in changed[:_MOST_NAMED]]
        more = f" and {len(changed) - _MOST_NAMED} more" if len(changed) > _MOST_NAMED else ""
        return f"{', '.join(named) or 'the code'}{more} changed"


def code_of(*roots: Any, name: str = "the code", keyed_apart: tuple[Any, ...] = ()) -> Code:
    """All that the `roots` can run: functions, classes, objects with their state, or other `Code`.

    A method also brings its class's constructor and the members that it names. `name` stands for the roots
    that have no name of their own. The objects in `keyed_apart` are not read.
    """
    walk = _Walk(keyed_apart)
    for root in roots:
        if isinstance(root, Code):
            walk.join(root)
        else:
            walk.start(root, name)
    return Code(walk.parts | library_versions(walk.libraries), walk.unkeyable)


def _home(value: Any) -> tuple[str, Any] | None:
    """The module and the owner under which a function or class is found by its own name."""
    module, qualified = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(qualified, str):
        return None
    owner = member = sys.modules.get(module)
    for name in qualified.split("."):
        owner, member = member, getattr(member, name, None)
    return (module, owner) if member is value else None


class _Walk:
    """Describes values as text. A named definition is described by its name, and its content goes to `parts`."""

    def __init__(self, keyed_apart: tuple[Any, ...]) -> None:
        self.parts: dict[str, str] = {}
        self.libraries: set[str] = set()
        self.unkeyable = ""
        self._waiting: list[tuple[str, Any]] = []
        # Each value is held, so that no other takes its id.
        self._known = {id(value): (value, "apart") for value in keyed_apart}

    def join(self, code: Code) -> None:
        for name, part in code.parts.items():
            self._add(name, part)
        self.unkeyable = self.unkeyable or code.unkeyable

    def start(self, root: Any, name: str) -> None:
        self._add(name, self._describe(root))
        if (home := _home(root)) and isinstance(home[1], type) and not is_library(home[0]):
            for member in _members_used(home[1], root):
                self._add(f"{home[0]}.{home[1].__qualname__}.{member}", self._content(vars(home[1])[member]))
        while self._waiting:
            name, definition = self._waiting.pop()
            self._add(name, self._content(definition))

    def _add(self, name: str, part: str) -> None:
        if self.parts.setdefault(name, part) != part:
            self.parts[name] = digest(self.parts[name], part)

    def _describe(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, f"a {type(value).__name__} within itself"
            self._known[id(value)] = value, self._name(value) or self._content(value)
        return self._known[id(value)][1]

    def _name(self, value: Any) -> str | None:
        if isinstance(value, ModuleType):
            module, name = value.__name__, value.__name__
        elif home := _home(value):
            module, name = home[0], f"{home[0]}.{value.__qualname__}"
        else:
            return "inert" if type(value).__module__ in INERT else None
        if is_library(module):
            self.libraries.add(module.partition(".")[0])
        elif module not in INERT:
            self._waiting.append((name, value))
        return name

    def _content(self, value: Any) -> str:
        try:
            pieces = list(self._pieces(value))
        except Exception:  # Taking an object apart runs its class's code.
            self.unkeyable = self.unkeyable or f"it holds a {type(value).__name__}, whose state cannot be read"
            pieces = []
        return hashlib.sha256("\0".join([type(value).__name__, *pieces]).encode(errors="replace")).hexdigest()[:32]

    def _pieces(self, value: Any) -> Iterator[str]:
        if type(value) in (bytes, bytearray):
            yield hashlib.sha256(value).hexdigest()
        elif type(value) in (set, frozenset):
            yield from sorted(map(self._describe, value))
        elif isinstance(value, FunctionType):
            yield from self._function(value)
        elif isinstance(value, torch.Tensor):
            elements = value.detach().cpu().flatten().contiguous().view(torch.uint8)
            yield from (str(value.dtype), str(value.shape), hashlib.sha256(elements.numpy()).hexdigest())
        else:
            yield from map(self._describe, held_by(value))

    def _function(self, function: FunctionType) -> Iterator[str]:
        module = function.__globals__.get("__name__", "")
        if is_library(module):
            # A decorator's wrapper: its closure holds what it wraps.
            self.libraries.add(module.partition(".")[0])
            yield function.__code__.co_qualname
        else:
            bytecode = read_bytecode(function.__code__)
            yield bytecode.digest
            yield from self._named_by(function, bytecode, is_users=module.partition(".")[0] != "otce")
            yield from map(self._describe, (function.__defaults__, function.__kwdefaults__, vars(function)))
            # The annotations lead to the classes whose methods it calls on its arguments.
            annotate: Any = function.__annotate__
            if annotate and annotate.__globals__ is function.__globals__:
                yield from self._named_by(annotate, read_bytecode(annotate.__code__), is_users=False)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if name not in ("__class__", "__classdict__"):
                yield self._describe(cell.cell_contents)

    def _named_by(self, function: FunctionType, bytecode: Bytecode, is_users: bool) -> Iterator[str]:
        namespace = vars(builtins) | function.__globals__
        unseen = [*bytecode.names & {"__subclasses__"}]
        for first, *attributes in bytecode.globals:
            value = resolved(namespace.get(first))
            for attribute in attributes:
                if not isinstance(value, ModuleType):
                    break
                member = resolved(vars(value).get(attribute))
                if not is_library(value.__name__) or _is_unseen(member):
                    value = value if member is None else member
                else:
                    break
            if _is_unseen(value):
                unseen.append(".".join([first, *attributes]))
            else:
                yield self._describe(value)
        for name, names, level in bytecode.imports:
            try:
                module = __import__(name, function.__globals__, None, names, level)
            except ImportError:
                continue
            yield from self._attributes(module, bytecode.names)
            unseen += [f"{name}.{one}" for one in sorted(bytecode.names) if _is_unseen(vars(module).get(one))]
        if is_users and unseen:
            self.unkeyable = self.unkeyable or f"{function.__name__} uses {unseen[0]}"

    def _attributes(self, module: ModuleType, names: frozenset[str]) -> Iterator[str]:
        """Of a module that a function imports for itself: those that the function may read."""
        if is_library(module.__name__):
            yield self._describe(module)
            return
        for name in sorted(names & vars(module).keys()):
            value = resolved(vars(module)[name])
            yield from (
                self._attributes(value, names - {name}) if isinstance(value, ModuleType) else [self._describe(value)]
            )


def _is_unseen(value: Any) -> bool:
    return any(value is unseen for unseen in _UNSEEN)


def _members_used(owner: type, method: FunctionType) -> list[str]:
    members = vars(owner)
    used, waiting = {method.__name__}, [method.__name__, "__init__", "__post_init__", "__annotate_func__"]
    while waiting:
        if (name := waiting.pop()) in members:
            used.add(name)
            member = members[name]
            for function in [member] if isinstance(member, FunctionType) else held_by(member):
                if isinstance(function, FunctionType):
                    waiting += read_bytecode(function.__code__).names - used
    return sorted(used - {method.__name__})
