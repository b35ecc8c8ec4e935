"""Real offline W&B runs, read back."""

import json
import os

import pandas as pd
import pytest
import wandb
from test_commands import ROOT, python
from test_ranking import configure as configure_evaluate
from test_study import TINY, configure
from wandb.proto.wandb_internal_pb2 import Record

from otce.cli.evaluate import evaluate
from otce.cli.train import train
from otce.config.run import LoggerConfig
from otce.errors import InputError
from otce.report.dashboard import dashboard
from otce.report.tracking import modes_to_try

_BLOCK, _HEADER = 32768, 7


@pytest.fixture(autouse=True)
def no_key(monkeypatch, tmp_path):
    for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "WANDB_BASE_URL", "WANDB_MODE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")


def read_run(folder):
    """The records of a job's one run, by kind. The file is a LevelDB log."""
    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    data, at, pieces, found = path.read_bytes(), _HEADER, b"", {}
    while at + _HEADER <= len(data):
        if (left := _BLOCK - at % _BLOCK) < _HEADER:
            at += left
            continue
        end = at + _HEADER + int.from_bytes(data[at + 4 : at + 6], "little")
        pieces += data[at + _HEADER : end]
        if data[at + 6] in (1, 4):
            record, pieces = Record.FromString(pieces), b""
            found.setdefault(kind := record.WhichOneof("record_type"), []).append(getattr(record, kind))
        at = end
    return found


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_a_sweep_gives_a_run_for_each_job_with_all_that_the_dashboard_shows(tmp_path, write_domains):
    write_domains(tmp_path / "data")
    settings = "data.root=data", "source_domain=art,photo", "output_dir=mine", "logger=wandb", *TINY
    done = python(ROOT / "train.py", "-m", *settings, cwd=tmp_path, HOME=str(tmp_path / "home"))
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("wandb sync ") == 2
    assert not list((tmp_path / "home").rglob("*.table.json"))
    identifiers = set()
    for folder in (tmp_path / "mine").glob("folder-*"):
        records, table = read_run(folder), pd.read_csv(folder / "transfers.csv")
        run, config = records["run"][0], values(records["run"][0].config.update)
        identifiers.add(run.run_id)
        assert (run.run_group, run.project, records["exit"][0].exit_code) == ("mine", "otce", 0)
        assert config["source_domain"] == table["source"][0]
        assert config["data"]["root"] is None
        summary = values(item for record in records["summary"] for item in record.update)
        judged = table[~table["auxiliary"]]
        assert summary["pearson/leep"] == pytest.approx(judged["leep"].corr(judged["accuracy"]))
        history = [values(record.item) for record in records["history"]]
        curve = f"pretrain {config['source_domain']}"
        assert [point[f"step/{curve}"] for point in history if f"loss/{curve}" in point] == [1, 2]
        (stored,) = folder.glob("wandb/offline-run-*/files/media/table/transfers_*.table.json")
        logged = json.loads(stored.read_text())
        pd.testing.assert_frame_equal(pd.DataFrame(logged["data"], columns=logged["columns"]), table)

        keys = {*summary, *(key.split(".")[0] for key in history[-1])}
        for panel in (panel for section in dashboard("team", "otce").sections for panel in section.panels):
            shown = [metric.name for metric in getattr(panel, "metrics", [])] + getattr(panel, "media_keys", [])
            shown += [panel.query["summaryTable"]["tableKey"]] if hasattr(panel, "query") else []
            undefined = {
                key
                for key, value in json.loads((folder / "summary.json").read_text())["headline"].items()
                if value is None
            }
            assert set(shown) - undefined <= keys
    assert len(identifiers) == 2

    merged = read_run(evaluate(configure_evaluate(f"runs={tmp_path / 'mine'}", "logger=wandb")))
    assert (merged["run"][0].run_group, values(merged["run"][0].config.update)["head"]["epochs"]) == ("mine", 10)
    assert values(merged["run"][0].config.update)["trainer"]["accelerator"] == "cpu"
    assert "pearson/otce" in values(item for record in merged["summary"] for item in record.update)


def test_a_crash_is_recorded_as_one_and_leaves_the_environment_alone(tmp_path, write_domains, monkeypatch):
    monkeypatch.setenv("WANDB_DATA_DIR", "mine")
    monkeypatch.delenv("WANDB_CACHE_DIR", raising=False)
    write_domains(tmp_path / "data")
    settings = f"output_dir={tmp_path}/out", "logger=wandb", "+metrics.mine=test_study.not_a_number"
    with pytest.raises(InputError, match="gave nan"):
        train(configure(tmp_path, *settings))
    assert read_run(tmp_path / "out")["exit"][0].exit_code == 1
    assert (os.environ["WANDB_DATA_DIR"], os.environ.get("WANDB_CACHE_DIR")) == ("mine", None)


@pytest.mark.parametrize(("owner", "name"), [(wandb, "init"), (wandb.Run, "log"), (wandb, "Table")])
def test_a_failure_of_wandb_loses_no_result(owner, name, tmp_path, write_domains, monkeypatch):
    def fail(*_, **__):
        raise wandb.errors.CommError("no")

    write_domains(tmp_path / "data")
    monkeypatch.setattr(owner, name, fail)
    out = train(configure(tmp_path, f"output_dir={tmp_path}/out", "logger=wandb", "source_domain=art"))
    assert len(pd.read_csv(out / "transfers.csv")) == 8
    assert len(pd.read_csv(next(out.glob("logs/*/metrics.csv")))) > 1


def test_only_a_key_leads_online(tmp_path, monkeypatch):
    assert modes_to_try(LoggerConfig("wandb")) == modes_to_try(LoggerConfig("wandb", mode="online")) == ["offline"]
    (tmp_path / "netrc").write_text("machine api.wandb.ai login user password made-up")
    assert modes_to_try(LoggerConfig("wandb")) == ["online", "offline"]
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert modes_to_try(LoggerConfig("wandb")) == ["disabled"]


def test_the_dashboard_makes_a_valid_view():
    assert "correlation/f_otce_table" in dashboard("team", "otce")._to_model().spec.model_dump_json()
