"""`otce-dashboard`: saves the dashboard as a view of a W&B project."""

import argparse

from otce.cli.failures import short_errors
lazy from otce.report.dashboard import METRICS, save_dashboard


def main() -> None:
    """Prints the address of the saved view."""
    parser = argparse.ArgumentParser(prog="otce-dashboard", description="Save the dashboard in a W&B project.")
    parser.add_argument("entity", nargs="?", help="your W&B user or team; by default, the one that W&B is set to")
    parser.add_argument("project", nargs="?", help="by default, the one that W&B is set to, or else otce")
    parser.add_argument("--metrics", nargs="+", help="the columns to plot; the paper's by default")
    arguments = parser.parse_args()
    with short_errors():
        print(save_dashboard(arguments.entity, arguments.project, arguments.metrics or METRICS))
