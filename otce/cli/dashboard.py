"""`otce-dashboard`: saves the dashboard as a view of a W&B project."""

import argparse

lazy from otce.report.dashboard import METRICS, dashboard
lazy from otce.report.tracking import has_key


def main() -> None:
    parser = argparse.ArgumentParser(prog="otce-dashboard", description="Save the dashboard in a W&B project.")
    parser.add_argument("entity", help="your W&B user or team")
    parser.add_argument("project", nargs="?", default="otce")
    parser.add_argument("--metrics", nargs="+", help="the columns to plot; the paper's by default")
    arguments = parser.parse_args()
    if not has_key():
        raise SystemExit("error: saving a dashboard needs a W&B key: run wandb login, or set WANDB_API_KEY")
    print(dashboard(arguments.entity, arguments.project, arguments.metrics or METRICS).save().url)
