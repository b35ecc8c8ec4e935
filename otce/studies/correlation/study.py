"""The study of the CVPR 2021 paper: how well does each score follow the transfer accuracy?"""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from otce.data.domains import load_domains, split_again
from otce.data.readers.names import chosen, plain
from otce.data.splits import Split
from otce.data.tasks import sample_tasks, source_classes
from otce.errors import InputError
from otce.models.feature_cache import FeatureCache
from otce.schema.study import FEWEST_AUXILIARY_TASKS, StudyConfig
from otce.store.keys import derive_seed
from otce.studies.correlation.analysis import StudyResult, analyse, measured_table
from otce.studies.correlation.fusion import Fusion
from otce.studies.correlation.near_copies import DomainCopies
from otce.studies.correlation.transfers import Transfers
from otce.studies.measurements import Part
from otce.studies.plugins import load_metrics
from otce.studies.sources import Pretrainer, head_accuracy
from otce.studies.statistics import FEWEST_TASKS, fit_otce
from otce.studies.workflow import Workflow
from otce.training.fit import Fitter

log = logging.getLogger(__name__)


class CorrelationStudy(Workflow[StudyConfig]):
    """Pretrains a source on each domain, and measures and scores its transfers to tasks of the other domains."""

    def __init__(self, config: StudyConfig) -> None:
        super().__init__(config)
        self.metrics, self.copies = load_metrics(config.metrics), DomainCopies(config, self.cache)
        with self.stopwatch.stage("checking images"):
            domains = load_domains(
                config.data, config.seed, self.cache, self.image_limit, config.labelling, regroup=self.copies.grouped
            )
        self.domain_names = names = [domain.name for domain in domains]
        self.fusion_targets = (
            chosen("fusion.target", config.fusion.target, names) if "fusion" in config.analyses else []
        )
        if self.fusion_targets and len(names) < 3:
            raise InputError(f"fusion needs at least three domains, for two sources a target, and has {len(names)}")
        names = chosen("source_domain", config.source_domain, names)
        self.pretrainer = Pretrainer(config.backbone, config.seed)
        domains = [one.without(self.pretrainer.start.seen, "trained the starting model").testable() for one in domains]
        learnt = []
        for domain in domains:
            # A domain with too few classes for a source can still be this job's target.
            count = config.pretrain.classes
            count = count if domain.name in names else count and min(count, len(domain.classes))
            classes = source_classes(domain, domains, count, config.seed)
            learnt.append(domain.of_classes(classes, config.pretrain.max_images_per_class))
        self.sources = [domain for domain in learnt if domain.name in names]
        self.targets = [self._as_target(domain, learnt) for domain in domains if [domain.name] != names]
        self.tasks = {target.name: sample_tasks(target, config.tasks, config.seed) for target in self.targets}
        for name in names:
            self._require_enough_tasks(name)
        if (most := max(map(len, self.tasks.values()))) < config.shards:
            raise InputError(f"shards is {config.shards}, but the classes give a target only {most} different tasks")
        self.notes = list(dict.fromkeys(note for domain in domains + self.targets for note in domain.notes))
        self.notes += self.pretrainer.notes
        self.notes += [note for domain in self.targets for note in self.copies.leak_notes(domain)]
        self.notes += [
            f"{name}: its classes give only {len(tasks)} different tasks."
            for name, tasks in self.tasks.items()
            if len(tasks) < config.tasks.count
        ]
        images = [[one.name, one.classes, one.train.key, one.test.key] for one in domains]
        self.identify([images, self.pretrainer.key], self.pretrainer.code, *(metric.code for metric in self.metrics))

    def _as_target(self, domain: Split, learnt: list[Split]) -> Split:
        """`learnt` has what each domain's source trains on, in this job or in another."""
        config = self.config
        if config.tasks.repeat:
            seed = derive_seed(config.seed, config.tasks.repeat)
            domain = split_again(domain, config.data.test_fraction, seed, self.copies.pooled)
        # For every source alike, so that all are judged on the same images.
        seen = self.pretrainer.start.seen.union(
            *(other.train.fingerprints for other in learnt if other.name != domain.name)
        )
        domain = domain.without(seen, "train another domain's source").testable()
        return domain.of_classes(domain.classes, config.tasks.max_images_per_class, config.tasks.shots)

    def _require_enough_tasks(self, source: str) -> None:
        config = self.config.tasks
        tasks = [task for target, drawn in self.tasks.items() if target != source for task in drawn]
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
        """Measures and analyses, and writes nothing but the cache."""
        return analyse(self.config, self.measure(Fitter(self.config.trainer, self.config.callbacks))[0])

    def source(self, domain: Split, fitter: Fitter) -> tuple[FeatureCache, Path]:
        """The domain's source, which is trained unless it is cached, and its folder."""
        config, seed = self.config, derive_seed(self.config.seed, "pretrain", plain(domain.name))
        with self.stopwatch.stage("pretraining"):
            model, folder = self.pretrainer.source(
                domain.name, domain.train, config.pretrain.with_crops(), seed, self.cache, fitter
            )
        return FeatureCache(model, self.cache, config.trainer), folder

    def measure(self, fitter: Fitter) -> tuple[Part, dict[str, Path]]:
        """This job's transfers, and its sources' folders."""
        for note in self.notes:
            log.warning(note)
        details: dict[str, Any] = {
            "metrics": [metric.name for metric in self.metrics],
            "image_size": self.pretrainer.start.preprocessing.size,
            "tasks": {target: list(map(asdict, tasks)) for target, tasks in self.tasks.items()},
            "sources": {},
            "near_copies": self.copies.examples(),
        }
        part = Part("correlation", self.whole, {name: [] for name in self.domain_names}, details)
        folders, fused, notes = {}, dict[str, FeatureCache](), list(self.notes)
        for number, domain in enumerate(self.sources, 1):
            log.info("Source %d of %d: %s, %d classes", number, len(self.sources), domain.name, len(domain.classes))
            source, folders[domain.name] = self.source(domain, fitter)
            part.models[domain.name] = source.key
            fused |= {domain.name: source} if self.fusion_targets else {}
            with self.stopwatch.stage("features"):
                accuracy = head_accuracy(source, domain.test, domain.name)
                notes += self.copies.source_notes(domain, source)
            details["sources"][domain.name] = {
                "classes": domain.classes,
                "training_images": source.model.provenance["images"],
                "scored_samples": len(source.model.labels),
                "test_accuracy": accuracy,
            }
            for target in self.targets:
                if target.name != domain.name:
                    self._add_transfers(source, domain, target, fitter, part)
        if self.fusion_targets:
            details["fusion"] = self._fusion(fused, measured_table(part), fitter)
        details["notes"] = notes + self.cache.ledger.kept
        return part, folders

    def _add_transfers(self, source: FeatureCache, domain: Split, target: Split, fitter: Fitter, part: Part) -> None:
        config, every, plan = self.config, self.tasks[target.name], part.plan[domain.name]
        tasks = every[config.shard :: config.shards]
        log.info("  to %s: %d tasks", target.name, len(tasks))
        rows = Transfers(self, source, domain, target, tasks, fitter).measure(self.metrics)
        for task, row in zip(tasks, rows, strict=True):
            part.add(domain.name, len(plan) + task.index, row)
        plan += [task.index for task in every]

    def _fusion(
        self, sources: dict[str, FeatureCache], transfers: pd.DataFrame, fitter: Fitter
    ) -> list[dict[str, Any]]:
        transfers = transfers.assign(otce=fit_otce(transfers)[0])
        fusions = (
            Fusion(self, self.pretrainer, sources, target, self.tasks[target.name], fitter)
            for target in self.targets
            if target.name in self.fusion_targets
        )
        return [row for fusion in fusions for row in fusion.measure(transfers)]
