"""Tells which columns of a table hold the images, the labels, the split and the groups."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import pandas as pd

from otce.data.readers.labels import TAGS_REFUSED
from otce.data.readers.names import SPLIT_NAMES, plain, spelling_key
from otce.data.readers.tables import NAMES_IMAGE, column_key
from otce.errors import InputError
from otce.schema.labelling import NO_COLUMN, Labelling

_PATHS = ("path", "filename", "file", "filepath", "image", "imagepath")
_IDS = ("imagename", "imageid", "imagefile", "img", "imgname", "imgid", "imgpath", "fname", "idcode", "id", "name")
_LABELS = ("label", "class", "category", "classname")
# These count where a table has none of the above.
_OTHER_LABELS = ("labels", "target", "classes", "labelname", "categoryname", "labelid", "classid", "categoryid")
_GROUPS = ("group", "groupid")
_OTHER_GROUPS = (
    *("patient", "participant", "video"),
    *(f"{unit}id" for unit in ("patient", "participant", "subject", "case", "lesion", "slide", "video", "track")),
)
GROUP_KEYS = (*_GROUPS, *_OTHER_GROUPS)
_FLAGS = frozendict({"": False, "0": False, "1": True, "false": False, "true": True})
_ROWS_TRIED = 200
_FEWEST_CAPTIONS = 10
_FEWEST_FLAGS = 0.9


class Roles(NamedTuple):
    """The names of a table's columns, by what they hold."""

    path: str
    label: list[str]  # one, or several that are one-hot
    split: str | None
    group: str | None
    notes: list[str]  # on what was guessed or is not read


def known_keys(labelling: Labelling) -> set[str]:
    """The keys of the names by which a header is found."""
    named = (column_key(name) for names in labelling.named_columns.values() for name in names)
    return {*_PATHS, *_IDS, *_LABELS, *_OTHER_LABELS, *GROUP_KEYS, "split", *named}


def find_roles(cells: pd.DataFrame, labelling: Labelling, is_image: Callable[[str], bool]) -> Roles:
    """A column is guessed only where no other could be meant. `is_image` says whether an id names an image."""
    named, notes = _named(cells, labelling)
    path = find_path_column(cells, labelling, is_image)
    free = [name for name in cells.columns if name != path and all(name not in names for names in named.values())]
    label = named.get("label") or _label_by_name(cells, free)
    free = [name for name in free if name not in label]
    split = next(iter(named["split"]), None) if "split" in named else _split(cells, free)
    group = next(iter(named["group"]), None) if "group" in named else _group(cells, free)
    free = [name for name in free if name not in (split, group)]
    if not label:
        label = _label_by_values(cells, [name for name in free if column_key(name) not in (*_IDS, *_OTHER_GROUPS)])
        free = [name for name in free if name not in label]
    if group and "group" not in named and column_key(group) not in _GROUPS:
        notes.append(f"The column {group} gives the groups, whose images stay together; columns.group=none ignores it.")
    if free:
        hint = " If one tells which images belong together, such as a patient's, name it in columns.group." * (
            not group
        )
        notes.append(f"The labels are from {_listed(label)}, and the columns {_listed(free)} are not read.{hint}")
    return Roles(path, label, split, group, notes)


