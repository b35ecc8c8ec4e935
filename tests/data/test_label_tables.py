"""A table's columns, and the files that its rows name."""

import pandas as pd
import pytest

from otce.errors import InputError
from support.photos import NAMES, by_photo, expected, name, part, read, write_photos, write_table


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("tables"), lambda i: f"images/{i:03}.png")


def one_hot(index, values=("0", "1")):
    return ",".join(values[one == name(index)] for one in NAMES)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id,label", lambda i: f"{i:03},{name(i)}"),
        ("id,label", lambda i: f"{i},{name(i)}"),
        ("id breed", lambda i: f"{i:03} {name(i)}"),
        (",image_id,class_id,class_name", lambda i: f"{11 - i},{i:03},{i // 4},{name(i)}"),
        ("Export, May\nBild;Tierart", lambda i: f"images\\{i:03}.PNG;{name(i)}"),
        ("Foto;Tierart", lambda i: f"{i:03};{name(i)}"),
        ("sep=;\nid;path;target", lambda i: f"{11 - i};{i:03}.png;{name(i)}"),
        ("image,mask,label", lambda i: f"{i:03}.png,{i:03}_mask.png,{name(i)}"),
        (f"path,{','.join(NAMES)}", lambda i: f"{i:03}.png,{one_hot(i)}"),
        (f"image,{','.join(NAMES)}", lambda i: f"{i:03},{one_hot(i, ('0.0', '1.0'))}"),
        (f"path,{','.join(NAMES)}", lambda i: f"{i:03}.png,{one_hot(i, ('FALSE', 'TRUE'))}"),
        ("path label notes", lambda i: f'{i:03}.png  {name(i)} "out of focus"'),
        ("path,label,notes", lambda i: f'{i:03}.png,{name(i)},"blurry,\nand ""dark"""'),
        ("path,label,notes", lambda i: f'{i:03}.png,{name(i)},5" wide'),
    ],
)
def test_tables_give_the_same_labels(header, row, root, cache):
    assert by_photo(read(write_table(root / "table.csv", header, row), cache)) == expected()


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("image_name,patient_id,target", lambda i: f"{i:03},p{i // 2},{name(i)}"),
        ("path label patient", lambda i: f"{i:03}.png {name(i)} p{i // 2}"),
        ("path,label,lesion_id,patient_id", lambda i: f"{i:03}.png,{name(i)},{i},{i // 2}"),
        ("path,label,group", lambda i: f"{i:03}.png,{name(i)}," + ("%d.0", "0%d")[i % 2] % (i // 2)),
        ("path,label,group", lambda i: f"{i:03}.png,{name(i)}," + ("Zoé%d", "zoe\u0301%d")[i % 2] % (i // 2)),
        ("path,label,group", lambda i: f"{i:03}.png,{name(i)},{('NA', 'EU', 'AS', 'AF', 'SA', 'None')[i // 2]}"),
    ],
)
def test_groups_are_found_in_any_spelling(header, row, root, cache):
    images = read(write_table(root / "table.txt", header, row), cache)
    groups = by_photo(images, "group")
    assert (by_photo(images), groups) == (expected(), expected(lambda i: groups[i - i % 2]))
    assert len(set(groups.values()) - {None}) == 6


@pytest.mark.parametrize(
    ("header", "row", "message", "columns"),
    [
        ("path,sex,dx", lambda i: f"{i:03}.png,f,{name(i)}", "columns.label to one of sex, dx", {"label": "DX"}),
        ("path,class,label", lambda i: f"{i:03}.png,{i % 2},{name(i)}", "columns.label", {"label": "label"}),
        ("a,b,label", lambda i: f"{i:03}.png,0{i % 2}.png,{name(i)}", "columns.path to one of a, b", {"path": "a"}),
        (
            "path,label,patient,video",
            lambda i: f"{i:03}.png,{name(i)},{i // 2},{i // 3}",
            "columns.group to one of patient, video",
            {"group": "video"},
        ),
        (
            "path,label,one,two",
            lambda i: f"{i:03}.png,{name(i)},{part(i)},{part(i + 1)}",
            "columns.split to one of one, two",
            {"split": "one"},
        ),
        (
            "path,label,split,patient",
            lambda i: f"{i:03}.png,{name(i)},{part(i)},{i // 2}",
            "cross the given split.*columns.split=none",
            {"split": "none"},
        ),
        (
            f"path,{','.join(NAMES)},wide",
            lambda i: f"{i:03}.png,{one_hot(i)},{i % 2}",
            "several tags an image.*columns.label",
            {"label": list(NAMES)},
        ),
    ],
)
def test_ambiguous_columns_name_the_setting_that_settles_them(header, row, message, columns, root, cache):
    path = write_table(root / "table.csv", header, row)
    with pytest.raises(InputError, match=message):
        read(path, cache)
    assert by_photo(read(path, cache, **columns)) == expected()


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("path,label,notes", lambda i: f"{i:03}.png,{name(i)}," + '"' * (i == 8) + "ok", "line 10 opens a quote"),
        ("path,label,notes", lambda i: f"{i:03}.png,{name(i)}," + '"' * (i == 11) + "ok", "line 13 opens a quote"),
        ("path,label,notes", lambda i: f"{i:03}.png,{name(i)}," + '"' * (i in (3, 7)) + "ok", "line 5 opens a quote"),
        ("id,label,notes", lambda i: f"{i:03},{name(i)}," + '"' * (i in (3, 4)) + "ok", "line 5 opens a quote"),
        ("path,label,notes", lambda i: f'{i:03}.png,{name(i)},"a\nb"' + ",c" * (i == 2), "line 6 needs"),
        ("path,label", lambda i: f"{i:03}.png{',;'[i == 3]}{name(i)}", "line 5 needs"),
        ("", lambda i: f"{i:03}.png {name(i)} p{i // 2}", "one label or several columns"),
        ("path,a,b,c", lambda i: f"{i:03}.png,{one_hot(i, ('0', '1' if i else 'x'))}", "a has 'x' in line 2"),
        ("path,a,b,c,note", lambda i: f"{i:03}.png,{one_hot(i)},ok", r"one-hot columns, such as \[a,b,c\]"),
        ("", lambda i: f"{i:03},{name(i)}", "add a header"),
        ("id,label", lambda i: f"scan{i},{name(i)}", "none of its 12 names, such as scan0, is an image"),
        ("file_name,text", lambda i: f"{i:03}.png,photo number {i}", "unclear which of its columns holds the labels"),
        ("path,label", lambda i: f"{i // 2:03}.png,{NAMES[i % 2]}", "both crab and lotus, and several tags"),
    ],
)
def test_a_faulty_table_names_the_cause(header, row, message, root, cache):
    with pytest.raises(InputError, match=message):
        read(write_table(root / "table.csv", header, row), cache)


