"""The study of the CVPR 2021 paper: how well does each score follow the transfer accuracy?"""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
from lightning.pytorch.loggers import Logger

from otce.data.domains import Domain, load_domains
from otce.data.readers.names import chosen
from otce.data.samples import content, fingerprints_of
from otce.data.tasks import sample_tasks, source_classes
from otce.errors import InputError
from otce.models.runtime import find_device
from otce.schema.study import FEWEST_AUXILIARY_TASKS, StudyConfig
from otce.store.cache import Cache
from otce.store.code import code_of
from otce.store.identity import job_identity, run_identity
from otce.store.keys import derive_seed
from otce.studies.correlation.analysis import StudyResult, analyse, measured_table
from otce.studies.correlation.fusion import Fusion
from otce.studies.correlation.transfers import Transfers
from otce.studies.measurements import Part
from otce.studies.plugins import load_metrics
from otce.studies.sources import CachedSource, cached_source, starting_point
from otce.studies.statistics import FEWEST_TASKS, fit_otce
from otce.studies.timing import Stopwatch
from otce.training.fit import Fitter

log = logging.getLogger(__name__)


class CorrelationStudy:
    """Making one checks the data and every setting; `measure` then does the long work."""

    def __init__(self, config: StudyConfig) -> None:
        self.config, self.stopwatch = config, Stopwatch()
        self.cache = Cache.of(config)
        find_device(config.trainer)
        self.metrics = load_metrics(config.metrics)
        with self.stopwatch.stage("checking images"):
            domains = load_domains(config.data, config.seed, self.cache)
        self.domain_names = names = [domain.name for domain in domains]
        self.fusion_targets = (
            chosen("fusion.target", config.fusion.target, names) if "fusion" in config.analyses else []
        )
        if self.fusion_targets and len(names) < 3:
            raise InputError(f"fusion needs at least three domains, for two sources a target, and has {len(names)}")
        names = chosen("source_domain", config.source_domain, names)
        learnt = [
            domain.subset(
                source_classes(domain, domains, config.pretrain.classes, config.seed),
                config.pretrain.max_images_per_class,
            )
            for domain in domains
        ]
        self.sources = [domain for domain in learnt if domain.name in names]
        self.targets = [self._as_target(domain, learnt) for domain in domains if [domain.name] != names]
        self.tasks = {target.name: sample_tasks(target, config.tasks, config.seed) for target in self.targets}
        for name in names:
            self._require_enough_tasks(name)
        if (most := max(map(len, self.tasks.values()))) < config.shards:
            raise InputError(f"shards is {config.shards}, but the classes give a target only {most} different tasks")
        self.notes = list(dict.fromkeys(note for domain in domains + self.targets for note in domain.notes))
        self.notes += [
            f"{name}: its classes give only {len(tasks)} different tasks."
            for name, tasks in self.tasks.items()
            if len(tasks) < config.tasks.count
        ]
        self.initial_weights, self.image_size = starting_point(config.backbone)
        images = [[one.name, one.classes, content(one.train), content(one.test)] for one in domains]
        self.code = code_of(type(self), *(metric.code for metric in self.metrics))
        self.whole = run_identity(config, self.code, images, self.initial_weights)
        self.identity = job_identity(config, self.whole)

    def _as_target(self, domain: Domain, learnt: list[Domain]) -> Domain:
        """`learnt` has what each domain's source trains on, in this job or in another."""
        config = self.config
        if config.tasks.repeat:
            domain = domain.split_again(config.data.test_fraction, derive_seed(config.seed, config.tasks.repeat))
        # For every source alike, so that all are judged on the same images.
        seen = fingerprints_of(*(other.train for other in learnt if other.name != domain.name))
        domain = domain.tested_without(seen, "train another domain's source")
        return domain.subset(domain.classes, config.tasks.max_images_per_class, config.tasks.shots)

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

    def run(self) -> StudyResult:
        return analyse(self.config, self.measure(None)[0])

    def measure(self, logger: Logger | None) -> tuple[Part, dict[str, Path]]:
        """This job's transfers, and its sources' folders."""
        config, fitter = self.config, Fitter(self.config.trainer, logger)
        for note in self.notes:
            log.warning(note)
        details: dict[str, Any] = {
            "metrics": [metric.name for metric in self.metrics],
            "image_size": self.image_size,
            "tasks": {target: list(map(asdict, tasks)) for target, tasks in self.tasks.items()},
            "sources": {},
        }
        part = Part("correlation", self.whole, {name: [] for name in self.domain_names}, details)
        folders, fused = {}, []
        for number, domain in enumerate(self.sources, 1):
            log.info("Source %d of %d: %s, %d classes", number, len(self.sources), domain.name, len(domain.classes))
            source = cached_source(domain, self.initial_weights, config, self.cache, fitter, self.stopwatch)
            fused += [source] if self.fusion_targets else []
            folders[domain.name], part.models[domain.name] = source.folder, source.model_key
            details["sources"][domain.name] = {
                "classes": domain.classes,
                "training_images": source.model.provenance["images"],
                "scored_samples": len(source.model.labels),
                "test_accuracy": source.accuracy_on(domain),
            }
            for target in self.targets:
                if target.name != domain.name:
                    self._add_transfers(source, target, part)
        if self.fusion_targets:
            details["fusion"] = self._fusion(fused, measured_table(part))
        details["notes"] = self.notes + self.cache.ledger.kept
        return part, folders

    def _add_transfers(self, source: CachedSource, target: Domain, part: Part) -> None:
        config, every, plan = self.config, self.tasks[target.name], part.plan[source.name]
        tasks = every[config.shard :: config.shards]
        log.info("  to %s: %d tasks", target.name, len(tasks))
        for task, row in zip(tasks, Transfers(source, target, tasks, config).measure(self.metrics), strict=True):
            part.add(source.name, len(plan) + task.index, row)
        plan += [task.index for task in every]

    def _fusion(self, sources: list[CachedSource], transfers: pd.DataFrame) -> list[dict[str, Any]]:
        transfers = transfers.assign(otce=fit_otce(transfers)[0])
        fusions = (
            Fusion(sources, target, self.tasks[target.name], self.config)
            for target in self.targets
            if target.name in self.fusion_targets
        )
        return [row for fusion in fusions for row in fusion.measure(transfers, self.initial_weights)]
