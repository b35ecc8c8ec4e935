"""Watches functions without replacing them: a replaced one is other code, and would miss the cache."""

import inspect
import sys

_TOOL, _EVENTS = 4, sys.monitoring.events


class Spy:
    def __init__(self):
        self.starts, self.returns = {}, {}
        sys.monitoring.use_tool_id(_TOOL, "spy")
        sys.monitoring.register_callback(_TOOL, _EVENTS.PY_START, self._started)
        sys.monitoring.register_callback(_TOOL, _EVENTS.PY_RETURN, self._returned)

    def close(self):
        sys.monitoring.clear_tool_id(_TOOL)
        sys.monitoring.free_tool_id(_TOOL)

    def before(self, function, call):
        """`call` gets the arguments by name. What it raises, the function raises."""
        self.starts[self._watch(function)] = call

    def after(self, function, call):
        self.returns[self._watch(function)] = call

    def calls(self, function):
        """A list that gains the arguments of each call."""
        self.before(function, (made := []).append)
        return made

    def forbid(self, *functions):
        for function in functions:
            self.before(function, lambda _, name=function.__name__: _fail(name))

    def everything(self, call):
        """`call` gets the code of every Python function that starts."""
        self.starts[None] = call
        sys.monitoring.set_events(_TOOL, _EVENTS.PY_START)

    def _watch(self, function):
        code = inspect.unwrap(function).__code__
        sys.monitoring.set_local_events(_TOOL, code, _EVENTS.PY_START | _EVENTS.PY_RETURN)
        return code

    def _started(self, code, _offset):
        if None in self.starts:
            self.starts[None](code)
        if code in self.starts:
            self.starts[code](dict(sys._getframe(1).f_locals))

    def _returned(self, code, _offset, value):
        if code in self.returns:
            self.returns[code](value)


def _fail(name):
    # No `except Exception` in the package can swallow this.
    raise SystemExit(f"{name} ran")
