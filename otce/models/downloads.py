"""Asks the Hugging Face hub what loading a model would download."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import timm
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import RemoteEntryNotFoundError

from otce.models.builders.repositories import Repository
from otce.schema.model import Candidate

_WEIGHTS = "model.safetensors"
_ANY_WEIGHTS = (_WEIGHTS, f"{_WEIGHTS}.index.json", "pytorch_model.bin")
_REQUESTS_AT_ONCE = 16


class Download(NamedTuple):
    """Of one model's weights."""

    is_needed: bool = False
    size: int | None = None  # in bytes, if the hub tells
    refusal: str = ""  # why they cannot be had


def downloads_of(candidates: Sequence[Candidate]) -> list[Download]:
    """For each candidate. Only those on the hub that are not here yet cost a request."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(_download, map(_on_the_hub, candidates)))


def _on_the_hub(candidate: Candidate) -> Repository | None:
    if (model := candidate.published) is None:
        return None
    if timm.is_model_pretrained(model):
        place = getattr(timm.get_pretrained_cfg(model), "hf_hub_id", None)
        return Repository(place, False) if place else None
    repository = Repository.named(model)
    return None if repository is None or repository.is_local else repository


def _download(repository: Repository | None) -> Download:
    if repository is None:
        return Download()
    name, revision = repository.name_and_revision
    if any(isinstance(try_to_load_from_cache(name, file, revision=revision), str) for file in _ANY_WEIGHTS):
        return Download()
    try:
        return Download(True, hf_hub_download(name, _WEIGHTS, revision=revision, dry_run=True).file_size)
    except RemoteEntryNotFoundError:
        # Its weights have another name, which the loader knows.
        return Download(True)
    except Exception as error:  # The hub's client raises many kinds.
        return Download(True, refusal=" ".join(str(error.__cause__ or error).split())[:200])
