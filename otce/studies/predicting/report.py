"""Writes a model's predictions, and how good they are where the images have labels."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torchmetrics.functional import r2_score

from otce.report.page import write_page
from otce.report.style import save_figure
from otce.report.text import Table, as_csv
from otce.schema.predict import PredictConfig
from otce.store.files import write_text
from otce.store.output import FIGURES, SUMMARY, write_summary
from otce.studies.finetuning.interval import accuracy_interval
from otce.studies.predicting.figures import draw_confusions, draw_values
from otce.studies.predicting.study import TRAINED_ON, UNKNOWN_CLASS, Predictions

PREDICTIONS, CONFUSIONS, LEFT_OUT, UNREADABLE = "predictions.csv", "confusions.csv", "left_out.csv", "unreadable.csv"
EXPORTS = (PREDICTIONS, CONFUSIONS, LEFT_OUT, UNREADABLE, SUMMARY, "report.html", FIGURES)
_MOST_MISTAKES = 10


def confusions(judged: pd.DataFrame) -> pd.DataFrame:
    """The number of `images` for each pair of a `label` and what was `predicted`, the commonest first."""
    counts = judged.groupby(["label", "predicted"]).size().rename("images").reset_index()
    return counts.sort_values("images", ascending=False, kind="stable")


def summarise(result: Predictions) -> dict[str, Any]:
    """What summary.json holds."""
    judged, reasons = result.judged, result.left_out
    counts = {
        "predicted": len(result.table),
        "unreadable": len(result.unreadable),
        "labelled": len(result.groups),
        "trained_on": int((reasons == TRAINED_ON).sum()),
        "of_unknown_classes": int((reasons == UNKNOWN_CLASS).sum()),
        "judged": len(judged),
    }
    measures = {} if judged.empty else _of_values(judged) if result.model.regresses else _of_classes(result)
    headline: dict[str, Any] = {
        name: measures[name] for name in ("accuracy", "r2", "mean_absolute_error") if name in measures
    }
    return {"headline": headline or {"images": len(result.table)}, "images": counts, **measures, "notes": result.notes}


def _of_values(judged: pd.DataFrame) -> dict[str, Any]:
    predicted, labels = (torch.tensor(judged[name].to_numpy(float)) for name in ("predicted", "label"))
    # R² does not change with the origin and the unit, but torchmetrics takes a small variance for none.
    mean, spread = labels.mean(), labels.std(correction=0)
    r2 = float(r2_score((predicted - mean) / spread, (labels - mean) / spread)) if len(labels.unique()) > 1 else None
    return {"r2": r2, "mean_absolute_error": float((predicted - labels).abs().mean())}


def _of_classes(result: Predictions) -> dict[str, Any]:
    judged = result.judged
    right = judged["label"] == judged["predicted"]
    groups, by_class = pd.factorize(result.groups[judged.index])[0], right.groupby(judged["label"]).mean()
    return {
        "accuracy": float(right.mean()),
        "accuracy_interval": list(accuracy_interval(right.tolist(), groups.tolist())),
        "balanced_accuracy": float(by_class.mean()),
        "mean_confidence": float(judged["confidence"].mean()),
        "class_accuracies": by_class.to_dict(),
    }


def findings(summary: dict[str, Any]) -> list[str]:
    """The sentences that the page and the terminal share."""
    counts, lines = summary["images"], []
    if "accuracy" in summary:
        low, high = summary["accuracy_interval"]
        lines.append(
            f"Accuracy: {summary['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}) on {counts['judged']} images, "
            f"with a mean confidence of {summary['mean_confidence']:.1%}."
        )
    elif "r2" in summary:
        r2 = "undefined, as the labels are all equal" if summary["r2"] is None else f"{summary['r2']:.3f}"
        lines.append(
            f"Mean absolute error: {summary['mean_absolute_error']:.4g} on {counts['judged']} images. R²: {r2}."
        )
    elif counts["labelled"]:
        lines.append("No labelled image is left to measure the model on.")
    if trained := counts["trained_on"]:
        lines.append(
            f"Left out of the measure: {trained} images that trained the model or share their groups ({LEFT_OUT})."
        )
    if unknown := counts["of_unknown_classes"]:
        lines.append(f"Left out of the measure: {unknown} images of classes that the model lacks ({LEFT_OUT}).")
    return lines


def mistakes(result: Predictions) -> Table | None:
    """The commonest confusions, if there are any."""
    if result.model.regresses or result.judged.empty:
        return None
    counts = confusions(result.judged)
    rows = counts[counts["label"] != counts["predicted"]].head(_MOST_MISTAKES).astype(str).to_numpy().tolist()
    return Table([["Label", "Mistaken for", "Images"], *rows], label_columns=2) if rows else None


def export_predictions(result: Predictions, config: PredictConfig, folder: Path) -> dict[str, Any]:
    """Writes the tables, the summary and the page, and returns the summary."""
    summary, judged, model = summarise(result), result.judged, result.model
    tables = {
        PREDICTIONS: result.table,
        LEFT_OUT: pd.DataFrame({"path": result.table["path"][result.left_out.index], "reason": result.left_out}),
        UNREADABLE: result.unreadable,
    }
    figure = None
    if len(judged) and model.quantity:
        figure = save_figure(partial(draw_values, judged, model.quantity), folder, "values")
    elif len(judged):
        tables[CONFUSIONS] = confusions(judged)
        figure = save_figure(partial(draw_confusions, tables[CONFUSIONS]), folder, "confusions")
    for name, table in tables.items():
        if len(table):
            write_text(folder / name, as_csv(table))
    write_summary(folder, summary)
    by_class = (
        [] if model.regresses else result.table.groupby("predicted")["confidence"].agg(["size", "mean"]).itertuples()
    )
    classes = [[name, str(count), f"{confidence:.1%}"] for name, count, confidence in by_class]
    write_page(
        folder,
        "studies/predicting/predictions.html",
        config,
        summary=summary,
        findings=findings(summary),
        figure=figure,
        mistakes=mistakes(result),
        classes=Table([["Predicted", "Images", "Mean confidence"], *classes]) if classes else None,
    )
    return summary
