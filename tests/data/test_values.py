"""Regression targets: from tables, folders and torch Datasets, and through the split."""

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

from otce.data.readers.labelled import read_images
from otce.data.readers.labels import read_labels
from otce.data.readers.values import strata
from otce.data.splits import split_images
from otce.errors import InputError
from otce.schema.labelling import Labelling
from otce.studies.ranking.feature_files import read_features
from support.photos import PIXELS, by_photo, expected, part, write_photos, write_table

TOLD, GUESSED = Labelling("regression").or_regression, Labelling().or_regression


def values_of(labels, labelling=TOLD):
    meanings = read_labels(labels, labelling, from_table=True).of_label
    return [meanings[label] for label in labels]


@pytest.fixture
def table(tmp_path):
    write_photos(tmp_path, lambda i: f"{i}.png")
    return lambda cell, header="path;weight": write_table(tmp_path / "t.csv", header, lambda i: f"{i}.png;{cell(i)}")


@pytest.mark.parametrize(
    ("labels", "values"),
    [
        (["0", "-0.5", "\N{MINUS SIGN}2", "1e3", "2.5E-07", ".5"], [0, -0.5, -2, 1000, 2.5e-7, 0.5]),
        (["0,5", "1,234", "7"], [0.5, 1.234, 7]),
        (["1.234", "2.345", "987"], [1.234, 2.345, 987]),
        (["1,234.5", "1,234", "2.125"], [1234.5, 1234, 2.125]),
        (["1.234,5", "1.234", "2,125"], [1234.5, 1234, 2.125]),
        (["1\u202f234,5", "12"], [1234.5, 12]),
        (["1,234,567", "1,234", "12"], [1234567, 1234, 12]),
        (["1.5", "", "NaN", "#N/A", "0"], [1.5, None, None, None, 0]),
        (["-1", "-0.5", "3"], [-1, -0.5, 3]),
    ],
)
def test_numbers_are_read_as_people_write_them(labels, values):
    assert values_of(labels) == values


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["1,234", "987", "12,000"], "1,234 may be 1234 or 1.234"),
        (["1.234", "0,5"], "1.234 may be 1234 or 1.234"),
        (["1.5", "2", "inf"], "finite numbers.*'no_label=inf'"),
        (["1.5", "2", "1e999"], "too large"),
        (["1.5", "2", "3 kg"], "such as '3 kg'"),
        (["1.5", "2", "-1"], "'no_label=-1'"),
        (["-3.5", "20", "-999.0"], "'no_label=-999'"),
        (["3.5", "20", "9999"], "'no_label=9999'"),
    ],
)
def test_what_is_no_certain_value_is_named(labels, message):
    with pytest.raises(InputError, match=message):
        values_of(labels)


def test_no_label_settles_a_doubtful_value():
    assert values_of(["1.5", "2", "-1.0"], Labelling("regression", -1).or_regression) == [1.5, 2, None]
    assert values_of(["1.5", "2", "-1.0"], Labelling("regression", []).or_regression) == [1.5, 2, -1]


@pytest.mark.parametrize("labels", [["0.0", "0.33", "0.67", "1.0"] * 3, list(map(str, range(18, 60)))])
def test_grades_and_whole_numbers_stay_classes_with_a_note(labels):
    guessed = read_labels(labels, GUESSED, from_table=True)
    assert not guessed.are_values
    assert "target_type=regression" in guessed.notes[0]
    assert values_of(labels) == list(map(float, labels))


def test_measurements_are_read_only_where_the_caller_can_regress(table, cache):
    path = table(lambda i: f"{i / 8}".replace(".", ","))
    images = read_images(path, "target", cache, labelling=GUESSED)
    assert by_photo(images, "value") == expected(lambda i: i / 8)
    assert (images.values.tolist(), images[3][1]) == ([i / 8 for i in range(12)], 3 / 8)
    for labelling in (Labelling(), Labelling("regression"), TOLD.of_source):
        with pytest.raises(InputError, match="only the target of a ranking"):
            read_images(path, "target", cache, labelling=labelling)
    assert read_images(table(lambda i: i % 2), "source", cache, labelling=TOLD.of_source).values is None


def test_folders_and_datasets_hold_values_too(tmp_path, cache):
    folder = write_photos(tmp_path, lambda i: f"{20 + i // 2}/{i}.png")
    assert by_photo(read_images(folder, "", cache, labelling=TOLD), "value") == expected(lambda i: 20 + i // 2)
    values = (torch.arange(12) / 10).index_fill(0, torch.tensor(0), torch.nan)
    images = read_images(TensorDataset(torch.tensor(PIXELS), values[:, None]), labelling=GUESSED)
    assert by_photo(images, "value") == expected(lambda i: i / 10, range(1, 12))


def test_constant_values_are_refused(table, cache):
    with pytest.raises(InputError, match="two different values"):
        read_images(table(lambda _: 0), "target", cache, labelling=TOLD)


def test_the_key_follows_each_value_and_the_strata_no_held_out_one(table, cache):
    def read(changed, value):
        path = table(lambda i: f"{value if i == changed else i};{part(i)}", "path;weight;split")
        return read_images(path, "target", cache, labelling=TOLD)

    first, nudged, far = read(1, 1), read(1, 1.01), read(0, 500)
    assert first.labels.tolist() == nudged.labels.tolist()
    assert first.key != nudged.key
    assert split_images(first, "", 0, 0.2).train.key == split_images(far, "", 0, 0.2).train.key


def test_a_split_keeps_every_image_of_a_stratum_without_test_images(table, cache):
    path = table(lambda i: f"{i};{'test' if i < 2 else 'train'}", "path;weight;split")
    split = split_images(read_images(path, "target", cache, labelling=TOLD), "", 0, 0.2).testable()
    assert sorted(split.train.values.tolist()) == list(range(2, 12))


@pytest.mark.parametrize("seed", range(20))
def test_strata_are_ordered_and_at_least_two(seed):
    rng = np.random.default_rng(seed)
    values = np.sort([*rng.normal(size=rng.integers(1, 60)).round(1), *[rng.choice([-9.0, 9.0])] * rng.integers(1, 99)])
    names = np.array(strata(values))
    steps = names[1:] != names[:-1]
    assert 2 <= len(set(names)) == steps.sum() + 1 <= 4
    assert (np.diff(values)[steps] > 0).all()


def test_a_features_file_keeps_every_digit_of_its_values():
    values = np.array([np.nan, 0, *(1.7e9 + np.arange(10) / 7)])
    arrays = read_features("features", {"features": np.arange(12.0)[:, None], "labels": values}, GUESSED).arrays
    assert (arrays["values"].tolist(), arrays["features"][:, 0].tolist()) == (values[1:].tolist(), [*range(1, 12)])
    assert len(set(arrays["labels"])) == 2
