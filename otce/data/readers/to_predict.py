"""Finds the images that a model is to predict, with whatever labels they have. No image is opened."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from otce.data.dataset import ImageSet, Sample
from otce.data.readers.columns import find_path_column, find_roles, known_keys, labels_of
from otce.data.readers.folders import images_under
from otce.data.readers.images import IMAGE_SUFFIXES
from otce.data.readers.labelled import read_folder
from otce.data.readers.labels import read_labels
from otce.data.readers.lists import naming
from otce.data.readers.locating import Locator, Row, as_relative
from otce.data.readers.names import spelling_key
from otce.data.readers.tables import column_key, read_table
from otce.errors import InputError
from otce.schema.labelling import CLASSES, REGRESSION, Labelling


def images_to_predict(
    path: Path, classes: Sequence[str], quantity: str | None = None, labelling: Labelling | None = None
) -> ImageSet:
    """Every image of a folder or a list, or one image, for a model of these `classes` or of this `quantity`.

    A sample's `label` is spelt as the model's class, and is empty if it has none. For a quantity it has a `value`.
    Labels that cannot be read give only a note, unless `labelling` names their columns.
    """
    labelling = replace(labelling or Labelling(), target_type=CLASSES if classes else REGRESSION).or_regression
    path = path.absolute()
    if path.is_dir():
        images = _in_folder(path, labelling)
    elif not path.is_file():
        raise InputError(f"images {path} is neither a folder nor a file")
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        images = ImageSet([Sample(path, "")], [], path.parent)
    else:
        images = _in_list(path, labelling, quantity)
    if not images:
        raise InputError(f"{path} holds no image: give PNG, JPEG, TIFF or WebP files, or a list of their paths")
    return _spelt_as(images, classes) if classes else images


def relative_names(images: ImageSet) -> list[str]:
    """Each image's path from the folder that was given, or from the one that a list's paths start in."""
    return [os.path.relpath(sample.path, images.root).replace(os.sep, "/") for sample in images.samples]


def _without_labels(error: InputError, labelling: Labelling) -> tuple[str]:
    if labelling.named_columns.keys() - {"path"}:
        raise error
    return (f"No labels are read, because {str(error).rstrip('.')}.",)


def _in_folder(folder: Path, labelling: Labelling) -> ImageSet:
    try:
        found, faults = read_folder(folder, labelling)
        labelled = {sample.path: sample for sample in found.samples}
        notes = (f"{len(faults)} labels are not read, as in {faults[0]}.",) if faults else ()
    except InputError as error:
        labelled, notes = {}, _without_labels(error, labelling)
    return ImageSet([labelled.get(path) or Sample(path, "") for path in images_under(folder)], [], folder, notes)


def _in_list(path: Path, labelling: Labelling, quantity: str | None) -> ImageSet:
    locator, notes = Locator(path), list[str]()
    with naming(path):
        cells, misfits = read_table(path, known_keys(labelling))
        rows = pd.DataFrame({"name": "", "label": None, "group": None}, cells.index, dtype=object)
        if not cells.empty:
            rows["name"] = cells[column := find_path_column(cells, labelling, locator.is_image)]
            if (cells.drop(columns=column) != "").any(axis=None):
                try:
                    rows["label"], rows["group"] = _labels_and_groups(cells, labelling, quantity, locator)
                except InputError as error:
                    notes += _without_labels(error, labelling)
    listed = {number: tuple(row) for number, *row in rows.itertuples()} | _bare_paths(path, misfits)
    lines = {number: (as_relative(name), *rest) for number, (name, *rest) in sorted(listed.items()) if name}
    root, matches = locator.locate([Row(name, str(label), None) for name, label, _ in lines.values()])
    for (number, (name, *_)), files in zip(lines.items(), matches, strict=True):
        if len(files) > 1:
            raise InputError(f"{path}, line {number}: {name} may be {files[0]} or {files[1]}. Give whole paths")
    samples = [
        # A name that is not found stays, so that it is reported with the images that cannot be read.
        _sample(files[0] if files else root / name, label, group or None)
        for (name, label, group), files in zip(lines.values(), matches, strict=True)
    ]
    return ImageSet(samples, [], root, tuple(notes))


def _sample(path: Path, label: str | float | None, group: str | None) -> Sample:
    return (
        Sample(path, "", group=group, value=label)
        if isinstance(label, float)
        else Sample(path, label or "", group=group)
    )


def _labels_and_groups(
    cells: pd.DataFrame, labelling: Labelling, quantity: str | None, locator: Locator
) -> tuple[pd.Series, pd.Series | None]:
    """Each row's class, value or None, and its group."""
    columns = labelling.columns
    if quantity and not columns.label and column_key(quantity) in map(column_key, cells.columns):
        labelling = replace(labelling, columns=replace(columns, label=quantity))
    roles = find_roles(cells, labelling, locator.is_image)
    # As the rows of the first of several tables.
    labels = labels_of(pd.concat([cells], keys=[0]), roles.label).tolist()
    meanings = read_labels(labels, labelling, from_table=True).of_label
    groups = cells[roles.group].map(spelling_key) if roles.group else None
    return pd.Series([meanings[label] for label in labels], cells.index, dtype=object), groups


def _bare_paths(path: Path, numbers: Sequence[int]) -> dict[int, tuple[str, None, None]]:
    """The lines that fit no columns, each taken as a path alone."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n") if numbers else []
    is_text = not path.suffix.lower().startswith(".xls")
    return {one: (lines[one - 1].strip(' "\t;,|') if is_text else f"row {one}", None, None) for one in numbers}


def _spelt_as(images: ImageSet, classes: Sequence[str]) -> ImageSet:
    """Names that are none of them the model's classes, such as folders by date, are no labels."""
    keys, labels = {spelling_key(name): name for name in classes}, {one.label for one in images.samples} - {""}
    known = {label: label if label in classes else keys.get(spelling_key(label)) for label in labels}
    if labels and not any(known.values()):
        note = f"No labels are read, because {', '.join(sorted(labels)[:4])} and the like are no classes of the model."
        return replace(images, samples=[Sample(one.path, "") for one in images.samples], notes=(*images.notes, note))
    return replace(images, samples=[one._replace(label=known.get(one.label) or one.label) for one in images.samples])
