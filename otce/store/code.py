"""Digests of code as it is loaded in this process, so that work is keyed by the code that does it.

From a function, the digest follows every global, default, closure and annotation to the functions, classes and values
that they name. It reads bytecode, so comments and docstrings do not count. An installed library counts by its version.
"""

import builtins
import copyreg
import hashlib
import os
import sys
import threading
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from types import FunctionType, GetSetDescriptorType, LazyImportType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

lazy import torch

from otce.store.bytecode import Bytecode, read_bytecode
from otce.store.keys import digest
from otce.store.libraries import is_library, library_versions

# Nothing in these decides a result. Leaving them out keeps an edit to one from making anything stale.
INERT = (
    *(
        f"otce.store.{name}"
        for name in ("cache", "code", "files", "identity", "ledger", "output", "reads", "sharing", "stage")
    ),
    *("otce.config.checks", "otce.errors", "otce.progress", "otce.studies.timing"),
)
# What a user's code gets through these cannot be seen in the code.
_UNSEEN = (eval, exec, globals, input, __import__, import_module, os.environ, os.getenv, sys.modules)
_STATELESS = (type(threading.Lock()), type(threading.RLock()), GetSetDescriptorType, MemberDescriptorType)
# What `abc` and torch's autograd put in a class, and differs between processes.
_BOOKKEEPING = ("_abc_impl", "_backward_cls")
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
    owner = found = sys.modules.get(module)
    for name in qualified.split("."):
        owner, found = found, getattr(found, name, None)
    return (module, owner) if found is value else None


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
            yield from map(self._describe, _held_by(value))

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
        for first, *attributes in bytecode.globals:
            value = _resolved(namespace.get(first))
            for attribute in attributes:
                if not isinstance(value, ModuleType):
                    break
                found = _resolved(vars(value).get(attribute))
                if not is_library(value.__name__) or any(found is unseen for unseen in _UNSEEN):
                    value = value if found is None else found
                else:
                    break
            if not any(value is unseen for unseen in _UNSEEN):
                yield self._describe(value)
            elif is_users:
                self.unkeyable = self.unkeyable or f"{function.__name__} uses {'.'.join([first, *attributes])}"
        for name, names, level in bytecode.imports:
            try:
                yield from self._attributes(__import__(name, function.__globals__, None, names, level), bytecode.names)
            except ImportError:
                yield "missing"

    def _attributes(self, module: ModuleType, names: frozenset[str]) -> Iterator[str]:
        """Of a module that a function imports for itself: those that the function may read."""
        if is_library(module.__name__):
            yield self._describe(module)
            return
        for name in sorted(names & vars(module).keys()):
            value = _resolved(vars(module)[name])
            yield from (
                self._attributes(value, names - {name}) if isinstance(value, ModuleType) else [self._describe(value)]
            )


def _resolved(value: Any) -> Any:
    try:
        return value.resolve() if isinstance(value, LazyImportType) else value
    except ImportError:
        return None


def _members_used(owner: type, method: FunctionType) -> list[str]:
    members = vars(owner)
    used, waiting = {method.__name__}, [method.__name__, "__init__", "__post_init__", "__annotate_func__"]
    while waiting:
        if (name := waiting.pop()) in members:
            used.add(name)
            member = members[name]
            for function in [member] if isinstance(member, FunctionType) else _held_by(member):
                if isinstance(function, FunctionType):
                    waiting += read_bytecode(function.__code__).names - used
    return sorted(used - {method.__name__})


def _held_by(value: Any) -> list[Any]:
    """What decides how a value behaves, short of functions and tensors."""
    if isinstance(value, _STATELESS):
        return []
    if type(value) in (tuple, list):
        return list(value)
    if type(value) in (dict, frozendict):
        return [part for item in value.items() for part in item]
    if isinstance(value, type | ModuleType):
        members = {
            name: _resolved(member)
            for name, member in list(vars(value).items())
            if name not in _BOOKKEEPING
            and (not name.startswith("__") or isinstance(member, FunctionType | classmethod | staticmethod))
        }
        return [getattr(value, "__bases__", None), members]
    if isinstance(value, MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, cached_property):
        return [value.func]
    if origin := typing.get_origin(value):
        return [origin, *typing.get_args(value)]
    if type(value).__module__.startswith("triton") and hasattr(value, "fn"):
        return [type(value), value.fn]
    if is_library(type(value).__module__) and hasattr(value, "__wrapped__"):
        # Such as a cached function, a class method, or Numba's compiled function with its options.
        return [type(value), value.__wrapped__, getattr(value, "targetoptions", None)]
    reducer = copyreg.dispatch_table.get(type(value))
    reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    return (
        [reduced] if isinstance(reduced, str) else [list(one) if isinstance(one, Iterator) else one for one in reduced]
    )
