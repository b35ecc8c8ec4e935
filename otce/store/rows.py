"""Caches a row of tensors for each image, so that it is computed once, whatever set the image later comes in."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save
from torch import Tensor

from otce.progress import Bar, progress
from otce.store.stage import Stage

# The most work that a killed run loses.
_SHARD_IMAGES = 4096


def fill_rows(
    tensors: Mapping[str, Tensor],
    fingerprints: Sequence[str],
    compute: Callable[[list[int], Bar], dict[str, Tensor]],
    stage: Stage,
    inputs: Any,
    description: str,
    counted: bool = True,
) -> None:
    """Fills `tensors` from the stage's shards for `inputs`, and computes and stores the rows that they lack.

    Args:
        tensors: By name, each with a row for each image.
        fingerprints: Of the images, which are all different.
        compute: Gives the same tensors for some of the rows, and advances the progress bar.
        stage: Whose code includes that of `compute`.
        inputs: What the rows depend on, apart from their images.
        description: For the progress bar and for messages.
        counted: Whether the ledger counts the rows.
    """
    missing, file = {name: row for row, name in enumerate(fingerprints)}, f"{stage.name}.safetensors"

    def take(shard: Sequence[str], found: Mapping[str, Tensor]) -> None:
        rows = {place: missing.pop(name) for place, name in enumerate(shard) if name in missing}
        for name, tensor in tensors.items():
            tensor[list(rows.values())] = found[name][list(rows)]

    def build(rows: list[int], folder: Path) -> None:
        (folder / file).write_bytes(save(compute(rows, bar)))

    for entry in stage.shards(inputs, lambda held: not missing.keys().isdisjoint(held)):
        take(entry.shard, load_file(entry.path / file))
    if counted:
        stage.ledger.reuse(stage.name, len(fingerprints) - len(missing))
        stage.ledger.compute(stage.name, stage.why_no_folder(inputs), len(missing))
    with progress(description, len(missing), "image") as bar:
        for shard in map(list, batched(list(missing), _SHARD_IMAGES, strict=False)):
            rows = [missing[name] for name in shard]
            if stage.unkeyable:
                take(shard, compute(rows, bar))
            else:
                entry = stage.shard(inputs, shard, partial(build, rows), f"{stage.name} ({description})")
                take(shard, load_file(entry.path / file))
