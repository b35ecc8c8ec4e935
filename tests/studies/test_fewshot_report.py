import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from otce.studies.fewshot import report
from otce.studies.fewshot.study import COLUMNS, FewShotResult
from support.commands import configure_finetune

SIZES = {"source_images": 100, "source_classes": 10, "target_images": 100, "target_classes": 10}
MINE = "recipes.mine.finetune.steps=5"


def export(folder, *overrides):
    """Reports random accuracies, and returns them with the printed tables."""
    config, rng = configure_finetune(*overrides), np.random.default_rng(0)
    rows = [
        {"backbone": backbone, "episode": episode, "method": method, "accuracy": rng.uniform()}
        for backbone in config.backbones
        for episode in range(6)
        for method in config.methods_of(backbone)
    ]
    episodes = pd.DataFrame(rows, columns=list(COLUMNS))
    tables = report.export_fewshot(FewShotResult(config, episodes, SIZES, [], {}), folder)
    return episodes.pivot_table("accuracy", "episode", ["backbone", "method"]), tables


@pytest.mark.parametrize(
    ("control", "title"), [("finetune", "Plain finetune"), ("retrain_head", "Retrained head"), ("Other", "Other")]
)
def test_a_users_method_comes_first_and_is_paired_with_its_control(control, title, tmp_path, monkeypatch):
    drawn, draw = [], report.draw_gains
    monkeypatch.setattr(report, "draw_gains", lambda gains: drawn.extend(gains) or draw(gains))
    recipes = MINE, "recipes.Other.finetune.steps=1", f"recipes.mine.control={control}"
    accuracy, tables = export(tmp_path, *recipes, "methods=[otce_published,finetune,mine]")
    paired = accuracy["lenet", "mine"], accuracy["lenet", control]
    low, high = stats.ttest_rel(*paired).confidence_interval()
    (mine,) = (one for one in json.loads((tmp_path / "summary.json").read_text())["methods"] if one["method"] == "mine")
    gain = mine["gain_over"][control]
    assert gain == pytest.approx({"mean": (low + high) / 2, "half_width": (high - low) / 2})
    assert dict(drawn)[f"lenet: mine vs {title}"] == gain

    header, *rows = next(iter(tables.values()))
    row = dict(zip(header, rows[-1], strict=True))
    assert (row["Method"], row["Its control"]) == ("mine", title)
    assert row["Over its control"] == f"{50 * (low + high):+.2f} ± {50 * (high - low):.2f}"
    assert (tmp_path / "tables/methods.tex").exists()
    assert not re.search(r"\bours?\b|without its transport term", (tmp_path / "report.html").read_text(), re.I)


def test_a_control_that_runs_on_one_backbone_is_paired_there_only(tmp_path):
    _, tables = export(tmp_path, MINE, "recipes.mine.control=protonet", "methods=[mine]", "backbones=[lenet,conv4]")
    _, lenet, conv4 = next(iter(tables.values()))
    assert "±" in lenet[-1]
    assert conv4[-1] == "not run"


def test_a_method_without_a_control_is_not_set_against_the_tuned_recipes(tmp_path):
    _, tables = export(tmp_path, MINE, "methods=[finetune,control,otce_finetune,mine]")
    mine, _, tuned = (rows[0] for rows in tables.values())
    assert mine == ["Backbone", "Method", "Accuracy (%)", "Over plain finetune"]
    assert tuned[-1] == "Over the control"


def test_the_page_warns_of_a_debug_run_and_names_no_split_of_a_users_data(tmp_path):
    export(tmp_path, "debug=fast", "data.name=custom", "data.source=a", "data.target=b")
    page = (tmp_path / "report.html").read_text()
    assert "mean nothing" in page
    assert "target's 10 classes" in page
    assert "rendered data:" not in page
