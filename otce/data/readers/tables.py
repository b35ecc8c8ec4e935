"""Reads a CSV, an Excel workbook, JSON lines or a plain list into cells of text."""

import re
from collections.abc import Collection
from io import StringIO
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from otce.data.readers.images import IMAGE_SUFFIXES
from otce.data.readers.names import SPLIT_NAMES, plain
from otce.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".jsonl")
_OTHER_KINDS = frozendict(
    {
        **dict.fromkeys(
            (".xls", ".xlsb", ".ods", ".numbers"), "is a kind of workbook that is not read: save it as .xlsx"
        ),
        **dict.fromkeys(
            (".parquet", ".arrow", ".feather", ".json", ".xml"),
            "is a kind of table that is not read: save its paths and labels as CSV, or give it as a torch Dataset",
        ),
        **dict.fromkeys(
            (".npy", ".npz", ".h5", ".hdf5", ".mat", ".pkl"),
            "holds arrays: give images as a torch Dataset, and features in sources, as an .npz of features and labels",
        ),
        **dict.fromkeys((".zip", ".tar", ".gz", ".tgz", ".xz", ".7z", ".rar"), "is an archive: unpack it"),
        **dict.fromkeys(sorted(IMAGE_SUFFIXES), "is one image: give a folder of <class>/<image>, or a table"),
    }
)
_SEPARATORS = "\t;,|"
_IMAGE = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
NAMES_IMAGE = rf"(?i)(?:{_IMAGE})\b"
# In a plain list a path may hold spaces and separators, so it is known by its ending.
_PAIR = (
    rf'(?i)^"?(?P<path>.*?(?:{_IMAGE}))"?(?P<gap>[ {_SEPARATORS}]+)'
    rf'(?:"(?P<quoted>[^"]+)"|(?P<label>[^"{_SEPARATORS}]+))[ {_SEPARATORS}]*$'
)
_MOST_TITLE_LINES = 30


class Table(NamedTuple):
    """Trimmed cells by their line's number and their column's name, and the lines that do not fit the columns."""

    cells: pd.DataFrame
    misfits: list[int]


def column_key(name: str) -> str:
    """The same for `File name`, `file_name` and `filename`."""
    return re.sub(r"[\s_\"#.-]", "", plain(name))


def read_table(path: Path, known: Collection[str]) -> Table:
    """The header is the line with most of the `known` column keys, and anything above it is a title.

    A plain list has none, and gets the columns path and label.
    """
    if kind := _OTHER_KINDS.get(path.suffix.lower()):
        raise InputError(f"it {kind}")
    try:
        if path.suffix.lower() == ".jsonl":
            return _json_lines(path)
        return _parsed(_sheet(path) if path.suffix.lower() in (".xlsx", ".xlsm") else _text(path), known)
    except pd.errors.ParserError as error:
        raise InputError(f"it cannot be read as a table: {error}") from None


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text: save it as CSV in UTF-8") from None


def _sheet(path: Path) -> str:
    """The one sheet that lists images, as a CSV with the same line numbers."""
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    except Exception as error:  # The readers of ZIP and XML raise many kinds.
        raise InputError(f"it cannot be read as an Excel workbook: {error}") from None
    texts = {
        str(name): cells.replace(r"\s+", " ", regex=True).to_csv(
            sep="\t", header=False, index=False, lineterminator="\n"
        )
        for name, cells in sheets.items()
        if cells.shape[1] > 1
    }
    texts = {name: text for name, text in texts.items() if re.search(NAMES_IMAGE, text)} or texts
    if len(texts) > 1:
        raise InputError(f"its sheets {', '.join(texts)} may each list images: join them, or save one as CSV")
    return next(iter(texts.values()), "")


def _json_lines(path: Path) -> Table:
    text = _text(path)
    try:
        values = pd.read_json(StringIO(text), lines=True, dtype=False, precise_float=True)
    except (ValueError, TypeError) as error:
        raise InputError(f"it cannot be read as one JSON object on each line: {error}") from None
    cells = values.astype(object).fillna("").map(lambda value: str(value).strip()).rename(columns=str)
    return Table(cells.set_axis([number for number, line in enumerate(text.split("\n"), 1) if line.strip()]), [])


def _parsed(text: str, known: Collection[str]) -> Table:
    lines = text.split("\n")
    first = next((number for number, line in enumerate(lines) if re.search(NAMES_IMAGE, line)), None)
    if header := _header(lines, first, known):
        return _under_header(lines, *header)
    if first is None:
        raise InputError(
            "it cannot be read, as it lists no image: give each line a path and a label, or a header of path and label"
        )
    return _plain_list(lines, first)


