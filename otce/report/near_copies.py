"""What a report shows of near copies: their counts, a few pictures, and a file that lists them all."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from otce.data.dataset import Sample
from otce.data.near_copies import NearCopies
from otce.report.pictures import pictured
from otce.report.text import as_csv
from otce.store.cache import Cache
from otce.store.files import write_text

NEAR_COPIES = "near_copies.csv"
_SHOWN_GROUPS, _SHOWN_IMAGES = 4, 6


def copy_counts(copies: NearCopies) -> dict[str, Any]:
    """For summary.json."""
    return {
        "images": copies.count,
        "groups": len(copies.groups),
        "largest_group": max(map(len, copies.groups), default=0),
        "scenes": len(copies.scenes),
        "grouped": copies.are_grouped,
        "across_given_split": len(copies.originals),
    }


def examples(copies: NearCopies, cache: Cache) -> list[dict[str, Any]]:
    """Rows of pictures for near_copies.html: groups from the largest to the smallest, then pairs across the split."""

    def shown(sample: Sample) -> dict[str, str]:
        return pictured(sample, f"{sample.label}: {sample.path.name}", cache)

    rows = [(f"A group of {len(group)}", group[:_SHOWN_IMAGES]) for group in _spread(copies.groups, _SHOWN_GROUPS)]
    rows += [
        (f"Across the split: {one.split} and {(original := copies.originals[one.fingerprint]).split}", [one, original])
        for one in _spread([one for one in copies.given.samples if one.fingerprint in copies.originals], 2)
    ]
    return [{"title": title, "images": list(map(shown, samples))} for title, samples in rows]


def _spread[T](items: list[T], most: int) -> list[T]:
    return [items[place] for place in np.linspace(0, len(items) - 1, min(most, len(items)), dtype=int)]


def write_near_copies(copies: NearCopies, folder: Path) -> None:
    """Writes a row for each image that has a near copy, if any has."""

    def name(sample: Sample | None) -> str | None:
        return sample and Path(os.path.relpath(sample.path, copies.given.root)).as_posix()

    numbers = {one.fingerprint: number for number, group in enumerate(copies.groups, 1) for one in group}
    rows = [
        (name(one), one.label, one.split, numbers.get(one.fingerprint), name(copies.originals.get(one.fingerprint)))
        for one in copies.given.samples
        if one.fingerprint in numbers or one.fingerprint in copies.originals
    ]
    if rows:
        table = pd.DataFrame(rows, columns=["path", "label", "split", "group", "near_copy_of"], dtype=object)
        write_text(folder / NEAR_COPIES, as_csv(table.sort_values(["group", "path"]).fillna("")))
