"""Writes the exports of a source that was pretrained on one's own images."""

from pathlib import Path

from otce.report.near_copies import NEAR_COPIES, copy_counts, write_near_copies
from otce.report.page import write_page
from otce.store.files import copy_folder
from otce.store.output import SUMMARY, write_summary
from otce.studies.pretraining.study import PretrainingResult

EXPORTS = ("sources", NEAR_COPIES, SUMMARY, "report.html")


def export_source(result: PretrainingResult, folder: Path) -> Path:
    """Writes the source, the summary and the page, and returns the saved source's folder."""
    saved = folder / "sources" / result.name
    copy_folder(result.folder, saved)
    summary = {
        "headline": {"test_accuracy": result.test_accuracy},
        "classes": result.classes,
        "images": {"train": result.training_images, "test": result.test_images},
        "near_copies": copy_counts(result.copies) | result.leak,
        "notes": result.notes,
    }
    write_near_copies(result.copies, folder)
    write_summary(folder, summary)
    write_page(folder, "studies/pretraining/source.html", result.config, result=result)
    return saved
