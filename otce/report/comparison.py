"""Each metric's correlation beside its time, and scoring beside retraining."""

from otce.report.section import Section
from otce.report.tables import title
from otce.report.text import duration, number
from otce.studies.correlation import StudyResult


def comparison_section(result: StudyResult) -> Section:
    pairs = result.seconds.groupby([result.transfers["source"], result.transfers["target"]])
    # The median leaves out the pair whose time includes loading the libraries.
    seconds = pairs.mean().median()
    pooled = result.correlations["target"].isna()
    across, within = (
        result.correlations[rows].groupby("metric")[["pearson", "spearman"]].mean(skipna=False)
        for rows in (pooled, ~pooled)
    )
    metrics = [["Metric", "Pearson r", "Spearman", "Pearson r within targets", "Time a task"]]
    for metric in across["pearson"].sort_values(ascending=False).index:
        found = across["pearson"][metric], across["spearman"][metric], within["pearson"][metric]
        metrics.append([title(metric), *map(number, found), duration(seconds[metric])])

    config, embedding, truth = result.config, seconds["embedding"], seconds["accuracy"]
    scoring = embedding + seconds["otce"]
    works = {"OTCE, from images": scoring}
    if config.ground_truth == "finetune":
        works["Finetuning"] = truth
    else:
        works["Retraining the head, with each image embedded once"] = embedding + truth
        again = f"Retraining the head, with each image embedded in each of {config.head.epochs} epochs (estimated)"
        works[again] = config.head.epochs * embedding + truth
    speed = [["Work", "Time a task", "Times that of OTCE"]]
    speed += [[work, duration(took), f"{took / scoring:.1f}"] for work, took in works.items()]
    times = {"embedding": embedding, config.ground_truth: truth, "metrics": seconds[result.metrics].to_dict()}
    return Section({"metrics": metrics, "speed": speed}, values={"seconds": times})
