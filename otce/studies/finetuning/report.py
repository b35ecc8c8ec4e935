"""Writes the exports of finetuning on one's own folder."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from scipy import stats

from otce.report.page import write_page
from otce.report.style import save_figure
from otce.report.text import as_csv
from otce.store.files import copy_folder, write_text
from otce.store.output import SUMMARY, write_summary
from otce.studies.finetuning.study import FinetuneResult
from otce.studies.transfer_figures import draw_features, draw_training

EXPORTS = ("model", "predictions.csv", SUMMARY, "report.html", "figures")

# What the observer saw, by moment.
type Looks = dict[str, dict[str, Any]]


def summarise(result: FinetuneResult, looks: Looks) -> dict[str, Any]:
    predictions, training = result.predictions, result.training
    right = predictions["label"] == predictions["predicted"]
    by_class = right.groupby(predictions["label"]).mean()
    interval = stats.binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
    mistakes = predictions[~right].groupby("label")["predicted"].agg(lambda names: names.mode()[0])
    return {
        "headline": {"test_accuracy": float(right.mean()), "balanced_test_accuracy": float(by_class.mean())},
        "architecture": result.model.architecture,
        "image_size": result.model.preprocessing.size,
        "method": result.config.method,
        "used_otce": result.recipe.uses_transport,
        "images": result.sizes.sum().to_dict(),
        "test_accuracy": float(right.mean()),
        "test_accuracy_interval": [float(interval.low), float(interval.high)],
        "balanced_test_accuracy": float(by_class.mean()),
        "selected": training["selected"],
        "attempts": training["attempts"],
        "largest_marginal_error": training["largest_marginal_error"],
        "probes": {
            moment: {name: value for name, value in look.items() if name != "picture"} for moment, look in looks.items()
        },
        "classes": {
            name: {**sizes, "test_accuracy": by_class.get(name), "mistaken_for": mistakes.get(name)}
            for name, sizes in result.sizes.to_dict("index").items()
        },
        "recipe": asdict(result.recipe),
        "notes": result.notes,
    }


def export_model(result: FinetuneResult, folder: Path) -> None:
    """The model and its predictions, which need no diagnostic."""
    copy_folder(result.model_folder, folder / "model")
    write_text(folder / "predictions.csv", as_csv(result.predictions))


def export_finetuned(result: FinetuneResult, looks: Looks, folder: Path) -> dict[str, Any]:
    """The summary, which it returns, and the page."""
    summary, training = summarise(result, looks), result.training
    write_summary(folder, summary)
    classes = [["Class", "Most often mistaken for", "Training", "Validation", "Test", "Test accuracy"]] + [
        [
            name,
            own["mistaken_for"] or "",
            *(str(own[part]) for part in result.sizes),
            "" if own["test_accuracy"] is None else f"{own['test_accuracy']:.1%}",
        ]
        for name, own in summary["classes"].items()
    ]
    write_page(
        folder,
        "studies/finetuning/finetuned.html",
        result.config,
        summary=summary,
        classes=classes,
        curves=save_figure(partial(draw_training, training), folder, "training") if training["curves"] else None,
        features=save_figure(partial(draw_features, looks), folder, "features") if looks else None,
    )
    return summary
