"""Folders as Kaggle, Roboflow and Hugging Face leave them."""

import json
import unicodedata

import pytest

from otce.data.domains import load_domains
from otce.errors import InputError
from otce.schema.labelling import Labelling
from otce.schema.study import DataConfig
from support.photos import NAMES, by_photo, expected, name, part, read, write_photos, write_table

TRAINING = [index for index in range(12) if index % 4]


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize(
    "layout",
    [
        "seg_{part}/{name}",
        "seg_{part}/seg_{part}/{name}",
        "{Part}ing Data/{name}",
        "{Part}Set/{name}",
        "{part}set/{name}",
        "{part}2017/{name}",
        "archive/flowers/{part}/{name}",
        "{part}/images/{name}",
    ],
)
def test_a_split_is_known_by_the_class_folders_beneath_it(layout, root, cache):
    write_photos(root, lambda i: layout.format(part=part(i), Part=part(i).title(), name=name(i)) + f"/{i}.png")
    images = read(root, cache)
    assert (by_photo(images), by_photo(images, "split")) == (expected(), expected(part))


@pytest.mark.parametrize("layout", ["{name}", "{name}/day"])
@pytest.mark.parametrize(
    "names",
    [
        ("freight_train", "bus", "car"),
        ("freight_train", "passenger_train", "toy_train"),
        ("freight_train", "crash_test", "car"),
        ("a", "A", "b"),
        ("0.5", "1.1", "1.10"),
        ("set1", "set2", "set3"),
        ("mask", "no_mask", "mask|hat"),
    ],
)
def test_ordinary_class_folders_stay_classes(names, layout, root, cache):
    write_photos(root, lambda i: layout.format(name=names[i // 4]) + f"/{i}.png")
    images = read(root, cache)
    assert (by_photo(images), set(by_photo(images, "split").values())) == (expected(lambda i: names[i // 4]), {"train"})


@pytest.mark.parametrize("folders", [("train", "test"), ("seg_train", "seg_test"), ("images", "masks")])
def test_splits_without_class_folders_are_no_classes_unless_asked(folders, root, cache):
    write_photos(root, lambda i: f"{folders[i % 2]}/{name(i)}.{i}.png")
    with pytest.raises(InputError, match=r"no class folders beneath.*target_type=classes"):
        read(root, cache)
    assert by_photo(read(root, cache, "classes")) == expected(lambda i: folders[i % 2])


@pytest.mark.parametrize("place", ["test", "test1", "test/unknown", "test/test", "val/images", "pred/pred"])
def test_unlabelled_images_beside_a_training_folder_are_counted(place, root, cache):
    write_photos(root, lambda i: f"train/{name(i)}/{i}.png" if i % 4 else f"{place}/{i}.png")
    images = read(root, cache)
    assert (by_photo(images), images.notes[0][:17]) == (expected(indices=TRAINING), "Left out 3 images")


@pytest.mark.parametrize(
    "spelt",
    [
        lambda i: name(i).title() if i % 2 else name(i),
        lambda i: unicodedata.normalize("NFD" if i % 2 else "NFC", f"{name(i)}é"),
        lambda i: ("%d", "%d.0", "0%d")[i % 3] % (i // 4),
    ],
)
def test_spellings_of_a_folder_are_one_class(spelt, root, cache):
    images = read(write_photos(root, lambda i: f"{spelt(i)}/{i}.png"), cache)
    labels = by_photo(images)
    assert len(images.classes) == 3
    assert labels == expected(lambda i: labels[i - i % 4])


def test_a_folder_that_may_mark_no_label_is_no_silent_class(root, cache):
    write_photos(root, lambda i: f"{i // 4 if i % 4 else -1}/{i}.png")
    with pytest.raises(InputError, match="no_label=-1"):
        read(root, cache)
    assert sorted(by_photo(read(root, cache, no_label=-1))) == TRAINING


def hugging_face(root):
    write_photos(root, lambda i: f"data/{part(i)}/{i}.png")
    for split in ("train", "test"):
        rows = [json.dumps({"file_name": f"{i}.png", "label": name(i)}) for i in range(12) if part(i) == split]
        (root / f"data/{split}/metadata.jsonl").write_text("\n".join(rows))


def roboflow(root):
    write_photos(root, lambda i: f"{part(i)}/{i}_jpg.rf.0a.png")
    (root / "README.roboflow.txt").write_text("The set holds 12 images, such as a.jpg")
    for split, names in (("train", NAMES), ("test", NAMES[::-1])):
        rows = [i for i in range(12) if part(i) == split]
        flags = {i: ", ".join(str(int(one == name(i))) for one in names) for i in rows}
        text = "".join(f"{i}_jpg.rf.0a.png, {flags[i]}\n" for i in rows)
        (root / split / "_classes.csv").write_text(f"filename, {', '.join(names)}\n{text}")


def kaggle(root):
    """The ids of the two splits overlap."""
    ids = {i: [j for j in range(12) if part(j) == part(i)].index(i) for i in range(12)}
    write_photos(root, lambda i: f"{part(i)}_images/{ids[i]}.png")
    write_table(root / "train.csv", "id,label", lambda i: f"{ids[i]},{name(i)}", TRAINING)
    write_table(root / "test.csv", "Id,Label", lambda i: f"{ids[i]},{name(i)}", range(0, 12, 4))
    write_table(root / "sample_submission.csv", "id,label", lambda i: f"{ids[i]},crab", range(0, 12, 4))


@pytest.mark.parametrize("write", [hugging_face, roboflow, kaggle])
def test_a_table_for_each_split_labels_a_folder(write, root, cache):
    write(root)
    images = read(root, cache)
    assert (by_photo(images), by_photo(images, "split")) == (expected(), expected(part))


def test_a_test_table_without_labels_is_counted_and_a_test_image_never_stands_in(root, cache):
    kaggle(root)
    write_table(root / "test.csv", "id", str, range(3))
    for target in (root, root / "train.csv"):
        assert by_photo(read(target, cache)) == expected(indices=TRAINING)
    assert "Left out 3 images that have no label" in " ".join(read(root, cache).notes)
    (root / "train_images/0.png").unlink()
    with pytest.raises(InputError, match="line 2: no image is named 0"):
        read(root / "train.csv", cache)


def test_a_damaged_table_of_one_split_does_not_vanish(root, cache):
    kaggle(root)
    (root / "test.csv").write_bytes(b"id,label\n0,caf\xe9")
    with pytest.raises(InputError, match=r"test\.csv: it is not UTF-8"):
        read(root, cache)


def test_a_table_beside_class_folders(root, cache):
    write_photos(root, lambda i: f"{name(i)}/{i}.png")
    table = write_table(root / "info.csv", "file,label,group", lambda i: f"{name(i)}/{i}.png,{name(i)},{i // 2}")
    assert "info.csv is not read" in read(root, cache).notes[0]
    assert len(set(by_photo(read(root, cache, group="group"), "group").values())) == 6
    write_table(table, "file,label", lambda i: f"{i}.png,{'ab'[i % 2]}")
    with pytest.raises(InputError, match=r"info\.csv gives several labels to the images of the folder"):
        read(root, cache)
    table.rename(root / "metadata.csv")
    assert by_photo(read(root, cache)) == expected(lambda i: "ab"[i % 2])


def test_several_tables_are_listed(root, cache):
    write_photos(root, lambda i: f"{i}.png")
    for table in ("old.csv", "new.csv"):
        write_table(root / table, "file,label", lambda i: f"{i}.png,{name(i)}")
    with pytest.raises(InputError, match=r"several tables of its images, new\.csv, old\.csv"):
        read(root, cache)


def test_a_studys_domains_are_read_alike(root, cache):
    roboflow(root / "art")
    write_photos(root / "photo", lambda i: f"{i}.png", change=lambda pixels: 255 - pixels)
    write_table(root / "photo/metadata.csv", "file_name,label", lambda i: f"{i}.png,{name(i) if i else -1}")
    art, photo = load_domains(DataConfig(rendered=False, root=str(root)), 0, cache, None, Labelling(no_label=-1))
    assert art.classes == photo.classes == sorted(NAMES)
    assert (len(art.test), len(photo.train) + len(photo.test)) == (3, 11)


@pytest.mark.parametrize("link", ["zebra", "crab/more"])
def test_a_dead_link_is_named(link, root, cache):
    write_photos(root, lambda i: f"{name(i)}/{i}.png")
    (root / "README.md").symlink_to("gone.md")
    (root / link).symlink_to("/mnt/gone")
    with pytest.raises(InputError, match=f"{link} is a link to /mnt/gone, which is missing"):
        read(root, cache)


def test_a_folder_of_an_unread_kind_is_named(root, cache):
    write_photos(root, lambda i: f"{name(i)}/{i}.png")
    (root / "scans").mkdir()
    (root / "scans/1.dcm").touch()
    assert "1 .dcm files in scans" in read(root, cache).notes[0]
    with pytest.raises(InputError, match=r"columns\.group would change nothing"):
        read(root, cache, group="patient")
