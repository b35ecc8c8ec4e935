import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from otce.errors import InputError
from otce.store.output import OutputFolder


def counting_builder(calls):
    def build(folder):
        calls.append(folder)
        time.sleep(0.05)
        (folder / "value").write_text("right")

    return build


def test_a_folder_is_built_once_for_its_inputs(cache):
    calls = []
    with ThreadPoolExecutor(4) as pool:
        entries = list(pool.map(lambda inputs: cache.folder("things", inputs, counting_builder(calls)), [1, 1, 1, 2]))
    assert len(calls) == len({entry.path for entry in entries}) == 2


@pytest.mark.parametrize("damage", [lambda path: path.write_text("wrong"), lambda path: path.unlink()])
def test_a_damaged_folder_is_built_again(cache, damage):
    damage(cache.folder("things", 1, counting_builder([])).path / "value")
    assert (cache.folder("things", 1, counting_builder([])).path / "value").read_text() == "right"


def test_a_failed_build_leaves_nothing(cache):
    def build(folder):
        (folder / "half").write_text("written")
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        cache.folder("things", 1, build)
    assert not [path for path in (cache.root / "things").iterdir() if path.is_dir()]


@pytest.mark.parametrize("damage", [lambda text: text[:10], lambda text: text.replace("0.25", "0.75"), lambda _: "[]"])
def test_a_damaged_record_is_a_miss(cache, damage):
    cache.write("scores", ["key"], 0.25)
    assert cache.read("scores", ["key"]) == 0.25
    (path,) = cache.root.rglob("*.json")
    path.write_text(damage(path.read_text()))
    assert cache.read("scores", ["key"]) is None


def test_an_output_folder_belongs_to_the_run_that_wrote_it(tmp_path):
    first, second = (OutputFolder(tmp_path, identity, ["table.csv"]) for identity in "ab")
    second.check()
    with first.writing({}) as folder:
        (folder / "table.csv").write_text("results")
    first.check()
    with pytest.raises(InputError, match="another run's results"), second.writing({}):
        pass
    (tmp_path / "run.json").unlink()
    with pytest.raises(InputError, match="another run's results"):
        first.check()
