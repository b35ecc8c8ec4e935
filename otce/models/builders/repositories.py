"""A model's folder or its repository on the Hugging Face hub, which timm or transformers has written."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from otce.errors import InputError
from otce.store.files import read_json, user_path

CONFIG, MODEL_CARD = "config.json", "README.md"
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+(@[\w./-]+)?")


@dataclass(frozen=True)
class Repository:
    """`place` is a folder, or a name on the hub with any "@revision"."""

    place: str
    is_local: bool

    @classmethod
    def named(cls, name: str) -> Repository | None:
        """The one that a name stands for, if any."""
        scheme, _, place = name.partition(":")
        if scheme in ("hf-hub", "hf_hub"):
            return cls(place, False)
        if scheme == "local-dir":
            return cls(str(user_path(place)), True)
        if (user_path(name) / CONFIG).is_file():
            return cls(str(user_path(name)), True)
        # A mistyped path is not sent to the hub, where its first folder gives it away.
        return cls(name, False) if _HUB_NAME.fullmatch(name) and not Path(name).parent.exists() else None

    @property
    def title(self) -> str:
        """Its name on a page, which shows no path of this machine."""
        return Path(self.place).resolve().name if self.is_local else self.place

    @property
    def timm_name(self) -> str:
        """Its name as timm takes it."""
        return f"{'local-dir' if self.is_local else 'hf-hub'}:{self.place}"

    @property
    def name_and_revision(self) -> tuple[str, str | None]:
        """As the hub's client and transformers take them."""
        name, _, revision = (self.place, "", "") if self.is_local else self.place.partition("@")
        return name, revision or None

    def file(self, file: str, download: bool = True) -> Path:
        """Where one of its files lies on this machine."""
        name, revision = self.name_and_revision
        if self.is_local:
            return Path(name, file)
        return Path(hf_hub_download(name, file, revision=revision, local_files_only=not download))

    def fetch_model_card(self) -> None:
        """It names the licence. A repository need not have one, and the hub's client raises many kinds."""
        with suppress(Exception):
            self.file(MODEL_CARD)

    def config(self) -> dict[str, Any]:
        """What its config.json holds."""
        try:
            return dict(read_json(self.file(CONFIG)))
        except Exception as error:  # The hub's client raises many kinds.
            kind = "no model's folder" if self.is_local else "neither a folder here nor a model that the hub gives"
            raise InputError(f"{self.place} is {kind}: {' '.join(str(error).split())[:300]}") from error
