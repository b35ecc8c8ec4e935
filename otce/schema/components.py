"""Settings that name a user's class or function, as Hydra's `_target_` mappings do."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

from otce.schema.checks import require

TARGET = "_target_"
# Keys of a schedule's mapping that are for Lightning, and not for the scheduler.
SCHEDULE_KEYS = ("interval", "frequency", "monitor")


def as_component(value: Any) -> Any:
    """The mapping that a dotted name such as "torch.optim.RMSprop" is short for. Other values stay as they are."""
    return {TARGET: value} if isinstance(value, str) and ("." in value or ":" in value) else value


def is_component(value: Any) -> bool:
    """Whether the value names a class or function, with any arguments."""
    return isinstance(value, Mapping) and isinstance(value.get(TARGET), str)


def require_component(name: str, value: Any, built_in: Collection[str | None] = (None,)) -> None:
    """Raises unless the value is a component or one of the `built_in` choices."""
    expected = " or ".join([*filter(None, built_in), f"a dotted name or a mapping with a {TARGET}"])
    require(is_component(value) or (isinstance(value, str | None) and value in built_in), name, expected, value)


def components_in(settings: Any) -> Iterator[Mapping[str, Any]]:
    """Every component in the dataclasses, mappings and lists of `settings`, at any depth."""
    if is_dataclass(settings) and not isinstance(settings, type):
        settings = asdict(settings)
    if is_component(settings):
        yield settings
    if isinstance(settings, Mapping | list | tuple):
        for value in settings.values() if isinstance(settings, Mapping) else settings:
            yield from components_in(value)


def checked_components(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Named callbacks or loggers as components, or as None where null switches one off.

    Each records its place, since one callback may act on what another did, and a cache key ignores a mapping's order.
    """
    components = {key: as_component(value) for key, value in given.items()}
    for key, component in components.items():
        require_component(f"{name}.{key}", component)
    return {
        key: component and component | {"_place_": place} for place, (key, component) in enumerate(components.items())
    }
