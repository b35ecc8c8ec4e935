"""One's own images from a list, with splits and groups."""

import shutil

import numpy as np
import pytest
from PIL import Image

from otce.data.readers.labelled import read_images
from otce.errors import InputError
from otce.studies.ranking.sampling import scored_images
from support.images import split_target


@pytest.fixture
def root(tmp_path, write_domains):
    return write_domains(tmp_path, ("images",), classes=3, images=12)


def load_scored(path, most, seed, cache):
    return scored_images(read_images(path, "target", cache), most, seed)


def write_list(root, header, cells, name="list.csv"):
    rows = [f"class_{label}/{index}.png,c{label}{cells(label, index)}" for label in range(3) for index in range(12)]
    (root / name).write_text("\n".join([header, *rows]))
    return root / name


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("group", [lambda _, index: index // 2, lambda label, index: f"{label}-{index // 3}"])
def test_no_group_crosses_a_drawn_split(root, cache, seed, group):
    path = write_list(root, "path,label,group", lambda *place: f",{group(*place)}")
    target = split_target(path, cache, seed)
    parts = target.train, target.validation, target.test
    groups = [{sample.group for sample in part.samples} for part in parts]
    assert sum(map(len, groups)) == len(set().union(*groups))
    assert all(rows for part in parts for rows in part.class_rows.values())
    assert sum(len(part.samples) for part in parts) == 36 <= 2 * len(target.train.samples)


@pytest.mark.parametrize(("column", "separator"), [("Split", ","), ("subset", ","), ("split", " ")])
def test_a_given_split_is_kept_and_only_its_training_images_are_scored(root, cache, column, separator):
    path = write_list(root, f"Path,Label,{column}", lambda _, i: "," + ["Train", "training", "VAL", "test"][i % 4])
    path.write_text(path.read_text().replace(",", separator))
    target = split_target(path, cache, 0)
    parts = target.train, target.validation, target.test
    assert [{int(one.path.stem) % 4 for one in part.samples} for part in parts] == [{0, 1}, {2}, {3}]
    assert {one.path for one in load_scored(path, 99, 0, cache).samples} == {one.path for one in target.train.samples}


def test_a_list_a_folder_other_names_and_another_format_give_the_same_rows(root, cache):
    expected = load_scored(root / "images", 99, 0, cache).key
    path = write_list(root, "\ufeffMy images\r\n\r\nfile,class", lambda *_: "\r")
    path.write_text(path.read_text().replace("0.png,c1", "0.png,C1").replace(",", ";").replace("/", "\\"))
    assert load_scored(path, 99, 0, cache).key == expected
    (root / "images/class_0").rename(root / "images/zebra")
    Image.open(root / "images/zebra/3.png").save(root / "images/zebra/other.BMP")
    (root / "images/zebra/3.png").unlink()
    shutil.copy(root / "images/class_1/0.png", root / "images/class_1/copy.png")
    assert load_scored(root / "images", 99, 0, cache).key == expected


def test_an_image_under_two_labels_is_left_out(root, cache):
    shutil.copy(root / "images/class_1/0.png", root / "images/class_2/torn.png")
    scored = load_scored(root / "images", 99, 0, cache)
    assert (len(scored.samples), scored.notes[0][:17]) == (35, "Left out 2 images")


def test_a_cap_is_seeded_and_keeps_every_class(root, cache):
    first, again, other = (load_scored(root / "images", 12, seed, cache) for seed in (0, 0, 1))
    assert first.key == again.key != other.key
    assert np.bincount(first.labels).tolist() == [4, 4, 4]
    assert "a sample of 12 of the 36" in first.notes[0]


def test_all_faults_are_named_at_once(root, cache):
    path = write_list(root, "path,label", lambda *_: "")
    path.write_text(path.read_text() + "\nclass_0/gone.png,c0\n./class_0/1.png,c2\n")
    (root / "images/class_2/5.png").write_bytes((root / "images/class_2/5.png").read_bytes()[:200])
    with pytest.raises(InputError, match=r"(?s)1.png is listed under both c0 and c2.*5.png.*gone.png"):
        read_images(path, "target", cache)


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("path,label,split", lambda _, index: ",train" if index else ",", "the split is ''"),
        ("path,label,split", lambda *_: ",fold1", "must be train, val or test"),
        ("path,label,split", lambda *_: ",test", "training images of at least two classes"),
        ("path,label,split,group", lambda _, i: f",{'train' if i < 9 else 'test'},p{i // 2}", "p4: test and train"),
        ("", lambda _, index: " train" if index else " test", "each label ends in a split"),
        ("path,label,class", lambda *_: ",x", "label and class mean the same"),
        ("path,label", lambda *_: ",second label", "its one label"),
    ],
)
def test_an_unclear_list_is_refused(root, cache, header, cells, message):
    with pytest.raises(InputError, match=message):
        read_images(write_list(root, header, cells), "target", cache)


def test_a_column_that_may_be_a_group_is_pointed_out(root, cache):
    path = write_list(root, "path,label,patient", lambda _, index: f",{index}")
    assert "patient" in read_images(path, "target", cache).notes[0]
    path = write_list(root, "path,label,farm", lambda _, index: f",{index}")
    assert "farm are not read. If one tells which images belong together" in read_images(path, "target", cache).notes[0]