def _header(lines: list[str], first_image: int | None, known: Collection[str]) -> tuple[int, str] | None:
    """Its place among the lines, and its separator. In a table of ids, no line names an image."""
    ranked = {}
    for number, line in enumerate(lines[:first_image][:_MOST_TITLE_LINES]):
        below = next((other for other in lines[number + 1 : number + _MOST_TITLE_LINES] if other.strip()), "")
        row = below if first_image is None else lines[first_image]
        for separator in f"{_SEPARATORS} ":
            is_known = [name in known for cell in line.split(separator) if (name := column_key(cell))]
            if separator == " ":
                fits = _heads_words(is_known, row.split())
            else:
                fits = len(is_known) > 1 and (sum(is_known) > 1 or separator in row)
            if fits:
                nearness = -number if first_image is None else number
                ranked[number, separator] = sum(is_known), separator != " ", len(is_known), nearness
    return max(ranked, key=ranked.__getitem__, default=None)


def _heads_words(is_known: list[bool], row: list[str]) -> bool:
    """Whether words are the header of a row of words, and no title: a known name stands over its image or id."""
    place = next((place for place, word in enumerate(row) if re.search(NAMES_IMAGE, word)), None)
    if len(is_known) == 1:
        return is_known[0] and len(row) == 1 and set(row[0]).isdisjoint(_SEPARATORS)
    # Under just two names it is a plain list, whose paths and labels may hold spaces.
    if not (1 if place is None else 2) < len(is_known) <= len(row):
        return False
    return sum(is_known) > 1 or (len(is_known) == len(row) and is_known[place or 0])


def _under_header(lines: list[str], start: int, separator: str) -> Table:
    rows = _rows(lines, start, separator)
    header = rows.iloc[0]
    # Lists that were joined repeat their header.
    rows = rows[(rows != "").any(axis=1) & (rows != header).any(axis=1)]
    # A column without a name holds row numbers, unless it lies beyond the header.
    names = header[header != ""]
    spills = (rows.loc[:, rows.columns > names.index[-1]] != "").any(axis=1)
    # Trailing spaces tell columns of one name apart.
    distinct = [name + " " * repeats for name, repeats in zip(names, names.groupby(names).cumcount(), strict=True)]
    cells = rows.loc[~spills, names.index].set_axis(distinct, axis=1)
    return Table(cells, rows.index[spills].tolist())


def _rows(lines: list[str], start: int, separator: str) -> pd.DataFrame:
    """From the header on, by their lines' numbers. A stray quote would silently take in the rows below it."""
    text, is_open = "\n".join(lines[start:]), False
    width = 1 + max(len(line.split()) if separator == " " else line.count(separator) for line in lines[start:])
    # A quote may join two lines into one row.
    width *= 2 if '"' in text else 1

    def read(text: str) -> pd.DataFrame:
        return pd.read_csv(
            StringIO(text),
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            index_col=False,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )

    try:
        rows = read(text)
    except pd.errors.ParserError:
        rows, is_open = read(f'{text}"'), True
    rows = rows.loc[:, (rows != "").any()]
    further = rows.sum(axis=1).str.partition("\n")[2] if '"' in text else pd.Series("", rows.index)
    breaks = further.str.count("\n") + (further != "")
    rows.index = further.index = start + 1 + rows.index + breaks.cumsum() - breaks
    if re.search(NAMES_IMAGE, text):
        hides_rows = further.str.contains(NAMES_IMAGE)
    else:
        hides_rows = further.str.count(re.escape(separator)) >= max(1, (rows.iloc[0] != "").sum() - 1)
    if suspects := [*rows.index[hides_rows], *rows.index[-1:].tolist() * is_open]:
        raise InputError(f'line {suspects[0]} opens a quote (") that it does not close: remove it, or close it')
    return rows.apply(lambda column: column.str.strip())


def _plain_list(lines: list[str], start: int) -> Table:
    texts = pd.Series(lines[start:], range(start + 1, len(lines) + 1)).str.strip()
    pairs = texts[texts.str.strip(f' "{_SEPARATORS}') != ""].str.extract(_PAIR)
    fits = pairs["path"].notna()
    _require_one_field(set(pairs["label"].dropna()), bool(pairs["gap"].dropna().str.isspace().all()))
    cells = pd.DataFrame({"path": pairs["path"], "label": pairs["label"].fillna(pairs["quoted"]).str.strip()})
    return Table(cells[fits], pairs.index[~fits].tolist())


def _require_one_field(labels: set[str], between_spaces: bool) -> None:
    """Between spaces, `polar bear` is one label, but `crab train` and `crab p7` are a label and a further column."""
    fields = [label.split() for label in sorted(labels)]
    if len(fields) < 2 or min(map(len, fields)) < 2:
        return
    firsts, lasts = ({plain(one[place]) for one in fields} for place in (0, -1))
    if lasts <= SPLIT_NAMES.keys() and len(lasts) > 1:
        raise InputError("each label ends in a split: add a header of path, label and split")
    is_numbered = any(all(re.search(r"\d", word) for word in column) for column in (firsts, lasts))
    if between_spaces and is_numbered and len(firsts) > 1:
        raise InputError(
            f"{' '.join(fields[0])!r} may be one label or several columns: add a header, such as 'path label group', "
            "or put commas between the columns"
        )
