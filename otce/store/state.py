"""Takes an object apart into the values that decide how it behaves."""

import copyreg
import threading
import typing
from collections import OrderedDict
from collections.abc import Iterator
from functools import cached_property, partial
from types import GetSetDescriptorType, LazyImportType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

lazy import torch

from otce.store.libraries import is_library

_STATELESS = (type(threading.Lock()), type(threading.RLock()), GetSetDescriptorType, MemberDescriptorType)
# What `abc` and torch's autograd put in a class, and differs between processes.
_BOOKKEEPING = ("_abc_impl", "_backward_cls")


def resolved(value: Any) -> Any:
    """The value itself, or what a lazy import stands for: None, if that is not installed."""
    try:
        return value.resolve() if isinstance(value, LazyImportType) else value
    except ImportError:
        return None


def _counts(name: str, member: Any) -> bool:
    """Special names that are not methods hold docstrings, line numbers and caches, but for pydantic's defaults."""
    if name.startswith("__"):
        return callable(member) or isinstance(member, classmethod) or name == "__pydantic_fields__"
    return name not in _BOOKKEEPING


def held_by(value: Any) -> list[Any]:
    """What decides how a value behaves, short of functions and tensors."""
    if isinstance(value, _STATELESS):
        return []
    if type(value) in (tuple, list):
        return list(value)
    if type(value) in (dict, frozendict):
        return [part for item in value.items() for part in item]
    if isinstance(value, type | ModuleType):
        members = {name: resolved(member) for name, member in list(vars(value).items()) if _counts(name, member)}
        return [type(value), getattr(value, "__bases__", None), members]
    if isinstance(value, torch.nn.Module):
        # Hooks are filed under a counter that the whole process shares.
        hooks = {
            name: [*held.values()]
            for name, held in vars(value).items()
            if "_hooks" in name and type(held) is OrderedDict
        }
        return [type(value), vars(value) | hooks]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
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
