import os
import shutil

import numpy as np
import pytest
from PIL import Image

from otce.data.domains import load_domains
from otce.data.readers.images import read_image
from otce.data.readers.rendered import render
from otce.data.tasks import sample_tasks, source_classes
from otce.errors import InputError
from otce.schema.study import DataConfig, TasksConfig


def load(root, cache, seed=0, **settings):
    return load_domains(DataConfig(rendered=False, root=str(root), **settings), seed, cache)


def contents(domains):
    return [(domain.train.key, domain.test.key) for domain in domains]


def sizes(domain):
    return [(len(domain.train.class_rows[name]), len(domain.test.class_rows[name])) for name in domain.classes]


@pytest.mark.parametrize("layout", ["{domain}/images/{name}", "{domain}/Train/{name}", "{domain}/{name}/nested"])
def test_layouts_give_the_same_data(layout, tmp_path, cache, write_domains):
    names = ("Real World", "vélo")
    expected = load(write_domains(tmp_path / "a", names), cache)
    assert contents(load(write_domains(tmp_path / "b", names, layout=layout), cache)) == contents(expected)


def test_litter_and_letter_case_change_nothing(tmp_path, cache, write_domains):
    root = write_domains(tmp_path / "data")
    expected = contents(load(root, cache))
    for litter in [
        "art/.DS_Store",
        "art/class_0/._0.png",
        "art/class_0/Thumbs.db",
        "__MACOSX/art/class_0/0.png",
        "art/.ipynb_checkpoints/0.png",
        "art/notes/readme.txt",
        "empty/readme.txt",
    ]:
        (root / litter).parent.mkdir(parents=True, exist_ok=True)
        (root / litter).write_text("not an image")
    (root / "art/class_1/3.png").rename(root / "art/class_1/3.PNG")
    (root / "art/class_2").rename(root / "art/CLASS_2")
    assert contents(load(root, cache)) == expected
    assert contents(load(root, cache, domains=["Art", "PHOTO"])) == expected


def test_the_split_is_seventy_thirty_and_seeded(tmp_path, cache, write_domains):
    root = write_domains(tmp_path / "data")
    domain = load(root, cache)[0]
    assert set(sizes(domain)) == {(7, 3)}
    assert not domain.train.fingerprints & domain.test.fingerprints
    assert load(root, cache, seed=1)[0].train.key != domain.train.key


@pytest.mark.parametrize("seed", range(4))
def test_copies_never_cross_the_split(seed, tmp_path, cache, write_domains):
    root = write_domains(tmp_path / "data")
    for index in range(10):
        Image.open(root / f"art/class_0/{index}.png").save(root / f"art/class_{index % 2}/copy{index}.bmp")
    domain = load(root, cache, seed)[0]
    assert len(domain.train) + len(domain.test) == 70
    assert not domain.train.fingerprints & domain.test.fingerprints


def test_a_given_split_is_kept(tmp_path, cache, write_domains):
    root = write_domains(tmp_path / "data", layout="{domain}/train/{name}")
    for label in range(5):
        folder = root / f"art/test/CLASS_{label}"
        folder.mkdir(parents=True)
        (root / f"art/train/class_{label}/0.png").rename(folder / "0.png")
    shutil.copy(root / "art/train/class_0/1.png", root / "art/test/CLASS_0/copy.png")
    domain = load(root, cache)[0]
    assert sizes(domain) == [(9, 1)] * 5
    assert "1 test images that are copies" in domain.notes[0]
    assert "class_5" in domain.notes[1]


def test_a_class_may_be_called_train(tmp_path, cache, write_domains):
    root = write_domains(tmp_path / "data")
    (root / "art/class_0").rename(root / "art/train")
    assert load(root, cache)[0].classes == [*(f"class_{label}" for label in range(1, 6)), "train"]


def test_all_unreadable_images_are_named_at_once(tmp_path, cache, write_domains):
    root = write_domains(tmp_path / "data")
    load(root, cache)
    truncated = root / "art/class_0/1.png"
    truncated.write_bytes(truncated.read_bytes()[:200])
    (root / "photo/class_3/page.jpg").write_text("<html>")
    (root / "photo/class_4/link.png").symlink_to("missing.png")
    with pytest.raises(InputError, match=r"(?s)3 images.*1\.png.*page\.jpg.*link\.png"):
        load(root, cache)


def test_a_changed_image_is_seen_even_with_its_old_time(tmp_path, cache, write_domains):
    root = write_domains(tmp_path / "data")
    path = root / "art/class_0/extra.bmp"
    Image.new("RGB", (8, 8), "red").save(path)
    before, status = contents(load(root, cache)), path.stat()
    Image.new("RGB", (8, 8), "blue").save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert contents(load(root, cache)) != before


