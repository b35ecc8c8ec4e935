"""Builds the classes and functions that a user's settings name, and keys results by their code."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

lazy from hydra.errors import InstantiationException
lazy from hydra.utils import instantiate

from otce.errors import InputError
from otce.schema.components import SCHEDULE_KEYS, TARGET, components_in
from otce.store.code import Code, code_of
from otce.store.reads import watching


def imported(name: str) -> Callable[..., Any]:
    """The class or function that "module.name" or "module:name" stands for."""
    try:
        target = pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the user's code.
        raise InputError(f"cannot import {name!r} as module.name: {type(error).__name__}: {error}") from error
    if not callable(target):
        raise InputError(f"{name} is neither a class nor a function")
    return target


def names_a_function(text: object) -> bool:
    """Whether it has the form "module:function"."""
    return isinstance(text, str) and text.count(":") == 1 and text.replace(":", "").replace(".", "").isidentifier()


def with_arguments(component: Mapping[str, Any]) -> partial[Any]:
    """The component's class or function, bound to the arguments in its mapping."""
    target = imported(component[TARGET])
    with watching(_marker(component), f"component {component[TARGET]}"):
        arguments = instantiated({name: value for name, value in component.items() if not name.startswith("_")})
        return partial(target, *instantiated(component.get("_args_", [])), **arguments)


def _marker(component: Mapping[str, Any]) -> Code:
    """By which a stage knows of a file that was read while this component was made."""
    return Code({f"component.{component[TARGET]}": ""})


def instantiated(settings: Any) -> Any:
    """Plain settings, in which Hydra has built each mapping that has a `_target_`."""
    if not any(components_in(settings)):
        return settings
    try:
        return instantiate({"value": settings}, _convert_="all")["value"]
    except InstantiationException as error:
        raise InputError(str(error).partition("\nfull_key")[0]) from error


def parameters_of(component: Mapping[str, Any]) -> set[str]:
    """The names that the component takes, and that its mapping leaves open."""
    return inspect.signature(imported(component[TARGET])).parameters.keys() - component.keys()


def build(component: Mapping[str, Any], *arguments: Any, **offered: Any) -> Any:
    """Calls the component. It gets those of the `offered` keywords that it names, unless its mapping sets them.

    If it reads a file meanwhile, whose content no key covers, then nothing that it trains is cached.
    """
    make, name = with_arguments(component), component[TARGET]
    wanted = {key: offered[key] for key in parameters_of(component) & offered.keys()}
    with watching(_marker(component), f"component {name}"):
        try:
            return make(*arguments, **wanted)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} could not be made: {error}") from error


def component_code(*settings: Any) -> Code:
    """The code of every component in the settings. A misspelt name or argument is an error now, before any work."""
    targets: list[Any] = []
    for component in components_in(settings):
        targets += [target := imported(component[TARGET]), _marker(component)]
        if component[TARGET].startswith("hydra.utils.get_"):
            targets.append(imported(component.get("path", "")))
        names = [name for name in component if not name.startswith("_") and name not in SCHEDULE_KEYS]
        try:
            inspect.signature(target).bind_partial(**dict.fromkeys(names))
        except TypeError as error:
            raise InputError(f"{component[TARGET]} {error}") from None
    return code_of(*targets, name="a component")
