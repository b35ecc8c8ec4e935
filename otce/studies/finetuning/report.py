"""Writes the exports of finetuning on one's own folder."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from otce.report.near_copies import NEAR_COPIES, copy_counts, write_near_copies
from otce.report.page import write_page
from otce.report.style import save_figure
from otce.report.text import Table, as_csv
from otce.store.files import copy_folder, write_text
from otce.store.output import SUMMARY, write_summary
from otce.studies.finetuning.interval import accuracy_interval
from otce.studies.finetuning.study import FinetuneResult
from otce.studies.near_copies import without_leaked
from otce.studies.transfer_figures import draw_features, draw_training

EXPORTS = ("model", "predictions.csv", NEAR_COPIES, SUMMARY, "report.html", "figures")

# The diagnostics of the features, by when they were taken: "before", "after_stage" or "after_finetune".
type Diagnostics = dict[str, dict[str, Any]]


def summarise(result: FinetuneResult, diagnostics: Diagnostics) -> dict[str, Any]:
    """What summary.json holds: the test accuracy overall and by class, and how the weights were chosen."""
    predictions, training = result.predictions, result.training
    right = predictions["label"] == predictions["predicted"]
    by_class = right.groupby(predictions["label"]).mean()
    mistakes = predictions[~right].groupby("label")["predicted"].agg(lambda names: names.mode()[0])
    return {
        "headline": {"test_accuracy": float(right.mean()), "balanced_test_accuracy": float(by_class.mean())},
        "architecture": result.model.architecture,
        "image_size": result.model.preprocessing.size,
        "method": result.config.method,
        "used_otce": result.recipe.uses_transport,
        "images": result.sizes.sum().to_dict(),
        "test_accuracy": float(right.mean()),
        "test_accuracy_interval": list(accuracy_interval(right.tolist(), result.test_groups)),
        "balanced_test_accuracy": float(by_class.mean()),
        "near_copies": copy_counts(result.copies) | without_leaked(right, result.leaked),
        "selected": training["selected"],
        "attempts": training["attempts"],
        "largest_marginal_error": training["largest_marginal_error"],
        "probes": {
            when: {name: value for name, value in measures.items() if name != "picture"}
            for when, measures in diagnostics.items()
        },
        "classes": {
            name: {**sizes, "test_accuracy": by_class.get(name), "mistaken_for": mistakes.get(name)}
            for name, sizes in result.sizes.to_dict("index").items()
        },
        "recipe": asdict(result.recipe),
        "notes": result.notes,
    }


def export_model(result: FinetuneResult, folder: Path) -> None:
    """Writes the model and its predictions, which need no diagnostic."""
    copy_folder(result.model_folder, folder / "model")
    write_text(folder / "predictions.csv", as_csv(result.predictions))


def export_finetuned(result: FinetuneResult, diagnostics: Diagnostics, folder: Path) -> dict[str, Any]:
    """Writes the summary and the page, and returns the summary."""
    summary, training = summarise(result, diagnostics), result.training
    write_summary(folder, summary)
    write_near_copies(result.copies, folder)
    classes = [["Class", "Most often mistaken for", "Training", "Validation", "Test", "Test accuracy"]] + [
        [
            name,
            figures["mistaken_for"] or "",
            *(str(figures[part]) for part in result.sizes),
            "" if figures["test_accuracy"] is None else f"{figures['test_accuracy']:.1%}",
        ]
        for name, figures in summary["classes"].items()
    ]
    write_page(
        folder,
        "studies/finetuning/finetuned.html",
        result.config,
        summary=summary,
        near_copies=result.examples,
        classes=Table(classes, label_columns=2),
        curves=save_figure(partial(draw_training, training), folder, "training") if training["curves"] else None,
        features=save_figure(partial(draw_features, diagnostics), folder, "features") if diagnostics else None,
    )
    return summary
