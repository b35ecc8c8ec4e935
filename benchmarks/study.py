"""Office-31's standard study after pretraining and feature extraction, beside a plain loop over its tasks."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import otce
from benchmarks.configs import configure
from benchmarks.features import Labelled
from benchmarks.heads import plain_loop
from benchmarks.peers import cost_matrix, entropy_score, pot_exact
from benchmarks.timing import beside, print_header, print_row, timed
from otce.report.text import duration
from otce.schema.study import StudyConfig
from otce.studies.correlation.study import CorrelationStudy
from otce.studies.correlation.transfers import Transfers, evaluated, task_rows
from otce.studies.sources import head_accuracy
from otce.training.fit import Fitter
from otce.training.heads.linear import HeadTask


def _pairs(study: CorrelationStudy) -> list[Transfers]:
    """With their features read."""
    fitter, pairs = Fitter(study.config.trainer), []
    for domain in study.sources:
        source, _ = study.source(domain, fitter)
        head_accuracy(source, domain.test, domain.name)
        targets = (target for target in study.targets if target.name != domain.name)
        pairs += [Transfers(study, source, domain, one, study.tasks[one.name], fitter) for one in targets]
    for pair in pairs:
        _ = pair.probabilities, pair.test_features
    return pairs


def _loop(pairs: list[Transfers]) -> list[float]:
    """The paper's four metrics and the accuracy. LEEP, NCE and H-score are our own."""
    accuracies = []
    for pair in pairs:
        model, features = pair.source.model, pair.embedded.features
        source = Labelled(model.features.numpy(), model.labels.numpy())
        for task, rows, split in zip(pair.tasks, pair.rows, pair.splits, strict=True):
            labels, test = split.train.labels, pair.test_features[task_rows(pair.target.test, task)]
            target = Labelled(features[rows].numpy(), labels.numpy())
            cost = cost_matrix(source, target)
            a, b = (np.full(size, 1 / size) for size in cost.shape)
            plan = pot_exact(cost, a, b, 0)
            _ = (plan * cost).sum(), entropy_score(plan, source, target), otce.h_score(*target)
            _ = otce.leep(pair.probabilities[rows], labels), otce.nce(pair.probabilities[rows].argmax(1), labels)
            with torch.enable_grad():
                head = plain_loop(features, HeadTask(rows, labels, len(task.classes), task.seed), pair.config.head)
            accuracies.append(evaluated(head.logits(test), split.test.labels, "")["accuracy"])
    return accuracies


def run(office31: Path) -> None:
    logging.disable(logging.WARNING)
    config = configure("train", StudyConfig, ["experiment=office31_standard", f"data.root={office31}", "budget=cpu"])
    pairs = _pairs(study := CorrelationStudy(config))
    with TemporaryDirectory() as folder:
        for stage in ("images", "sources", "features"):
            shutil.copytree(study.cache.root / stage, Path(folder, study.cache.root.name, stage))
        fresh = CorrelationStudy(replace(config, cache_dir=folder))
        ours, result = timed(fresh.run)
    theirs, accuracies = timed(lambda: _loop(pairs))
    print_header("Transfers", "The study, with its statistics", "A plain loop", "Largest gap in accuracy")
    gap = np.abs(result.transfers["accuracy"] - accuracies).max()
    print_row(len(accuracies), duration(ours), beside(theirs, ours), f"{gap:.3f}")
    print(f"\n{fresh.stopwatch}")