@pytest.mark.parametrize(
    ("folder", "settings", "message"),
    [
        ("nowhere", {}, "is not a folder"),
        ("data/art", {}, "no class folders"),
        ("data", {"domains": ["art", "sketch"]}, "lacks the domains sketch"),
        ("data", {"domains": ["art", "ART"]}, "one folder twice"),
        ("data", {"domains": ["art"]}, "at least two domains"),
    ],
)
def test_bad_folders_are_named(folder, settings, message, tmp_path, cache, write_domains):
    write_domains(tmp_path / "data")
    with pytest.raises(InputError, match=message):
        load(tmp_path / folder, cache, **settings)


def palette_image():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    return image


@pytest.mark.parametrize(
    ("image", "name", "options", "expected"),
    [
        (Image.new("RGBA", (4, 4), (255, 0, 0, 0)), "a.png", {}, (255, 255, 255)),
        (Image.new("LA", (4, 4), (0, 128)), "a.png", {}, (127, 127, 127)),
        (palette_image(), "a.png", {}, (10, 20, 30)),
        (palette_image(), "a.gif", {"transparency": 1}, (255, 255, 255)),
        (Image.new("1", (4, 4), 1), "a.png", {}, (255, 255, 255)),
        (Image.new("I;16", (4, 4), 257 * 100), "a.png", {}, (100, 100, 100)),
        (Image.new("I;16", (4, 4), 7), "a.png", {"transparency": 7}, (255, 255, 255)),
        (Image.new("F", (4, 4), 0.2), "a.tif", {}, (51, 51, 51)),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "a.jpg", {}, (0, 255, 255)),
    ],
)
def test_images_are_read_as_a_viewer_shows_them(image, name, options, expected, tmp_path):
    image.save(tmp_path / name, **options)
    assert read_image(tmp_path / name).getpixel((0, 0)) == pytest.approx(expected, abs=1)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").size == (4, 8)


def test_tasks_follow_from_their_identity(tmp_path, cache, write_domains):
    domain = load(write_domains(tmp_path / "data"), cache)[0]
    tasks = sample_tasks(domain, TasksConfig(count=30, min_classes=3, max_classes=5), 0)
    assert {len(set(task.classes)) for task in tasks} == {3, 4, 5}
    assert sum(task.auxiliary for task in tasks) == 3
    fewer = sample_tasks(domain, TasksConfig(count=7, min_classes=3, max_classes=5), 0)
    assert [task.classes for task in fewer] == [task.classes for task in tasks[:7]]
    with pytest.raises(InputError, match="only 6 usable classes"):
        sample_tasks(domain, TasksConfig(min_classes=7), 0)


@pytest.mark.parametrize("seed", range(4))
def test_one_set_of_source_classes_serves_all_domains(seed, tmp_path, cache, write_domains):
    root = write_domains(tmp_path / "data")
    shutil.rmtree(root / "art/class_0")
    domains = load(root, cache)
    first, second = (source_classes(domain, domains, 4, seed) for domain in domains)
    assert first == second
    assert len(first) == 4


def test_rendering_is_seeded_and_the_styles_differ(tmp_path, cache):
    for name in "ab":
        render(2, tmp_path / name)
    domains = load(tmp_path / "a", cache)
    assert contents(domains) == contents(load(tmp_path / "b", cache))
    brightness = [np.mean([read_image(sample.path) for sample in domain.train.samples]) for domain in domains]
    assert np.ptp(brightness) > 100


def test_no_task_comes_twice(tmp_path, cache, write_domains):
    domain = load(write_domains(tmp_path / "data", classes=3), cache)[0]
    assert sorted(len(task.classes) for task in sample_tasks(domain, TasksConfig(), 0)) == [2, 2, 2, 3]


@pytest.mark.parametrize("folders", [("images", "masks"), ("val", "test"), ("train", "extra")])
def test_an_unclear_layout_is_refused(folders, tmp_path, cache, write_domains):
    for folder in folders:
        write_domains(tmp_path / "data", layout=f"{{domain}}/{folder}/{{name}}", images=2)
    with pytest.raises(InputError, match="is unclear"):
        load(tmp_path / "data", cache)


def test_images_without_a_class_are_noted(tmp_path, cache, write_domains):
    root = write_domains(tmp_path / "data")
    shutil.copy(root / "art/class_0/0.png", root / "art/loose.png")
    assert load(root, cache)[0].notes == ("art: left out 1 images that are in no class folder.",)
