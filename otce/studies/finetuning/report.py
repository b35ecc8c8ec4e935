"""Writes the exports of finetuning on one's own images."""

import shlex
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from otce.models.export import EXPORTED, export_model, usage
from otce.report.near_copies import NEAR_COPIES, copy_counts, write_near_copies
from otce.report.page import write_page
from otce.report.style import save_figure
from otce.report.text import Table, as_csv
from otce.store.files import copy_folder, write_text
from otce.store.output import SUMMARY, write_summary
from otce.studies.finetuning.evidence import Comparison, compare
from otce.studies.finetuning.interval import accuracy_interval, r2_interval
from otce.studies.finetuning.study import FinetuneResult
from otce.studies.finetuning.wording import comparison_table, how_good, what_is_shipped, why_it_was_chosen
from otce.studies.near_copies import without_leaked
from otce.studies.predicting.figures import draw_values
from otce.studies.transfer_figures import draw_training

EXPORTS = ("model", *EXPORTED, "predictions.csv", NEAR_COPIES, SUMMARY, "report.html", "figures")


def predictions_of(result: FinetuneResult) -> pd.DataFrame:
    """One row for each test image, under the model that was measured."""
    images, outputs = result.test.images, result.test.outputs.double()
    if images.values is not None:
        columns: dict[str, Any] = {"label": images.values.numpy(), "predicted": outputs[:, 0].numpy()}
    else:
        confidence, predicted = outputs.softmax(1).max(1)
        columns = {
            "label": [sample.label for sample in images.samples],
            "predicted": [images.classes[label] for label in predicted.tolist()],
            "confidence": confidence.numpy(),
        }
    return pd.DataFrame({"path": result.test_names} | columns)


def summarise(result: FinetuneResult) -> dict[str, Any]:
    """What summary.json holds: what was shipped and why, and its result on the test images."""
    chosen, attempts, model = result.selection.chosen, result.selection.attempts, result.model
    return (_of_values if model.regresses else _of_classes)(result) | {
        "shipped": {
            "weights": "finetuned" if chosen else "frozen",
            "images": model.provenance["images"],
            "refit": result.is_refit,
            "temperature": model.provenance.get("temperature"),
        },
        "architecture": model.architecture,
        "image_size": model.preprocessing.size,
        "licence": model.licence,
        "method": result.config.method,
        "used_otce": bool(chosen and chosen.recipe.uses_transport),
        "images": {"train": len(result.train), "test": len(result.test.images)},
        "attempts": [
            {"learning_rate": one.recipe.finetune.learning_rate, "chosen": one is chosen} | _paired(one.comparison)
            for one in attempts
            if one.comparison
        ],
        "test_comparison": _paired(compare(result.test, result.frozen_test)) if chosen else None,
        "largest_marginal_error": result.training.get("largest_marginal_error"),
        "recipe": asdict(chosen.recipe) if chosen else None,
        "notes": result.notes,
    }


def _paired(comparison: Comparison) -> dict[str, Any]:
    return {
        "images": comparison.images,
        "frozen": comparison.rival_score,
        "finetuned": comparison.score,
        "difference": comparison.score - comparison.rival_score,
        "interval": comparison.interval,
    }


def _groups(result: FinetuneResult) -> list[int] | None:
    return None if (groups := result.test.images.groups) is None else groups.tolist()


def _of_classes(result: FinetuneResult) -> dict[str, Any]:
    predictions = predictions_of(result)
    right = predictions["label"] == predictions["predicted"]
    by_class = right.groupby(predictions["label"]).mean()
    mistakes = predictions[~right].groupby("label")["predicted"].agg(lambda names: names.mode()[0])
    headline = {"test_accuracy": float(right.mean()), "balanced_test_accuracy": float(by_class.mean())}
    return {
        "headline": headline,
        **headline,
        "test_accuracy_interval": list(accuracy_interval(right.tolist(), _groups(result))),
        "near_copies": copy_counts(result.copies) | without_leaked(right, result.leaked),
        "classes": {
            name: {
                "train": len(rows),
                "test": len(result.test.images.class_rows[name]),
                "test_accuracy": by_class.get(name),
                "mistaken_for": mistakes.get(name),
            }
            for name, rows in result.train.class_rows.items()
        },
    }


def _of_values(result: FinetuneResult) -> dict[str, Any]:
    errors = result.test.errors.numpy()
    headline = {"test_r2": result.test.score, "test_mean_absolute_error": float((errors**0.5).mean())}
    return {
        "headline": headline,
        **headline,
        "test_r2_interval": r2_interval(errors, predictions_of(result)["label"], _groups(result)),
        "near_copies": copy_counts(result.copies) | {"leaked_test_images": sum(result.leaked)},
    }


def save_model(result: FinetuneResult, folder: Path) -> None:
    """Writes the model and the test images' predictions."""
    # By a copy, which replaces each file whole.
    with TemporaryDirectory() as scratch:
        result.model.save(scratch)
        copy_folder(Path(scratch), folder / "model")
    write_text(folder / "predictions.csv", as_csv(predictions_of(result)))


def export_finetuned(result: FinetuneResult, folder: Path) -> str:
    """Writes any further formats, the summary and the page. Returns the page's first lines, for the terminal."""
    exported = export_model(result.model, result.config.export, folder)
    summary, regresses = summarise(result), result.model.regresses
    write_near_copies(result.copies, folder)
    verdict = [what_is_shipped(summary), how_good(summary), why_it_was_chosen(result)]
    scatter = partial(draw_values, predictions_of(result), result.model.outputs[0])
    has_curves = result.training.get("curves")
    write_page(
        folder,
        "studies/finetuning/finetuned.html",
        result.config,
        summary=summary,
        verdict=verdict,
        # The page is made to be shared, so it names no path of this machine.
        command=_predict_command(Path("model") if folder.is_absolute() else folder / "model"),
        is_from_here=folder.is_absolute(),
        exported={path.name: usage(path) for path in exported},
        comparison=comparison_table(summary),
        near_copies=result.examples,
        classes=None if regresses else _class_table(summary["classes"]),
        scatter=save_figure(scatter, folder, "values") if regresses else None,
        curves=save_figure(partial(draw_training, result.training), folder, "training") if has_curves else None,
    )
    write_summary(folder, summary)
    places = [f"Model: {folder / 'model'}", *(f"Export: {path}" for path in exported)]
    return "\n".join([*places, *verdict, f"Predict with: {_predict_command(folder / 'model')}"])


def _predict_command(model: Path) -> str:
    return shlex.join(["otce-predict", f"model={model}", "images=new/images"])


def _class_table(classes: dict[str, dict[str, Any]]) -> Table:
    header = ["Class", "Most often mistaken for", "Training", "Test", "Test accuracy"]
    rows = [
        [
            name,
            figures["mistaken_for"] or "",
            str(figures["train"]),
            str(figures["test"]),
            "" if figures["test_accuracy"] is None else f"{figures['test_accuracy']:.1%}",
        ]
        for name, figures in classes.items()
    ]
    return Table([header, *rows], label_columns=2)