def test_a_misspelt_column_is_an_error(root, cache):
    path = write_table(root / "table.csv", "path,label,farm", lambda i: f"{i:03}.png,{name(i)},{i}")
    with pytest.raises(InputError, match=r"columns\.group names fram, but its columns are path, label, farm"):
        read(path, cache, group="fram")


def test_a_workbook_is_read(root, cache):
    table = pd.DataFrame({"Image ID": range(12), "Class": map(name, range(12))})
    with pd.ExcelWriter(root / "table.xlsx") as book:
        pd.DataFrame({"Read me": ["Labels of May"]}).to_excel(book, sheet_name="About", index=False)
        table.to_excel(book, sheet_name="Labels", startrow=2, startcol=1, index=False)
    assert by_photo(read(root / "table.xlsx", cache)) == expected()
    with pd.ExcelWriter(root / "table.xlsx", mode="a") as book:
        table.to_excel(book, sheet_name="Old", index=False)
    with pytest.raises(InputError, match="sheets Labels, Old"):
        read(root / "table.xlsx", cache)


@pytest.mark.parametrize(
    ("suffix", "message"),
    [("xlsx", "Excel workbook"), ("xls", "save it as .xlsx"), ("npy", "holds arrays"), ("zip", "unpack it")],
)
def test_another_kind_of_file_is_named(suffix, message, root, cache):
    (path := root / f"other.{suffix}").write_bytes(b"\x93\xff")
    with pytest.raises(InputError, match=message):
        read(path, cache)


def test_an_id_that_names_two_files_is_refused_unless_one_is_a_mask(tmp_path, cache):
    root = write_photos(tmp_path / "data", lambda i: f"left/{i}.png")
    write_photos(root, lambda i: f"masks/{i}.png", change=lambda pixels: pixels // 128)
    path = write_table(root / "labels.csv", "id,label", lambda i: f"{i},{name(i)}")
    with pytest.raises(InputError, match=r"line 2: 0 may be .*left/0\.png or .*masks/0\.png"):
        read(path, cache)
    (root / "left").rename(root / "images")
    assert by_photo(read(path, cache)) == expected()
