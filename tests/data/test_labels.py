"""Classes, marks for no label, numbers and tags: in tables, in features files and in torch Datasets."""

import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_dir
from torch.utils.data import TensorDataset

import otce
from otce.cli.overrides import prepare
from otce.cli.settings import SCHEMAS, typed
from otce.data.readers.labels import read_labels
from otce.errors import InputError
from otce.schema.labelling import Labelling
from otce.schema.shipped import CONF
from otce.studies.ranking.feature_files import read_features
from support.photos import PIXELS, by_photo, expected, read


def classes_of(labels, **settings):
    """Of labels that come four times each."""
    classes = read_labels(labels * 4, Labelling(**settings), from_table=True).of_label
    return [classes[label] for label in labels]


@pytest.mark.parametrize(
    "labels",
    [
        ["0.5", "1.5"],
        ["0,5", "1,5", "2"],
        ["0.0", "0.333", "0.667", "1.0"],
        ["-1", "+1"],
        ["-2", "-1", "0", "1", "2"],
        ["NA", "EU", "APAC"],
        ["None", "scratch", "dent"],
        ["freight_train", "train", "test"],
        list(map(str, range(0, 3000, 7))),
        ["bear", "polar bear", "hot dog", "dog", "baseball", "bat", "baseball bat"],
        ["tench, Tinca tinca", "crane", "crane, bird"],
        [f"{colour} {thing}" for colour in ("red", "blue", "grey") for thing in ("car", "bus", "van")],
        list("abcdefABCDEF"),
    ],
)
def test_ordinary_labels_are_classes(labels):
    assert classes_of(labels) == labels


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["1.0", "01", "1", "+1", "1.000e+00", "2"], ["1"] * 5 + ["2"]),
        (["0.5", "0.50", "1.5"], ["0.5", "0.5", "1.5"]),
        (["Sea lion", "sea\u00a0 LION", "y", "Y"], ["Sea lion", "Sea lion", "y", "y"]),
        (["0", "1", "NA", "#N/A", "nan", ""], ["0", "1", None, None, None, None]),
        (["cat", "dog", "", "Unlabeled"], ["cat", "dog", None, None]),
    ],
)
def test_spellings_are_joined_and_certain_marks_left_out(labels, classes):
    assert classes_of(labels) == classes


@pytest.mark.parametrize(
    "labels", [["-1", "0", "1"], ["-100", "0", "1"], ["-1.0", "1", "2"], ["-1", "cat", "dog"], ["NA", "cat", "dog"]]
)
def test_a_doubtful_mark_is_refused_until_no_label_settles_it(labels):
    with pytest.raises(InputError, match=f"no_label={labels[0]}"):
        classes_of(labels)
    assert classes_of(labels, no_label=labels[0]) == [None, *labels[1:]]
    assert classes_of(labels, no_label=[]) == labels
    assert "Left out 1 images" in read_labels(labels, Labelling(no_label=labels[0]), True).notes[0]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([f"{value / 7:.2f}" for value in range(21)], "regression target"),
        ([f"{value},25" for value in range(21)] + ["too low"], "regression target"),
        (["crab", "crab|wide", "lotus"], "several tags"),
        (["a;b", "b;c"], "several tags"),
        (["cat", "dog", "cat,dog"], "several tags"),
        (["crab", "lotus", "llama", "crab wide", "lotus wide"], "several tags"),
        (["['a']", "['a', 'b']"], "several tags"),
    ],
)
def test_numbers_and_tags_are_refused_until_target_type_settles_them(labels, message):
    with pytest.raises(InputError, match=f"{message}.*target_type=classes"):
        classes_of(labels)
    assert classes_of(labels, target_type="classes") == labels


def test_a_datasets_labels_follow_the_same_rules(cache):
    def dataset(labels):
        return TensorDataset(torch.tensor(PIXELS), torch.tensor(labels))

    marked, grades = dataset([-1, 0, 1] * 4), dataset([0.5, 1.0] * 6)
    with pytest.raises(InputError, match="no_label=-1"):
        read(marked, cache)
    assert by_photo(read(marked, cache, no_label=-1)) == {i: str(i % 3 - 1) for i in range(12) if i % 3}
    assert by_photo(read(grades, cache)) == expected(lambda i: ("0.5", "1")[i % 2])


@pytest.mark.parametrize("key", ["group", "patient_ids"])
def test_a_features_file_is_grouped_and_its_unread_keys_named(key, tmp_path):
    rng, patients = np.random.default_rng(0), np.arange(30).repeat(4)
    rows = rng.normal(size=(30, 32))[patients] + 0.1 * rng.normal(size=(120, 32))
    np.savez(tmp_path / "a.npz", features=rows, labels=patients % 3, paths=patients.astype(object), **{key: patients})
    arrays, notes = read_features("features", tmp_path / "a.npz", Labelling())
    assert (arrays["groups"].tolist(), notes) == (patients.tolist(), ["Its keys paths are not read."])


def test_a_features_files_labels_follow_the_same_rules(tmp_path):
    given = {"features": np.arange(12.0)[:, None], "labels": np.array([-1, 0, 1] * 4)}
    with pytest.raises(InputError, match="no_label=-1"):
        otce.rank(None, given, cache_dir=tmp_path)
    arrays = read_features("features", given, Labelling(no_label=-1)).arrays
    assert arrays["features"][:, 0].tolist() == [i for i in range(12) if i % 3]
    with pytest.raises(InputError, match="regression target"):
        read_features("features", given | {"labels": np.arange(12) / 7}, Labelling())
    np.save(tmp_path / "a.npy", given["features"])
    with pytest.raises(InputError, match="one array and no labels"):
        otce.rank(None, [tmp_path / "a.npy"], cache_dir=tmp_path)


@pytest.mark.parametrize(
    ("command", "job"),
    [
        ("evaluate", ["target=a", "sources=[b]"]),
        ("finetune", ["experiment=own_images", "source=a", "target=b"]),
        ("train", ["experiment=source", "data.root=a"]),
    ],
)
def test_every_command_takes_the_settings(command, job):
    def labelling(*settings):
        with initialize_config_dir(str(CONF), version_base="1.3"):
            composed = compose(command, prepare([*job, *settings], SCHEMAS[command], CONF, command))
        return typed(composed, SCHEMAS[command]).labelling

    found = labelling("no_label=[-1,#N/A]", "columns.label=Catégorie (1)", "columns.group=none")
    assert (found.marks, found.named_columns) == (["-1", "#N/A"], {"label": ["Catégorie (1)"], "group": ["none"]})
    with pytest.raises(InputError, match="target_type"):
        labelling("no_label=[]", "target_type=ranks")
