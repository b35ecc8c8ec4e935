"""The W&B workspace that shows what jobs log."""

from collections.abc import Sequence
from typing import Any

import wandb
import wandb_workspaces.reports.v2 as panels
from wandb_workspaces.workspaces import Section, Workspace, WorkspaceSettings

from otce.errors import InputError
from otce.report.titles import title
from otce.report.wandb_session import DEFAULT_PROJECT, LOCAL_MODES, has_credentials, session
from otce.schema.run import LoggerConfig

METRICS = ("predicted_accuracy", "otce", "f_otce", "leep", "nce", "h_score")
_SWEPT = ("seed", "backbone.name", "solver.epsilon")


def _bars(heading: str, keys: Sequence[str]) -> panels.BarPlot:
    return panels.BarPlot(title=heading, metrics=[panels.SummaryMetric(key) for key in keys])


def dashboard(entity: str, project: str, metrics: Sequence[str] = METRICS) -> Workspace:
    """The workspace view with panels for these `metrics`, not yet saved."""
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
        sections=[Section(name=name, panels=shown, is_open=True) for name, shown in sections.items()],
        settings=WorkspaceSettings(max_runs=50),
    )


def save_dashboard(entity: str | None, project: str | None, metrics: Sequence[str] = METRICS) -> str:
    """Saves the view in W&B, and returns its address. What is not given is chosen as for a job's run."""
    try:
        with session(LoggerConfig("wandb", project, entity)) as resolved:
            if resolved.mode in LOCAL_MODES:
                raise InputError(f"its mode is {resolved.mode}: run wandb online, or set WANDB_MODE=online")
            if not has_credentials():
                raise InputError(f"it has no credentials for {resolved.base_url}: run wandb login")
            if not (entity := resolved.entity or wandb.Api().default_entity):
                raise InputError("the account has no default entity: name one")
            return dashboard(entity, resolved.project or DEFAULT_PROJECT, metrics).save().url
    except Exception as error:  # W&B's client raises many kinds.
        raise InputError(f"W&B could not save the dashboard: {error}") from error
