"""Real W&B runs: offline ones read back, and online ones against a mock server."""

import json
import logging
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import wandb
from click.testing import CliRunner
from wandb.cli.cli import cli
from wandb.proto.wandb_internal_pb2 import Record

from otce.cli import dashboard as dashboard_command
from otce.cli.evaluate import evaluate
from otce.cli.train import train
from otce.errors import InputError
from otce.report.dashboard import dashboard
from otce.report.tracking import tracking
from otce.report.wandb_session import modes_to_try
from otce.schema.run import LoggerConfig
from otce.store.output import write_summary
from support.commands import ROOT, TINY, configure_evaluate, configure_study, python
from support.wandb_mock import KEY, USER, MockServer

_BLOCK, _HEADER = 32768, 7


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """A user who has never used W&B, and a server that they have not logged in to."""
    for name in [name for name in os.environ if name.startswith("WANDB_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path)
    with MockServer() as mock:
        variables = {
            "HOME": home,
            "NETRC": home / "netrc",
            "WANDB_CONFIG_DIR": home / "config",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "WANDB_ERROR_REPORTING": "false",
            "WANDB__DISABLE_STATS": "true",
            # What was meant for another host would end at the mock.
            "HTTPS_PROXY": mock.url,
            "WANDB__STATS_COREWEAVE_METADATA_BASE_URL": mock.url,
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        yield mock


@pytest.fixture
def online(server):
    """The server, after a login."""
    wandb.login(KEY, host=server.url, verify=False)
    wandb.teardown()
    server.requests.clear()
    return server


@pytest.fixture
def said(caplog, monkeypatch):
    """What jobs print. A command that ran in this process has given the logger a handler of its own."""
    monkeypatch.setattr(logging.getLogger("otce"), "propagate", True)
    monkeypatch.setattr(caplog.handler, "filters", [logging.Filter("otce")])
    caplog.set_level(logging.INFO, "otce")
    return caplog


def run_wandb(line):
    """Runs a shell line of `wandb` commands in this process, which saves a second each. Returns what they print."""
    printed = ""
    for command in line.split("; "):
        words = shlex.split(command)
        variables = dict(word.split("=") for word in words[: words.index("wandb")])
        name, *arguments = words[len(variables) + 1 :]
        done = CliRunner().invoke(cli.commands[name], arguments, env=variables, catch_exceptions=False)
        wandb.teardown()
        assert done.exit_code == 0, done.output
        printed += done.output
    return printed


def sync_command(said):
    (command,) = re.findall("To upload: (.*)", said.text)
    return command


def job(steps=(1, 2), meanwhile=lambda: None, **logger):
    """Logs a curve and then results. The folder's name needs quotes in a shell."""
    (folder := Path("my job")).mkdir(exist_ok=True)
    with tracking(LoggerConfig("wandb", **logger), {"seed": 0}, folder, "identity", "sweep") as tracker:
        for step in steps:
            tracker.add_point({"loss/fit": 1 / step}, step)
        meanwhile()
        (folder / "ranking.csv").write_text("model,score\nconv4,0.5\n")
        write_summary(folder, {"headline": {"accuracy": steps[-1] / 10}})
        tracker.publish(folder, [folder / "ranking.csv"])
    return folder


def whole_run(server, steps=(1, 2)):
    """The server's one run, which must hold all that `job` logs."""
    (run,) = server.runs.values()
    assert {row["step/fit"] for row in run.history if "loss/fit" in row} == set(steps)
    assert (run.exit_code, run.summary["accuracy"]) == (0, steps[-1] / 10)
    assert run.summary["ranking"]["path"] in run.files
    assert json.loads(run.config)["seed"]["value"] == 0
    return run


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
        assert config["data"].get("root") is None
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

    # A job may have stored the default project by name.
    stored = json.loads((marker := folder / "run.json").read_text())
    stored["config"]["logger"]["project"] = "otce"
    marker.write_text(json.dumps(stored))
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
        train(configure_study(tmp_path, *settings))
    assert read_run(tmp_path / "out")["exit"][0].exit_code == 1
    assert (os.environ["WANDB_DATA_DIR"], os.environ.get("WANDB_CACHE_DIR")) == ("mine", None)


@pytest.mark.parametrize(("owner", "name"), [(wandb, "init"), (wandb.Run, "log"), (wandb, "Table")])
def test_a_failure_of_wandb_loses_no_result(owner, name, tmp_path, write_domains, monkeypatch):
    def fail(*_, **__):
        raise wandb.errors.CommError("no")

    write_domains(tmp_path / "data")
    monkeypatch.setattr(owner, name, fail)
    out = train(configure_study(tmp_path, f"output_dir={tmp_path}/out", "logger=wandb", "source_domain=art"))
    assert len(pd.read_csv(out / "transfers.csv")) == 8
    assert len(pd.read_csv(next(out.glob("logs/*/*/metrics.csv")))) > 1


def test_only_a_key_leads_online(server, monkeypatch):
    assert modes_to_try(LoggerConfig("wandb")) == modes_to_try(LoggerConfig("wandb", mode="online")) == ["offline"]
    run_wandb(f"wandb login --no-verify {KEY}")
    assert modes_to_try(LoggerConfig("wandb")) == ["online", "offline"]
    Path(os.environ["NETRC"]).write_text(f"machine api.wandb.ai login user password {KEY}")
    assert modes_to_try(LoggerConfig("wandb")) == ["online", "offline"]
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    assert modes_to_try(LoggerConfig("wandb")) == ["offline"]
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert modes_to_try(LoggerConfig("wandb")) == ["disabled"]
    assert not server.requests


@pytest.mark.parametrize(
    ("variables", "stored", "modes"),
    [
        ({"WANDB_API_KEY": KEY}, "", ["online", "offline"]),
        ({"WANDB_IDENTITY_TOKEN_FILE": "token"}, "", ["online", "offline"]),
        ({}, f"api_key = {KEY}", ["online", "offline"]),
        ({"WANDB_API_KEY": KEY, "WANDB_MODE": "shared"}, "", ["shared", "offline"]),
        ({"WANDB_API_KEY": KEY}, "mode = dryrun", ["dryrun"]),
        ({"WANDB_API_KEY": "too-short"}, "", ["offline"]),
        ({"WANDB_API_KEY": KEY, "WANDB_IDENTITY_TOKEN_FILE": "token"}, "", ["offline"]),
    ],
)
def test_the_credentials_that_count_are_those_that_wandb_accepts(variables, stored, modes, server, monkeypatch):
    Path("wandb").mkdir()
    Path("wandb/settings").write_text(f"[default]\nbase_url = {server.url}\n{stored}")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert modes_to_try(LoggerConfig("wandb")) == modes
    assert not server.requests


def test_wandb_offline_holds_unless_the_logger_says_otherwise(online, said):
    run_wandb("wandb offline")
    job()
    assert not online.requests
    run_wandb(sync_command(said))
    whole_run(online)
    job((3,), mode="online")
    whole_run(online, (1, 2, 3))


def test_wandb_disabled_logs_nothing(online, said):
    run_wandb("wandb disabled")
    assert not (job() / "wandb").exists()
    assert (online.requests, said.messages) == ([], [])


def test_wandbs_settings_name_the_run_unless_the_logger_does(online, monkeypatch):
    run_wandb("wandb init --entity team --project stored")
    job()
    run = whole_run(online)
    assert (run.entity, run.project, run.group, run.name) == ("team", "stored", "sweep", "my job")

    online.runs.clear()
    for name in ("PROJECT", "ENTITY", "RUN_GROUP", "NAME", "RUN_ID", "DIR"):
        monkeypatch.setenv(f"WANDB_{name}", name.lower())
    job()
    run = whole_run(online)
    assert (run.entity, run.project, run.group, run.name, run.id) == (
        "entity",
        "project",
        "run_group",
        "name",
        "run_id",
    )
    assert list(Path("dir/wandb").glob("run-*-run_id"))

    online.runs.clear()
    job(entity="mine", project="otce", group="these")
    run = whole_run(online)
    assert (run.entity, run.project, run.group) == ("mine", "otce", "these")


def test_a_run_may_be_a_fork(monkeypatch):
    monkeypatch.setenv("WANDB_FORK_FROM", "parent?_step=1")
    assert read_run(job())["run"][0].branch_point.run == "parent"


def test_a_job_never_prompts(online, monkeypatch):
    monkeypatch.setenv("WANDB_RELOGIN", "true")
    monkeypatch.setattr("wandb.sdk.lib.wbauth.prompt.prompt_and_save_api_key", lambda **_: pytest.fail("it prompted"))
    job()
    whole_run(online)
    Path(os.environ["NETRC"]).unlink()
    assert read_run(job(mode="online"))["exit"][0].exit_code == 0


def test_a_setting_that_wandb_rejects_is_only_a_warning(said, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "sideways")
    with tracking(LoggerConfig("wandb"), {}, tmp_path, "identity", None) as tracker:
        assert tracker is None
    assert "sideways" in said.text


def test_a_requeued_job_goes_on_in_its_run(online, said):
    with pytest.raises(ZeroDivisionError):
        job(meanwhile=lambda: 1 / 0)
    assert [run.exit_code for run in online.runs.values()] == [1]
    job((3, 4))
    run = whole_run(online, (1, 2, 3, 4))
    assert [row["_step"] for row in run.history] == [0, 1, 2, 3, 4]
    assert said.messages == [f"W&B run: {online.url}/{USER}/otce/runs/{run.id}"] * 2


def test_one_line_uploads_all_attempts_of_an_offline_job(online, said):
    job(mode="offline")
    said.clear()
    job((3,), mode="offline")
    run_wandb(sync_command(said))
    assert [row["_step"] for row in whole_run(online, (1, 2, 3)).history] == [0, 1, 2, 3, 4]
    said.clear()
    job((4,), mode="offline")
    assert sync_command(said).count("wandb sync") == 1


@pytest.mark.parametrize("kept", [0, -20])
def test_a_log_that_a_kill_cut_short_does_not_hold_back_the_results(kept, online, said):
    (path,) = job(mode="offline").glob("wandb/offline-run-*/*.wandb")
    path.write_bytes(path.read_bytes()[:kept])
    said.clear()
    job((1, 2, 3), mode="offline")
    assert "ERROR" in run_wandb(sync_command(said))
    whole_run(online, (1, 2, 3))


# The client retries a 409 until its time is up, and gives up on a 410 at once.
@pytest.mark.parametrize("status", [409, 410])
def test_a_deleted_run_gets_a_successor_that_later_attempts_go_on_in(status, online, said, monkeypatch):
    job()
    online.delete(whole_run(online), status)
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "2")
    job()
    whole_run(online)
    assert "To upload" not in said.text
    said.clear()
    job((3,))
    whole_run(online, (1, 2, 3))
    assert "deleted" not in said.text


def test_a_run_that_is_deleted_under_its_job_is_synced_to_a_successor(online, said):
    job(meanwhile=lambda: online.delete(*online.runs.values(), 410))
    run_wandb(sync_command(said))
    whole_run(online)
    job((3,))
    whole_run(online, (1, 2, 3))


def test_an_offline_job_says_how_to_sync_if_its_run_was_deleted(online, said):
    job()
    online.delete(whole_run(online), 410)
    job(mode="offline")
    run_wandb(f"{sync_command(said)} {re.search('each sync: (.*)', said.text)[1]}")
    whole_run(online)


def test_an_upload_that_times_out_can_be_synced(online, said, monkeypatch):
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "1")
    job(meanwhile=lambda: online.ignored.update({"file_stream", "upload"}))
    assert "Timed out" in said.text
    assert "W&B run:" not in said.text
    online.ignored.clear()
    run_wandb(sync_command(said))
    whole_run(online)


@pytest.mark.parametrize("request_name", ["file_stream", "upload", "CreateRunFiles", "CreateArtifact", "Viewer"])
def test_an_upload_that_is_refused_can_be_synced(request_name, online, said):
    job(meanwhile=lambda: online.refused.add(request_name))
    assert "W&B could not" in said.text
    online.refused.clear()
    run_wandb(sync_command(said))
    whole_run(online)


def test_an_error_that_a_retry_mends_is_no_failure(online, said, monkeypatch):
    for client in ("GRAPHQL", "FILE_STREAM", "FILE_TRANSFER"):
        monkeypatch.setenv(f"WANDB__{client}_RETRY_WAIT_MIN_SECONDS", "0.01")
        monkeypatch.setenv(f"WANDB__{client}_RETRY_WAIT_MAX_SECONDS", "0.01")
    job(meanwhile=lambda: online.failing_once.update({"file_stream", "upload", "CreateRunFiles"}))
    assert not online.failing_once
    assert said.messages == [f"W&B run: {online.url}/{USER}/otce/runs/{whole_run(online).id}"]


def test_a_server_that_does_not_answer_gets_the_run_later_from_any_shell(server, said, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "1")
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    server.ignored.add("*")
    job()
    assert "W&B could not start online" in said.text
    command = sync_command(said)
    assert command.startswith(f"WANDB_BASE_URL={server.url} ")
    server.ignored.clear()
    monkeypatch.delenv("WANDB_BASE_URL")
    subprocess.run(command, shell=True, cwd="home", stdin=subprocess.DEVNULL, timeout=60, check=True)
    whole_run(server)


def save_dashboard(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["otce-dashboard", *arguments])
    dashboard_command.main()


def test_the_dashboard_goes_where_the_runs_go(online, monkeypatch, capsys):
    save_dashboard(monkeypatch)
    assert capsys.readouterr().out.startswith(f"{online.url}/{USER}/otce")
    monkeypatch.setenv("WANDB_ENTITY", "team")
    monkeypatch.setenv("WANDB_PROJECT", "theirs")
    save_dashboard(monkeypatch)
    save_dashboard(monkeypatch, "lab", "mine")
    places = [(view["entityName"], view["projectName"]) for view in online.views]
    assert places == [(USER, "otce"), ("team", "theirs"), ("lab", "mine")]


def test_the_dashboard_says_why_it_cannot_be_saved(online, monkeypatch):
    online.refused.add("UpsertView2")
    with pytest.raises(SystemExit, match=r"error: .*permission denied"):
        save_dashboard(monkeypatch)
    online.requests.clear()
    monkeypatch.setenv("WANDB_MODE", "offline")
    with pytest.raises(SystemExit, match="run wandb online"):
        save_dashboard(monkeypatch)
    monkeypatch.delenv("WANDB_MODE")
    Path(os.environ["NETRC"]).unlink()
    with pytest.raises(SystemExit, match="run wandb login"):
        save_dashboard(monkeypatch)
    assert not online.requests


def test_the_dashboard_makes_a_valid_view():
    assert "correlation/f_otce_table" in dashboard("team", "otce")._to_model().spec.model_dump_json()


def test_the_users_own_files_in_the_output_folder_are_not_logged(tmp_path, write_domains):
    write_domains(tmp_path / "data")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/patients.csv").write_text("name\nprivate\n")
    out = train(configure_study(tmp_path, f"output_dir={tmp_path}/out", "logger=wandb", "source_domain=art"))
    tables = {path.name.split("_")[0] for path in out.glob("wandb/offline-run-*/files/media/table/*.json")}
    assert "transfers" in tables
    assert "patients" not in tables
