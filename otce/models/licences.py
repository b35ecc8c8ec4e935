"""The licence of published weights, which a model that is trained from them inherits."""

import re
from contextlib import suppress
from typing import Any

import timm
from huggingface_hub.repocard import metadata_load
from torchvision import models

from otce.models.builders.repositories import CONFIG, MODEL_CARD, Repository
from otce.store.files import read_json

UNKNOWN = "unknown"
# Of a model that started from random weights.
NO_LICENCE = "none"
# The last two allow research only, which their names do not say.
_NON_COMMERCIAL = re.compile(r"\bnc\b|non-?commercial|research|apple-amlr|seer-license")


def licence_of(name: str) -> str:
    """That of the published weights which a name stands for, as the hub spells it, or "unknown". It downloads nothing.

    >>> licence_of("resnet18.tv_in1k"), licence_of("convnextv2_tiny"), licence_of("my_nets:build")
    ('bsd-3-clause', 'cc-by-nc-4.0', 'unknown')
    """
    if name.startswith("torchvision:"):
        return _of_torchvision(name.removeprefix("torchvision:"))
    if repository := Repository.named(name):
        place, _ = repository.name_and_revision
        by_name = _of_timm(place.removeprefix("timm/")) if place.startswith("timm/") else None
        return _of_repository(repository) or by_name or UNKNOWN
    return _of_timm(name) or UNKNOWN


def is_non_commercial(licence: str) -> bool:
    """Whether it is known to forbid commercial use. Any other may still have terms of its own.

    >>> is_non_commercial("cc-by-nc-4.0"), is_non_commercial("apache-2.0"), is_non_commercial("unknown")
    (True, False, False)
    """
    return bool(_NON_COMMERCIAL.search(licence.lower()))


def _of_timm(name: str) -> str | None:
    # timm raises for a tag that it does not know.
    with suppress(RuntimeError):
        return getattr(timm.get_pretrained_cfg(name), "license", None)
    return None


def _of_torchvision(name: str) -> str:
    """torchvision names a licence only for the SWAG weights. The others have its own, as timm's copies of them say."""
    architecture, _, tag = name.partition(".")
    with suppress(ValueError, KeyError):
        link = models.get_model_weights(architecture)[tag.upper() or "DEFAULT"].meta.get("license")
        return "cc-by-nc-4.0" if link and "/SWAG/" in link else link or "bsd-3-clause"
    return UNKNOWN


def _of_repository(repository: Repository) -> str | None:
    """From its model card, or else from timm's config.json."""
    # A missing or malformed file, for which the readers raise many kinds, only leaves the licence unknown.
    with suppress(Exception):
        card: Any = metadata_load(repository.file(MODEL_CARD, download=False))
        licence = card.get("license_name") or card["license"]
        return " and ".join(licence) if isinstance(licence, list) else licence.lower()
    with suppress(Exception):
        return read_json(repository.file(CONFIG, download=False))["pretrained_cfg"]["license"].lower()
    return None
