"""A few-shot benchmark: every method on the same episodes."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from otce.data.episodes import Episode, Episodes
from otce.data.near_copies import find_near_copies
from otce.data.readers.benchmarks import load_benchmark
from otce.errors import OTCEError
from otce.models.loading import load_source
from otce.models.model import Model
from otce.models.preprocessing import Preprocessing
from otce.progress import progress
from otce.schema.finetune import META_LEARNERS, FinetuneConfig
from otce.schema.phase import PretrainConfig
from otce.schema.study import BackboneConfig
from otce.store.keys import derive_seed
from otce.store.stage import Stage
from otce.studies.diagnostics import MEASURES, MOMENTS, SOURCE_SAMPLES, FeatureDiagnostics
from otce.studies.fewshot.learners import cached_learner
from otce.studies.measurements import Part
from otce.studies.sources import Pretrainer
from otce.studies.workflow import Workflow
from otce.training.fit import Fitter
from otce.training.modules.meta import MetaLearner, episode_pixels
from otce.training.transfer import Transfer

log = logging.getLogger(__name__)

COLUMNS = (
    "backbone",
    "episode",
    "method",
    "accuracy",
    *(f"{measure}_{moment}" for measure in MEASURES for moment in MOMENTS),
    "marginal_error",
)


@dataclass(frozen=True)
class FewShotResult:
    """What a benchmark's report is made from."""

    config: FinetuneConfig
    episodes: pd.DataFrame
    sizes: dict[str, int]
    notes: list[str]
    # Backbone to method to the first episode's feature diagnostics, before and after each phase.
    first_episode: dict[str, dict[str, dict[str, Any]]]


def episodes_table(part: Part) -> pd.DataFrame:
    """A row for each backbone, episode and method."""
    return pd.DataFrame(part.rows, columns=list(COLUMNS))


def analyse_fewshot(config: FinetuneConfig, part: Part) -> FewShotResult:
    """The result of one job's measurements, or of merged ones."""
    sizes, notes, pictures = (part.details[key] for key in ("sizes", "notes", "first_episode"))
    pictures = {backbone: methods for backbone, methods in pictures.items() if backbone in part.measured}
    return FewShotResult(config, episodes_table(part), sizes, notes, pictures)


def _accuracy(scores: Tensor, labels: Tensor) -> float:
    return int((scores.argmax(1).cpu() == labels).sum()) / len(labels)


