"""The W&B workspace that shows what jobs log."""

from collections.abc import Sequence
from typing import Any

import wandb_workspaces.reports.v2 as panels
from wandb_workspaces.workspaces import Section, Workspace, WorkspaceSettings

from otce.report.titles import title

METRICS = ("predicted_accuracy", "otce", "f_otce", "leep", "nce", "h_score")
_SWEPT = ("seed", "backbone.name", "solver.epsilon")


def _bars(heading: str, keys: Sequence[str]) -> panels.BarPlot:
    return panels.BarPlot(title=heading, metrics=[panels.SummaryMetric(key) for key in keys])


def dashboard(entity: str, project: str, metrics: Sequence[str] = METRICS) -> Workspace:
    correlations = [f"pearson/{metric}" for metric in metrics]
    axes: list[Any] = [*map(panels.Config, _SWEPT), *map(panels.SummaryMetric, ("accuracy", *correlations[:2]))]
    sections: dict[str, Any] = {
        "Sweep": [
            _bars("Pearson r with transfer accuracy", correlations),
            panels.ParallelCoordinatesPlot(columns=[panels.ParallelCoordinatesPlotColumn(axis) for axis in axes]),
            panels.RunComparer(diff_only=True),
        ],
        "Accuracy against each score": [
            panels.CustomChart(
                query={"summaryTable": {"tableKey": f"correlation/{metric}_table"}},
                chart_name="wandb/scatter/v0",
                chart_fields={"x": metric, "y": "accuracy"},
                chart_strings={"title": title(metric)},
            )
            for metric in metrics
        ],
        "Predicted accuracy": [
            _bars("Mean absolute error", [f"prediction/{name}" for name in ("otce_error", "predicted_error", "floor")]),
            _bars("Coverage of the 90% interval", ["prediction/predicted_coverage"]),
            panels.MediaBrowser(media_keys=["figures/prediction"]),
        ],
        "Training": [
            panels.LinePlot(title=name.capitalize(), metric_regex=f"^{name}/") for name in ("loss", "entropy")
        ],
        "Tables": [panels.WeavePanelSummaryTable(table_name=name) for name in ("transfers", "episodes", "ranking")],
    }
    return Workspace(
        entity=entity,
        project=project,
        name="OTCE",
        sections=[Section(name=name, panels=own, is_open=True) for name, own in sections.items()],
        settings=WorkspaceSettings(max_runs=50),
    )
