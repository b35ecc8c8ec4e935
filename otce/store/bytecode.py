"""What a function's bytecode does and names, apart from where its lines lie and what its docstring says."""

import dis
import hashlib
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import Any, NamedTuple

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


class Bytecode(NamedTuple):
    """What a function's code does and uses, with the functions and classes that are defined inside it."""

    digest: str
    globals: list[tuple[str, ...]]  # each global that it reads, with the attributes that it then takes
    imports: list[tuple[str, tuple[str, ...], int]]  # as for `__import__`: the module, the names and the level
    names: frozenset[str]  # every global and attribute


@lru_cache(maxsize=8192)
def read_bytecode(code: CodeType) -> Bytecode:
    """Describes the code, so that moving it or editing its docstring changes nothing."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    described: list[Any] = [code.co_varnames, code.co_argcount, code.co_kwonlyargcount, code.co_exceptiontable]
    chains: list[tuple[str, ...]] = []
    imports: list[tuple[str, tuple[str, ...], int]] = []
    names = set(code.co_names)
    for index, step in enumerate(steps):
        argument = step.argval
        if isinstance(argument, CodeType):
            inner = read_bytecode(argument)
            argument = inner.digest
            chains, imports, names = chains + inner.globals, imports + inner.imports, names | inner.names
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        elif step.opname in _GLOBAL_LOADS:
            attributes = takewhile(lambda later: later.opname == "LOAD_ATTR", steps[index + 1 :])
            chains.append((argument, *(later.argval for later in attributes)))
        elif step.opname == "IMPORT_NAME":
            level, taken = (earlier.argval for earlier in steps[index - 2 : index])
            imports.append((argument, taken if isinstance(taken, tuple) else (), level))
        # A class records its first line and its docstring.
        if step.opname == "STORE_NAME" and argument in ("__firstlineno__", "__doc__"):
            described.pop()
        else:
            described.append((step.opname, argument))
    digest = hashlib.sha256(ascii(described).encode()).hexdigest()[:32]
    return Bytecode(digest, list(dict.fromkeys(chains)), imports, frozenset(names))
