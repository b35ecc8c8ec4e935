"""Registers the schemas with Hydra, and turns a composed config into its dataclass."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, cast

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from otce.errors import InputError
from otce.schema.components import TARGET
from otce.schema.evaluate import EvaluateConfig
from otce.schema.finetune import CONTROL, TUNED, FinetuneConfig
from otce.schema.predict import PredictConfig
from otce.schema.recipe import RecipeConfig
from otce.schema.study import StudyConfig
from otce.schema.usage import Config

# By the name of each command's config.
SCHEMAS: dict[str, type[Config]] = {
    "train": StudyConfig,
    "finetune": FinetuneConfig,
    "evaluate": EvaluateConfig,
    "predict": PredictConfig,
}


# Hydra cannot add an entry to a typed mapping. The recipes are checked once they are composed.
@dataclass
class _ComposedStudy(StudyConfig):
    recipes: dict[str, Any] = field(default_factory=dict)


@dataclass
class _ComposedFinetuning(FinetuneConfig):
    recipes: dict[str, Any] = field(default_factory=dict)


ConfigStore.instance().store("study_schema", _ComposedStudy)
ConfigStore.instance().store("finetune_schema", _ComposedFinetuning)
ConfigStore.instance().store("evaluate_schema", EvaluateConfig)
ConfigStore.instance().store("predict_schema", PredictConfig)


def _by_budget(full: object, cpu: object, *, _root_: DictConfig) -> object:
    return cpu if _root_.budget.name == "cpu" else full


# `${budgeted:600,100}` keeps the full protocol's value and the smaller one side by side.
OmegaConf.register_new_resolver("budgeted", _by_budget)


def typed[C](config: DictConfig, schema: type[C]) -> C:
    """The config as its dataclass. Merging afresh catches the unknown keys that `+` lets through."""
    try:
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        if recipes := values.get("recipes"):
            values["recipes"] = {name: _from_control(name, values, ()) for name in recipes}
        return _as(schema, values)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from None


def _as[C](schema: type[C], values: dict[str, Any]) -> C:
    return cast(C, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), values)))


def _from_control(name: str, values: dict[str, Any], children: tuple[str, ...]) -> dict[str, Any]:
    """A recipe's settings, laid over its control's. In a study, `finetune` is the control unless another is named."""
    recipes, is_study = values["recipes"], "ground_truth" in values
    if not isinstance(recipe := recipes[name], dict):
        raise InputError(f"recipes.{name} must be a mapping, as in recipes.{name}.module=mine.Method, got {recipe!r}")
    if name in children:
        raise InputError(f"recipes.{name}.control leads back to {name}")
    control: Any = recipe.get("control") or ("finetune" if is_study else None)
    if is_study and control == "finetune":
        base = {"head": {"start": "retrained"}, "finetune": values["finetune"]}
    elif control in recipes:
        base = _from_control(control, values, (*children, name))
    elif control == CONTROL and TUNED in recipes:
        base = asdict(_as(RecipeConfig, _from_control(TUNED, values, (*children, name))).without_transport())
    else:
        return recipe
    return _laid_over(base, recipe | {"control": control})


def _laid_over(base: Any, changes: Any) -> Any:
    """Another class takes none of the arguments of the one that it replaces."""
    if not (isinstance(base, dict) and isinstance(changes, dict)) or changes.get(TARGET, base.get(TARGET)) != base.get(
        TARGET
    ):
        return changes
    return base | {key: _laid_over(base.get(key), value) for key, value in changes.items()}


def keys_of(overrides: Iterable[str]) -> list[str]:
    """The settings that overrides such as `+a.b=1` name."""
    return [override.lstrip("+~").partition("=")[0] for override in overrides]
