"""Says what was shipped, how good it is and why it was chosen, for the page and the terminal alike."""

from typing import Any

from otce.report.text import Table
from otce.schema.finetune import FINETUNED
from otce.studies.finetuning.study import FinetuneResult


def what_is_shipped(summary: dict[str, Any]) -> str:
    """One sentence."""
    shipped = summary["shipped"]
    how = "finetuned on" if shipped["weights"] == FINETUNED else "frozen, with a linear head fitted to"
    images = f"{'all ' * shipped['refit']}{shipped['images']} images"
    return f"Shipped: {summary['architecture']} at {summary['image_size']} px, {how} {images}."


def how_good(summary: dict[str, Any]) -> str:
    """The test result, and which model it belongs to."""
    regresses, images = "test_r2" in summary, summary["images"]
    key = "test_r2" if regresses else "test_accuracy"
    figure = f"Test {'R²' if regresses else 'accuracy'}: {_score(summary[key], regresses)}"
    if interval := summary[f"{key}_interval"]:
        figure += f" (95% interval {' to '.join(_score(end, regresses) for end in interval)})"
    if regresses:
        figure += f", with a mean absolute error of {summary['test_mean_absolute_error']:.3g},"
    if not summary["shipped"]["refit"]:
        return f"{figure} on {images['test']} images that played no part in this training."
    return (
        f"{figure} on {images['test']} images. That is of a model made in the same way from the other "
        f"{images['train']}. The shipped one has learnt the test images too; refit=false ships the measured one."
    )


def why_it_was_chosen(result: FinetuneResult) -> str:
    """The paired difference on the validation images, or why there is none."""
    config, selection, regresses = result.config, result.selection, result.model.regresses
    if config.recipes[config.method].is_tuned_head:
        return f"Finetuning was not tried, as method={config.method} asks for the head alone."
    attempt = selection.chosen or next(iter(selection.attempts), None)
    if not result.has_folds:
        return "No training image was held out, so finetuning and the frozen head were not compared."
    if not (attempt and (paired := attempt.comparison)):
        return "Finetuning was not tried: the frozen head made no mistake on held-out images, so no gain could show."
    difference = _difference(paired.score - paired.rival_score, paired.interval, regresses)
    found = (
        f"On {paired.images} validation images, finetuning reached {_score(paired.score, regresses)} and the frozen "
        f"head {_score(paired.rival_score, regresses)}, a paired difference of {difference}."
    )
    if not selection.chosen:
        return f"{found} That is too little evidence of a gain, so the source's weights stay."
    return found if paired.wins else f"{found} That is too little evidence of a gain, but ship={FINETUNED} asks for it."


def comparison_table(summary: dict[str, Any]) -> Table | None:
    """Finetuning beside the frozen head: each attempt on validation images, and any chosen one on test images."""
    named = [
        (f"Validation, at a learning rate of {one['learning_rate']:g}{' (chosen)' * one['chosen']}", one)
        for one in summary["attempts"]
    ]
    named += [("Test, which chose nothing", paired)] if (paired := summary["test_comparison"]) else []
    regresses = "test_r2" in summary
    rows = [
        [
            name,
            str(one["images"]),
            *(_score(one[kind], regresses) for kind in ("frozen", "finetuned")),
            _difference(one["difference"], one["interval"], regresses),
        ]
        for name, one in named
    ]
    return Table([["Held out for", "Images", "Frozen head", "Finetuned", "Paired difference"], *rows]) if rows else None


def _score(value: float, regresses: bool) -> str:
    return f"{value:z.3f}" if regresses else f"{value:.1%}"


def _difference(difference: float, interval: tuple[float, float] | None, regresses: bool) -> str:
    def signed(value: float) -> str:
        return f"{value:+z.3f}" if regresses else f"{100 * value:+z.1f}"

    ends = f" (95% interval {' to '.join(map(signed, interval))})" if interval else ""
    return f"{signed(difference)} {'in R²' if regresses else 'points'}{ends}"
