"""Each metric's correlation beside its time, and scoring beside retraining."""

import pandas as pd

from otce.report.section import Section
from otce.report.text import Table, duration, number, strict_mean
from otce.report.titles import title
from otce.studies.correlation.analysis import StudyResult


def _mean(values: pd.Series[float]) -> str:
    """A saturated score has no correlation, and the others still count."""
    return number(values.mean()) + (f" ({values.count()} of {len(values)})" if 0 < values.count() < len(values) else "")


def comparison_section(result: StudyResult) -> Section:
    """A table of the metrics, best first, and one of the time to score a task beside the time to transfer to it."""
    pairs = result.seconds.groupby([result.transfers["source"], result.transfers["target"]])
    # The median leaves out the pair whose time includes loading the libraries.
    seconds = pairs.mean().median()
    pooled = result.correlations["target"].isna()
    across, within = (result.correlations[rows].groupby("metric") for rows in (pooled, ~pooled))
    metrics = [["Metric", "Pearson r", "Spearman", "Pearson r within targets", "Time a task"]]
    # A mean that leaves a source out does not compare with the others, so it comes last.
    for metric in across["pearson"].agg(strict_mean).sort_values(ascending=False).index:
        correlations = (
            *(across.get_group(metric)[name] for name in ("pearson", "spearman")),
            within.get_group(metric)["pearson"],
        )
        metrics.append([title(metric), *map(_mean, correlations), duration(seconds[metric])])

    config, embedding, truth = result.config, seconds["embedding"], seconds["accuracy"]
    scoring = embedding + seconds["otce"]
    works = {"F-OTCE, from the target's images": scoring}
    if config.recipe:
        works[f"Transferring by the method {config.ground_truth}"] = truth
    else:
        works["Retraining the head, with each image embedded once"] = embedding + truth
        again = f"Retraining the head, with each image embedded in each of {config.head.epochs} epochs (estimated)"
        works[again] = config.head.epochs * embedding + truth
    speed = [["Work", "Time a task", "Times that of F-OTCE"]]
    speed += [[work, duration(took), f"{took / scoring:.1f}"] for work, took in works.items()]
    times = {"embedding": embedding, config.ground_truth: truth, "metrics": seconds[result.metrics].to_dict()}
    return Section({"metrics": Table(metrics), "speed": Table(speed)}, values={"seconds": times})