class FewShotStudy(Workflow[FinetuneConfig]):
    """Pretrains each backbone on the source, and runs each method on episodes of the target."""

    def __init__(self, config: FinetuneConfig) -> None:
        super().__init__(config)
        assert config.image_size
        # From scratch, as ImageNet weights have seen miniImageNet.
        preprocessing, backbones = Preprocessing(config.image_size), filter(config.methods_of, config.backbones)
        self.pretrainers = {
            name: Pretrainer(BackboneConfig(name, image_size=config.image_size), config.seed, preprocessing)
            for name in backbones
        }
        self.images, target, self.notes = load_benchmark(
            config.data, preprocessing.resized, self.cache, self.image_limit, config.labelling
        )
        if config.data.name != "rendered":
            copies = find_near_copies(target, self.cache, config.near_copies)
            target, self.notes = copies.images, self.notes + [f"In the target: {note}" for note in copies.notes()]
        self.episodes = Episodes(target, config.episodes, config.seed, "the target")
        if self.episodes.left_out:
            self.notes.append(f"Target classes left out for having too few different images: {self.episodes.left_out}.")
        if set(config.methods) & set(META_LEARNERS):
            self.source_episodes = Episodes(self.images, config.episodes, config.seed, "the source")
        self.source_sample = self.images.sample(SOURCE_SAMPLES, config.seed)
        # The last diagnostics of an untouched source, which every recipe of that episode shares.
        self._before: tuple[Any, dict[str, Any]] = None, {}
        starts = self.pretrainers.values()
        contents = [self.images.key, self.images.classes, target.key, target.classes, [one.key for one in starts]]
        self.identify(contents, *(one.code for one in starts))

    def run(self) -> FewShotResult:
        """Measures and analyses, and writes nothing but the cache."""
        return analyse_fewshot(self.config, self.measure(Fitter(self.config.trainer, self.config.callbacks))[0])

    def source(self, backbone: str, fitter: Fitter) -> tuple[Model, Path]:
        """The backbone's source, which is trained unless it is cached, and its folder."""
        phase, seed = self.config.pretrain, derive_seed(self.config.seed, "pretrain", backbone)
        config = PretrainConfig(**vars(phase), head_learning_rate=phase.rate)
        return self.pretrainers[backbone].source(backbone, self.images, config, seed, self.cache, fitter)

    def measure(self, fitter: Fitter, save: Callable[[Part], None] | None = None) -> tuple[Part, dict[str, Path]]:
        """This job's episodes, and its sources' folders. `save` is called after each newly computed episode."""
        config, target = self.config, self.episodes.rows
        sizes = {
            "source_images": len(self.images),
            "source_classes": len(self.images.classes),
            "target_images": sum(map(len, target.values())),
            "target_classes": len(target),
        }
        numbers, folders = range(config.episodes.count), {}
        plan = {name: [number for number in numbers for _ in config.methods_of(name)] for name in self.pretrainers}
        part = Part("fewshot", self.whole, plan, {"sizes": sizes, "notes": self.notes, "first_episode": {}})
        for note in self.notes:
            log.warning(note)
        for backbone in self.pretrainers:
            source, folders[backbone] = self.source(backbone, fitter)
            part.models[backbone] = source.key()
            for computed in self._run_backbone(backbone, source, fitter, part):
                if computed and save:
                    save(part)
        part.details["notes"] = self.notes + self.cache.ledger.kept
        return part, folders

    def _method(self, method: str, source: Model, fitter: Fitter) -> tuple[Stage, Any, Callable[..., dict[str, Any]]]:
        """Where its episodes are cached, what keys them, and the function that runs one."""
        config, code = self.config, (load_source, source.code())
        if recipe := config.recipes.get(method):
            stage = fitter.stage(self.cache, "finetuning", recipe, FewShotStudy._by_recipe, *code)
            key = [source.key(), self.source_sample.key, recipe, config.solver, fitter.for_small_fits(False).key]
            return stage, key, partial(self._by_recipe, source, method, fitter, stage)
        augment = config.pretrain.augment
        learner, digest = cached_learner(method, source, self.source_episodes, config.meta, augment, self.cache, fitter)
        stage = self.cache.stage("finetuning", FewShotStudy._by_learner, type(learner), *code)
        return stage, digest, partial(self._by_learner, learner)

    def _run_backbone(self, backbone: str, source: Model, fitter: Fitter, part: Part) -> Iterator[bool]:
        """Adds one episode's rows at a time, and yields whether any was new."""
        numbers = range(self.config.shard, self.config.episodes.count, self.config.shards)
        log.info("%s: %d episodes of %s", backbone, len(numbers), ", ".join(self.config.methods_of(backbone)))
        methods = {method: self._method(method, source, fitter) for method in self.config.methods_of(backbone)}
        with progress(f"{backbone} episodes", len(numbers), "episode") as bar:
            for number in numbers:
                episode, computed = self.episodes.draw(number), False
                for place, (method, (stage, key, run)) in enumerate(methods.items(), number * len(methods)):
                    inputs = [key, episode.support.key, episode.query.key, episode.support.classes, episode.seed]
                    if (record := stage.lookup(inputs)) is None:
                        try:
                            record, computed = run(episode, number, inputs), True
                        except OTCEError as error:
                            raise type(error)(f"{method} with {backbone}, episode {number}: {error}") from None
                        stage.write(inputs, record)
                    diagnostics = {when: values for when, values in record.pop("diagnostics", {}).items() if values}
                    record |= {
                        f"{name}_{when}": values[name] for when, values in diagnostics.items() for name in MEASURES
                    }
                    part.add(backbone, place, {"backbone": backbone, "episode": number, "method": method, **record})
                    if diagnostics and number == 0:
                        part.details["first_episode"].setdefault(backbone, {})[method] = diagnostics
                bar.update()
                yield computed

    def _by_recipe(
        self, source: Model, method: str, fitter: Fitter, stage: Stage, episode: Episode, number: int, inputs: Any
    ) -> dict[str, Any]:
        recipe, solver, name = self.config.recipes[method], self.config.solver, f"{source.architecture} {method}"
        measure = FeatureDiagnostics(
            source, self.source_sample, episode.support, episode.query, solver, fitter.config, number == 0
        ).of
        if self._before[0] != (source, number):
            self._before = (source, number), measure(source)
        diagnostics = {"before": self._before[1]}
        with fitter.for_small_fits(logged=number == 0).resuming(stage, inputs) as resuming:
            transfer = Transfer(
                source, episode.support, recipe, episode.seed, resuming, name, self.images, solver=solver
            )
            if recipe.stage.runs:
                transfer.run_stage()
                diagnostics["after_stage"] = measure(transfer.model)
            transfer.finetune()
        accuracy = _accuracy(transfer.logits(episode.query), episode.query.labels)
        if recipe.finetune.runs:
            diagnostics["after_finetune"] = measure(transfer.model)
        return {"accuracy": accuracy, "marginal_error": transfer.largest_marginal_error, "diagnostics": diagnostics}

    @torch.no_grad()
    def _by_learner(self, learner: MetaLearner, episode: Episode, *_: Any) -> dict[str, Any]:
        scores = learner(*(pixels.to(learner.device) for pixels in episode_pixels(episode)))
        return {"accuracy": _accuracy(scores, episode.query.labels)}
