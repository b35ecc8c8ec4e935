"""Finding near copies, and making groups of them."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps

from otce.data import shortlist
from otce.data.dataset import Sample
from otce.data.episodes import Episodes
from otce.data.likeness import find_links
from otce.data.near_copies import find_near_copies
from otce.data.readers.labelled import read_images
from otce.data.scenes import find_scene_links
from otce.data.thumbnails import Thumbnails
from otce.errors import InputError
from otce.schema.finetune import EpisodesConfig
from otce.store.cache import Cache
from support.scenes import noisy, recompressed, scene, view

DISTINCT = [(scene(seed), seed % 3) for seed in range(24)]


def rows_of(copies):
    return sorted(sorted(int(one.path.name) for one in group) for group in copies.groups)


def found(items, cache):
    return rows_of(find_near_copies(read_images(items), cache))


def with_groups(items, groups):
    images = read_images(items)
    return replace(images, samples=[one._replace(group=name) for one, name in zip(images.samples, groups, strict=True)])


def test_every_kind_of_edit_is_found_and_nothing_else(cache):
    edits = [
        recompressed,
        ImageOps.mirror,
        ImageOps.flip,
        ImageOps.grayscale,
        lambda image: view(image, 3),
        lambda image: image.rotate(90),
        lambda image: image.rotate(7, Image.Resampling.BILINEAR, fillcolor="white"),
        lambda image: ImageOps.mirror(image.rotate(15, Image.Resampling.BILINEAR)),
    ]
    edited = [(edit(image), label) for edit, (image, label) in zip(edits, DISTINCT, strict=False)]
    assert found(DISTINCT + edited, cache) == [[row, 24 + row] for row in range(len(edits))]


def test_a_video_is_one_group_through_its_pauses(cache):
    wide = scene(99, 96).resize((192, 192))
    stops = [wide.crop((6 * step, 0, 96 + 6 * step, 96)) for step in range(6)]
    frames = [(noisy(stop, seed), 0) for stop in stops for seed in range(12)]
    assert found(frames + DISTINCT, cache) == [list(range(72))]


def test_frames_that_are_half_hidden_are_known_by_their_colours(cache):
    frames = [(Image.blend(scene(99), scene(100 + number).convert("L").convert("RGB"), 0.4), 0) for number in range(3)]
    assert found(frames + DISTINCT, cache) == [[0, 1, 2]]


def clips():
    """Two near copies of each scene, and a frame of its far corner that shares only its light."""
    items = []
    for seed, tint in enumerate(product((30, 90, 220), repeat=3)):
        wide = Image.blend(scene(200 + seed, 96), Image.new("RGB", (96, 96), tint), 0.75)
        near, far = wide.crop((0, 0, 48, 48)), wide.crop((48, 48, 96, 96))
        items += [(frame, seed % 2) for frame in (near, view(near, 2), far)]
    return items


def test_where_most_are_copies_further_frames_stay_with_them_and_are_not_counted(tmp_path):
    items = clips()
    copies = find_near_copies(read_images(items), Cache(tmp_path / "first"))
    assert rows_of(copies) == [[row, row + 1] for row in range(0, 81, 3)]
    groups = copies.images.groups.view(27, 3)
    assert (groups[:, 0] == groups[:, 2]).sum() > 20
    assert len(groups[:, 0].unique()) > 20
    assert "frames of one scene" in copies.notes()[0]
    turned = find_near_copies(read_images([(one, "ba"[label]) for one, label in items[::-1]]), Cache(tmp_path))
    assert [one.group for one in turned.images.samples[::-1]] == [one.group for one in copies.images.samples]


def test_look_alikes_stay_apart_where_copies_are_few_or_the_user_has_grouped_them(cache):
    few = [item for row, item in enumerate(clips()) if row % 3 != 1 or row < 15]
    for images in (read_images(few), with_groups(clips(), [f"{row // 3} {row % 3 // 2}" for row in range(81)])):
        copies = find_near_copies(images, cache)
        assert copies.groups
        assert not copies.scenes


def test_blank_images_and_a_class_of_one_make_no_scenes():
    blank = Thumbnails.of(torch.zeros(9, 32, 32, 3, dtype=torch.uint8))
    assert find_scene_links(blank, torch.arange(9) // 8, torch.arange(9) // 2) == []


def test_similar_is_not_the_same(cache):
    def shape(seed):
        image, (left, top, side) = Image.new("L", (48, 48)), np.random.default_rng(seed).uniform(4, 14, 3)
        draw = getattr(ImageDraw.Draw(image), ("ellipse", "rectangle")[seed % 2])
        draw((left, top, left + side + 18, top + side + 18), fill=255)
        return image, seed % 2

    fixed_camera = [(noisy(scene(0), seed, 8), seed % 2) for seed in range(40)]
    class_patterns = [(noisy(scene(seed % 2), seed, 60), seed % 2) for seed in range(40)]
    tinted_noise = [
        (noisy(Image.new("RGB", (16, 16), (100 + seed, 150, 90)), seed, 20), seed % 2) for seed in range(90)
    ]
    plain = [(Image.new("RGB", (9, 9), (6 * seed, 0, 0)), seed % 2) for seed in range(40)]
    assert found(fixed_camera, cache) == found(tinted_noise, cache) == found(plain, cache) == []
    # Some are much alike by chance, but no half of a class runs together.
    for items in (class_patterns, list(map(shape, range(60)))):
        assert max(map(len, found(items, cache)), default=0) < len(items) / 4


def test_a_class_that_is_one_burst_is_named(cache):
    copies = find_near_copies(read_images([(noisy(scene(99), seed), "fox") for seed in range(40)] + DISTINCT), cache)
    assert rows_of(copies) == [list(range(40))]
    assert "Within fox, all images" in copies.notes()[1]


def test_most_of_a_burst_of_plain_images_is_joined(cache):
    on_white = ImageOps.expand(scene(99, 24), 20, "white")
    (group,) = found([(noisy(on_white, seed, 1), "fox") for seed in range(40)] + DISTINCT, cache)
    assert len(group) > 30


def test_names_order_tiles_and_the_callers_precision_change_nothing(tmp_path, monkeypatch):
    items = [(view(scene(seed), number), seed % 3) for seed in range(12) for number in range(3)]
    first = find_near_copies(read_images(items), Cache(tmp_path / "first"))
    for name, small in (("_TILE_COLUMNS", 5), ("_QUERIES_AT_ONCE", 7), ("_IMAGES_AT_ONCE", 10)):
        monkeypatch.setattr(shortlist, name, small)
    with torch.autocast("cpu"):
        second = find_near_copies(read_images([(one, "cab"[label]) for one, label in items[::-1]]), Cache(tmp_path))
    assert rows_of(first) == [[row, row + 1, row + 2] for row in range(0, 36, 3)]
    assert len({tuple(one.fingerprint for group in run.groups for one in group) for run in (first, second)}) == 1


def test_copies_under_two_labels_are_joined_but_never_swallow_the_classes(cache):
    assert found([*DISTINCT, (recompressed(scene(0)), 1)], cache) == [[0, 24]]
    wide = scene(99, 192).resize((384, 384))
    video = [(wide.crop((4 * step, 0, 96 + 4 * step, 96)), step // 5 % 2) for step in range(60)]
    groups = found(video, cache)
    assert len(groups) > 1
    assert all(any({*range(start, start + 5)} <= {*group} for group in groups) for start in range(0, 60, 5))


def test_they_join_the_users_groups(cache):
    images = with_groups([*DISTINCT, (recompressed(scene(0)), 0)], [f"p{row // 2}" for row in range(23)] + [None, "p5"])
    groups = find_near_copies(images, cache).images.groups
    assert (groups == groups[0]).nonzero()[:, 0].tolist() == [0, 1, 10, 11, 24]
    assert len(groups.unique()) == len(images.groups.unique()) - 1
    assert find_near_copies(images, cache, "count").images is images


def test_a_given_split_stays_and_its_test_images_shape_no_training_group(cache):
    train = [*DISTINCT, (view(scene(0), 1), 0)]
    test = [(view(scene(1), 1), 1), (scene(50), 0), (view(scene(50), 1), 0), (scene(2), 2)]
    copies = find_near_copies(read_images({"train": train, "test": test}), cache)
    samples = copies.images.samples
    assert [one.split for one in samples] == ["train"] * 25 + ["test"] * 4
    assert copies.originals == {samples[25].fingerprint: copies.given.samples[1]}
    assert samples[26].group == samples[27].group is not None
    alone = find_near_copies(read_images(train), cache).images
    assert [one.group for one in samples[:25]] == [one.group for one in alone.samples]


def test_the_smallest_sets_are_searched(cache):
    assert found(DISTINCT[:2], cache) == []
    assert found([*DISTINCT[:2], (recompressed(scene(0)), 0)], cache) == [[0, 2]]
    assert found([(scene(0), 0), (scene(0), 1)], cache) == []


def test_a_rerun_decodes_only_new_images(tmp_path, spy):
    images, more = read_images(DISTINCT), read_images([*DISTINCT, (scene(50), 0)])
    find_near_copies(images, Cache(tmp_path))
    opened, searches = spy.calls(Sample.open), spy.calls(find_links)
    find_near_copies(images, Cache(tmp_path))
    assert (len(opened), len(searches)) == (0, 0)
    find_near_copies(more, Cache(tmp_path))
    assert (len(opened), len(searches)) == (1, 1)


def test_no_group_is_in_both_the_support_and_the_queries():
    images = with_groups(DISTINCT, [f"{row % 3} {row // 6}" for row in range(24)])
    for episode in map(Episodes(images, EpisodesConfig(ways=3, shots=3, queries=4), 0, "it").draw, range(10)):
        assert (len(episode.support), len(episode.query)) == (9, 12)
        assert {one.group for one in episode.support.samples}.isdisjoint(one.group for one in episode.query.samples)
    with pytest.raises(InputError, match="no group may be in both"):
        Episodes(images, EpisodesConfig(ways=3, shots=3, queries=5), 0, "it")