def find_path_column(cells: pd.DataFrame, labelling: Labelling, is_image: Callable[[str], bool]) -> str:
    """The column of paths, or else of ids that name images."""
    if named := _named(cells, labelling)[0].get("path"):
        return named[0]
    tried = cells.iloc[:: max(1, len(cells) // _ROWS_TRIED)]
    paths = _with_keys(cells, _PATHS)
    found = [name for name in cells.columns if 2 * tried[name].str.contains(NAMES_IMAGE).sum() > len(tried)]
    if not found and len(paths) != 1:
        # Any small numbers would name files such as 1.jpg, but only ids differ from row to row.
        varied = [name for name in cells.columns if 2 * cells[name].nunique() > len(cells)]
        ids = paths or _with_keys(cells, _IDS) or varied
        found = [name for name in ids if any(map(is_image, tried[name]))] or (ids if len(ids) == 1 else [])
    found = [name for name in found if name in paths] or found or paths
    if len(found) != 1:
        raise _unclear(cells, "path", "names the images", found)
    if not _with_keys(found, (*_PATHS, *_IDS)) and is_image(found[0]):
        raise InputError("its first line names an image: add a header, such as id,label")
    return found[0]


def labels_of(cells: pd.DataFrame, columns: Sequence[str]) -> pd.Series[str]:
    """Each row's label, which is empty where it has none."""
    if len(columns) == 1:
        return cells[columns[0]]
    for name in columns:
        if len(unlike := cells[name][~_are_flags(cells[name])]):
            raise InputError(
                f"one-hot columns hold 0 and 1, but {name} has {unlike.iloc[0]!r} in line {unlike.index[0][1]}"
            )
    values = cells[list(columns)]
    flags = values.isin([value for value in pd.unique(values.to_numpy().ravel()) if _FLAGS[spelling_key(value)]])
    if len(tagged := flags[flags.sum(axis=1) > 1]):
        raise InputError(
            f"{len(tagged)} rows have a 1 in several columns, such as {' and '.join(tagged.columns[tagged.iloc[0]])}, "
            f"and {TAGS_REFUSED}: name one column in columns.label, or list those that exclude each other"
        )
    return flags.idxmax(axis=1).astype(str).where(flags.any(axis=1), "")


def _listed(names: Collection[str]) -> str:
    return ", ".join(name.strip() for name in list(names)[:20]) + ", ..." * (len(names) > 20)


def _unclear(cells: pd.DataFrame, role: str, meaning: str, candidates: Sequence[str] = ()) -> InputError:
    names = _listed(candidates or list(cells.columns))
    return InputError(f"it is unclear which of its columns {meaning}: set columns.{role} to one of {names}")


def _with_keys(names: pd.DataFrame | Sequence[str], keys: Collection[str]) -> list[str]:
    return [str(name) for name in names if column_key(str(name)) in keys]


def _named(cells: pd.DataFrame, labelling: Labelling) -> tuple[dict[str, list[str]], list[str]]:
    """The columns that the settings name, by role, and a note on each that a lenient reading does without."""
    named, notes = dict[str, list[str]](), []
    for role, wanted in labelling.named_columns.items():
        found = [[name] if name in cells else _with_keys(cells, [column_key(name)]) for name in wanted]
        if all(len(names) == 1 for names in found):
            named[role] = [names[0] for names in found]
        elif wanted == [NO_COLUMN] and role in ("split", "group"):
            named[role] = []
        elif labelling.strict:
            raise InputError(
                f"columns.{role} names {_listed(wanted)}, but its columns are {_listed(list(cells.columns))}"
            )
        else:
            notes.append(f"It lacks {_listed(wanted)}, so columns.{role} is not used for it.")
    return named, notes


def _determines(cells: pd.DataFrame, first: str, second: str) -> bool:
    """Whether each value of the first column comes with one value of the second."""
    keys = cells.loc[cells[first] != "", [first, second]].drop_duplicates().map(spelling_key).drop_duplicates()
    return keys[first].is_unique


def _label_by_name(cells: pd.DataFrame, free: list[str]) -> list[str]:
    """Of a class's number and its name, the name."""
    found = _with_keys(free, _LABELS) or _with_keys(free, _OTHER_LABELS)
    if not all(_determines(cells, one, other) for one in found for other in found if one != other):
        raise InputError(
            f"its columns {' and '.join(found)} mean the same, and differ: set columns.label to one of them"
        )
    return sorted(found, key=lambda name: (-(cells[name] != "").sum(), cells[name].str.isdigit().any()))[:1]


def _label_by_values(cells: pd.DataFrame, free: list[str]) -> list[str]:
    """The only column that is left, unless it holds captions, or else one-hot columns."""
    free = [name for name in free if (cells[name] != "").any()]
    # A stray cell in one is named later.
    flags = [name for name in free if _are_flags(cells[name]).mean() > _FEWEST_FLAGS]
    if len(free) == 1:
        texts = cells[free[0]][cells[free[0]].str.contains(r"[^\d.,eE+-]")]
        if len(texts) < _FEWEST_CAPTIONS or not texts.is_unique:
            return free
    elif free and flags == free:
        return free
    if not free:
        raise InputError(f"it has no column of labels, but only {_listed(list(cells.columns))}")
    one_hot = f", or to a list of one-hot columns, such as [{','.join(flags[:20])}]" * (len(flags) > 1)
    raise InputError(f"{_unclear(cells, 'label', 'holds the labels', free)}{one_hot}")


def _are_flags(column: pd.Series[str]) -> pd.Series[bool]:
    return column.isin([value for value in column.unique() if spelling_key(value) in _FLAGS])


def _split(cells: pd.DataFrame, free: list[str]) -> str | None:
    """A split is known by its values too, whatever its column is called."""
    values = {name: set(map(plain, cells[name].unique())) - {""} for name in free}
    found = _with_keys(free, ["split"]) or [
        name for name in free if values[name] and values[name] <= SPLIT_NAMES.keys()
    ]
    if len(found) > 1:
        raise _unclear(cells, "split", "gives the split", found)
    return found[0] if found else None


def _group(cells: pd.DataFrame, free: list[str]) -> str | None:
    """Of a patient and a lesion, the patient: the one that holds the others whole."""
    found = _with_keys(free, _GROUPS) or _with_keys(free, _OTHER_GROUPS)
    widest = [one for one in found if all(_determines(cells, other, one) for other in found if other != one)]
    if found and not widest:
        raise _unclear(cells, "group", "tells which images belong together", found)
    return widest[0] if widest else None
