import logging
import os
import shutil
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from otce.errors import InputError
from otce.store.cache import SWEEP_START, Cache
from otce.store.output import OutputFolder


@pytest.fixture
def stage(cache):
    return cache.stage("sources", counting_builder)


def counting_builder(calls):
    def build(folder):
        calls.append(folder)
        time.sleep(0.05)
        (folder / "value").write_text("right")

    return build


def test_a_folder_is_built_once_for_its_inputs(stage):
    calls = []
    with ThreadPoolExecutor(4) as pool:
        entries = list(pool.map(lambda inputs: stage.folder(inputs, counting_builder(calls), "it"), [1, 1, 1, 2]))
    assert len(calls) == len({entry.path for entry in entries}) == 2


@pytest.mark.parametrize("damage", [lambda path: path.write_text("wrong"), lambda path: path.unlink()])
def test_a_damaged_folder_is_built_again(stage, damage):
    damage(stage.folder(1, counting_builder([]), "it").path / "value")
    assert (stage.folder(1, counting_builder([]), "it").path / "value").read_text() == "right"


def test_a_failed_build_leaves_nothing(stage):
    def build(folder):
        (folder / "half").write_text("written")
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        stage.folder(1, build, "it")
    assert not [path for path in stage.root.glob("sources/*/*") if path.is_dir()]


@pytest.mark.parametrize("damage", [lambda text: text[:10], lambda text: text.replace("0.25", "0.75"), lambda _: "[]"])
def test_a_damaged_record_is_a_miss(stage, damage):
    stage.write(["key"], 0.25)
    assert stage.read(["key"]) == 0.25
    (path,) = stage.root.glob("sources/*/*.json")
    path.write_text(damage(path.read_text()))
    assert stage.read(["key"]) is None


def test_an_output_folder_belongs_to_the_run_that_wrote_it(tmp_path):
    first, second = (OutputFolder(tmp_path, identity, ["table.csv"]) for identity in "ab")
    second.check()
    with first.writing({}) as folder:
        (folder / "table.csv").write_text("results")
    first.check()
    with pytest.raises(InputError, match="another run's results"), second.writing({}):
        pass
    (tmp_path / "run.json").unlink()
    with pytest.raises(InputError, match="files that a run would replace"):
        first.check()


def test_a_wait_says_what_it_waits_for(stage, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("otce"), "propagate", True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: stage.folder(1, lambda folder: time.sleep(1.5), "the source art"), range(2)))
    assert caplog.text.count("Waiting for another job, which is making the source art") == 1


def use_cache(root, inputs, recompute=()):
    stage = Cache(root, recompute=recompute).stage("sources", counting_builder)
    stage.write(inputs, stage.folder(inputs, counting_builder([]), "it").checksums)
    stage.shard(inputs + 10, ["part"], counting_builder([]), "it")
    return stage.ledger


@pytest.mark.skipif(not hasattr(os, "fork") or os.geteuid(), reason="only root can act as two users")
def test_a_group_shares_a_cache_whatever_their_umasks(tmp_path, request):
    # Other users may not enter pytest's folders.
    root = Path(tempfile.mkdtemp())
    request.addfinalizer(lambda: shutil.rmtree(root))
    os.chown(root, 0, 5000)
    root.chmod(0o770)
    use_cache(tmp_path / "warm", 1)

    def reused_by(user, inputs, recompute=()):
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        try:
            os.setgroups([5000])
            os.setgid(user)
            os.setuid(user)
            os.umask(0o077)
            os._exit(use_cache(root, inputs, recompute).reused["sources"])
        finally:
            traceback.print_exc()
            os._exit(99)

    assert [reused_by(5001, 1), reused_by(5002, 1), reused_by(5002, 2)] == [0, 1, 0]
    assert [reused_by(5002, 1, ["sources"]), reused_by(5001, 1), reused_by(5001, 2)] == [0, 1, 1]


def test_a_private_cache_stays_private(tmp_path):
    tmp_path.chmod(0o700)
    umask = os.umask(0o077)
    try:
        use_cache(tmp_path / "cache", 1)
    finally:
        os.umask(umask)
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}


def test_a_sweeps_jobs_recompute_a_stage_once_between_them(tmp_path, monkeypatch):
    use_cache(tmp_path, 1)
    monkeypatch.setenv(SWEEP_START, str(time.time()))
    assert [use_cache(tmp_path, 1, ["sources"]).reused["sources"] for _ in range(2)] == [0, 1]


def test_an_edit_is_kept_after_an_interrupted_rerun(tmp_path):
    output = OutputFolder(tmp_path, "a", ["table.csv"])
    with output.writing({}):
        (tmp_path / "table.csv").write_text("ours")
    with pytest.raises(KeyboardInterrupt), output.writing({}):
        raise KeyboardInterrupt
    (tmp_path / "table.csv").write_text("mine")
    with output.writing({}):
        (tmp_path / "table.csv").write_text("ours")
    assert sorted(path.read_text() for path in tmp_path.glob("table*.csv")) == ["mine", "ours"]
