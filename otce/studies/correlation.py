"""The study of the CVPR 2021 paper: how well does each score follow the transfer accuracy?"""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from lightning.pytorch.loggers import Logger

from otce.config.study import FEWEST_AUXILIARY_TASKS, TABLE_COLUMNS, StudyConfig
from otce.data.domains import content, load_domains
from otce.data.folders import chosen
from otce.data.tasks import Task, sample_tasks, source_classes
from otce.errors import InputError
from otce.models.backbones import build_backbone
from otce.models.runtime import find_device
from otce.models.weights import weights_digest
from otce.store.cache import Cache
from otce.store.files import user_path
from otce.store.identity import run_identity
from otce.studies.auxiliary import auxiliary_table
from otce.studies.fusion import Fusion
from otce.studies.plugins import load_metrics
from otce.studies.selection import selection_table
from otce.studies.sources import CachedSource
from otce.studies.statistics import FEWEST_TASKS, correlation_table, fit_otce
from otce.studies.timing import Stopwatch
from otce.studies.transfers import Transfers
from otce.training.fit import Fitter

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyResult:
    config: StudyConfig
    transfers: pd.DataFrame
    metrics: list[str]
    correlations: pd.DataFrame
    sources: dict[str, dict[str, Any]]
    source_folders: dict[str, Path]
    tasks: dict[str, list[Task]]
    image_size: int
    notes: list[str]
    # Like `transfers`: the time of each score, of the `accuracy`, and of `embedding` the target's samples.
    seconds: pd.DataFrame
    analyses: dict[str, pd.DataFrame]


class CorrelationStudy:
    """Making one checks the data and every setting; `run` then does the long work."""

    def __init__(self, config: StudyConfig) -> None:
        self.config, self.stopwatch = config, Stopwatch()
        self.cache = Cache(user_path(config.cache_dir).absolute())
        find_device(config.trainer)
        self.metrics = load_metrics(config.metrics)
        with self.stopwatch.stage("checking images"):
            domains = load_domains(config.data, config.seed, self.cache)
        names = [domain.name for domain in domains]
        self.fusion_targets = (
            chosen("fusion.target", config.fusion.target, names) if "fusion" in config.analyses else []
        )
        if self.fusion_targets and len(names) < 3:
            raise InputError(f"fusion needs at least three domains, for two sources a target, and has {len(names)}")
        names = chosen("source_domain", config.source_domain, names)
        self.sources = [
            domain.subset(
                source_classes(domain, domains, config.pretrain.classes, config.seed),
                config.pretrain.max_images_per_class,
            )
            for domain in domains
            if domain.name in names
        ]
        self.targets = [
            domain.subset(domain.classes, config.tasks.max_images_per_class, config.tasks.shots)
            for domain in domains
            if [domain.name] != names
        ]
        self.tasks = {target.name: sample_tasks(target, config.tasks, config.seed) for target in self.targets}
        for name in names:
            self._require_enough_tasks(name)
        self.notes = [note for domain in domains for note in domain.notes]
        self.notes += [
            f"{name}: its classes give only {len(tasks)} different tasks."
            for name, tasks in self.tasks.items()
            if len(tasks) < config.tasks.count
        ]
        backbone = build_backbone(config.backbone)
        self.image_size = backbone.preprocessing.size
        self.initial_weights = weights_digest(backbone.module) if config.backbone.pretrained else "seeded"

    def _require_enough_tasks(self, source: str) -> None:
        config = self.config.tasks
        tasks = [task for target, own in self.tasks.items() if target != source for task in own]
        auxiliary = sum(task.auxiliary for task in tasks)
        given = (
            f"of the {len(tasks)} tasks that tasks.count and the classes give source {source}, "
            f"tasks.auxiliary_fraction={config.auxiliary_fraction:g} leaves"
        )
        if config.auxiliary_fraction and auxiliary < FEWEST_AUXILIARY_TASKS:
            raise InputError(
                f"{given} {auxiliary} auxiliary tasks, and fitting OTCE needs {FEWEST_AUXILIARY_TASKS}: "
                "raise either, or set tasks.auxiliary_fraction=0 for the paper's fixed weights"
            )
        if (judged := len(tasks) - auxiliary) < FEWEST_TASKS:
            raise InputError(f"{given} {judged} tasks to judge the metrics on, and a correlation needs {FEWEST_TASKS}")

    @property
    def identity(self) -> str:
        images = [
            [domain.name, domain.classes, content(domain.train), content(domain.test)]
            for domain in (*self.sources, *self.targets)
        ]
        return run_identity(self.config, images, self.initial_weights, [metric.key for metric in self.metrics])

    def run(self, logger: Logger | None = None) -> StudyResult:
        config, fitter = self.config, Fitter(self.config.trainer, logger)
        for note in self.notes:
            log.warning(note)
        rows: list[dict[str, Any]] = []
        seconds: list[dict[str, float]] = []
        sources, folders, fused = {}, {}, []
        for number, domain in enumerate(self.sources, 1):
            log.info("Source %d of %d: %s, %d classes", number, len(self.sources), domain.name, len(domain.classes))
            source = CachedSource.of(domain, self.initial_weights, config, self.cache, fitter, self.stopwatch)
            fused += [source] if self.fusion_targets else []
            folders[domain.name] = source.folder
            sources[domain.name] = {
                "classes": domain.classes,
                "training_images": source.model.provenance["images"],
                "scored_samples": len(source.model.labels),
                "test_accuracy": source.accuracy_on(domain),
            }
            for target in self.targets:
                if target.name != domain.name:
                    log.info("  to %s: %d tasks", target.name, len(self.tasks[target.name]))
                    found, took = Transfers(source, target, self.tasks[target.name], config).rows(self.metrics)
                    rows += found
                    seconds += took

        transfers = pd.DataFrame(rows)
        transfers["otce"], models = fit_otce(transfers)
        for name, model in models.items():
            sources[name]["otce"] = asdict(model)
        plugged = [metric.name for metric in self.metrics]
        transfers, metrics = transfers[[*TABLE_COLUMNS, *plugged]], ["otce", *plugged]
        with self.stopwatch.stage("statistics"):
            correlations = correlation_table(transfers, metrics, config.seed)
            analyses = {name: self._analysis(name, transfers, metrics, fused) for name in config.analyses}
        return StudyResult(
            config,
            transfers,
            metrics,
            correlations,
            sources,
            folders,
            self.tasks,
            self.image_size,
            self.notes,
            pd.DataFrame(seconds),
            analyses,
        )

    def _analysis(
        self, name: str, transfers: pd.DataFrame, metrics: list[str], sources: list[CachedSource]
    ) -> pd.DataFrame:
        if name == "selection":
            return selection_table(transfers, metrics)
        if name == "auxiliary":
            return auxiliary_table(transfers, self.config.seed)
        fusions = (
            Fusion(sources, target, self.tasks[target.name], self.config)
            for target in self.targets
            if target.name in self.fusion_targets
        )
        return pd.DataFrame([row for fusion in fusions for row in fusion.rows(transfers, self.initial_weights)])
