"""A command's config, as its overrides give it."""

from hydra import compose, initialize_config_dir

from otce.cli.overrides import prepare
from otce.cli.settings import typed
from otce.schema.shipped import CONF


def configure[C](command: str, schema: type[C], overrides: list[str]) -> C:
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return typed(compose(command, prepare(overrides, schema, CONF, command)), schema)
