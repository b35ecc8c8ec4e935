"""The poster's benchmark: every method on the same few-shot episodes."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning.pytorch.loggers import Logger
from torch import Tensor

from otce.data.episodes import Episode, Episodes
from otce.data.readers.benchmarks import load_benchmark
from otce.errors import OTCEError
from otce.models.backbones import build_backbone
from otce.models.preprocessing import Preprocessing
from otce.models.runtime import find_device
from otce.models.source import Source, load_source
from otce.progress import progress
from otce.schema.finetune import META_LEARNERS, FinetuneConfig
from otce.schema.study import BackboneConfig
from otce.store.cache import Cache
from otce.store.code import code_of
from otce.store.identity import job_identity, run_identity
from otce.store.stage import Stage
from otce.studies.diagnostics import MEASURES, MOMENTS, SOURCE_SAMPLES, Observer
from otce.studies.fewshot.learners import FewShotModels
from otce.studies.measurements import Part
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
    config: FinetuneConfig
    episodes: pd.DataFrame
    sizes: dict[str, int]
    notes: list[str]
    # Backbone to method to what the observer saw at each moment of the first episode.
    first_episode: dict[str, dict[str, dict[str, Any]]]


def episodes_table(part: Part) -> pd.DataFrame:
    return pd.DataFrame(part.rows, columns=list(COLUMNS))


def analyse_fewshot(config: FinetuneConfig, part: Part) -> FewShotResult:
    sizes, notes, pictures = (part.details[key] for key in ("sizes", "notes", "first_episode"))
    pictures = {backbone: looks for backbone, looks in pictures.items() if backbone in part.measured}
    return FewShotResult(config, episodes_table(part), sizes, notes, pictures)


def _accuracy(scores: Tensor, labels: Tensor) -> float:
    return int((scores.argmax(1).cpu() == labels).sum()) / len(labels)


class FewShotStudy:
    """Making one checks the data and every setting; `measure` then does the long work."""

    def __init__(self, config: FinetuneConfig) -> None:
        assert config.image_size
        self.config, self.preprocessing = config, Preprocessing(config.image_size)
        self.cache = Cache.of(config)
        find_device(config.trainer)
        for name in config.backbones:
            build_backbone(BackboneConfig(name, False, config.image_size))
        self.benchmark = load_benchmark(config.data, config.image_size, self.preprocessing.resized, self.cache)
        self.images, target = self.benchmark.source, self.benchmark.target
        self.episodes = Episodes(target, config.episodes, config.seed, "the target")
        if set(config.methods) & set(META_LEARNERS):
            self.source_episodes = Episodes(self.images, config.episodes, config.seed, "the source")
        self.source_sample = self.images.sample(SOURCE_SAMPLES, config.seed)
        # The last look at an untouched source, which every recipe of that episode shares.
        self._before: tuple[Any, dict[str, Any]] = None, {}
        self.code = code_of(type(self))
        self.whole = run_identity(config, self.code, self.images.key, self.images.classes, target.key, target.classes)
        self.identity = job_identity(config, self.whole)

    def run(self) -> FewShotResult:
        return analyse_fewshot(self.config, self.measure(None, lambda _: None)[0])

    def measure(self, logger: Logger | None, save: Callable[[Part], None]) -> tuple[Part, dict[str, Path]]:
        """This job's episodes, and its sources' folders. `save` is called after each newly computed episode."""
        config, target = self.config, self.episodes
        sizes = {
            "source_images": len(self.images),
            "source_classes": len(self.images.classes),
            "target_images": sum(map(len, target.rows.values())),
            "target_classes": len(target.rows),
        }
        notes = self.benchmark.notes + (
            [f"Target classes left out for having too few different images: {target.left_out}."]
            if target.left_out
            else []
        )
        backbones, numbers = list(filter(config.methods_of, config.backbones)), range(config.episodes.count)
        plan = {name: [number for number in numbers for _ in config.methods_of(name)] for name in backbones}
        part, folders = Part("fewshot", self.whole, plan, {"sizes": sizes, "notes": notes, "first_episode": {}}), {}
        for note in notes:
            log.warning(note)
        models = FewShotModels(self.benchmark, self.preprocessing, config, self.cache, Fitter(config.trainer, logger))
        for backbone in backbones:
            source, source_key, folders[backbone] = models.source(backbone)
            part.models[backbone] = source_key
            for computed in self._run_backbone(source, source_key, models, part):
                if computed:
                    save(part)
        part.details["notes"] = notes + self.cache.ledger.kept
        return part, folders

    def _run_backbone(self, source: Source, source_key: str, models: FewShotModels, part: Part) -> Iterator[bool]:
        """Adds one episode's rows at a time, and yields whether any was new."""
        config, backbone = self.config, source.architecture
        numbers = range(config.shard, config.episodes.count, config.shards)
        log.info("%s: %d episodes of %s", backbone, len(numbers), ", ".join(config.methods_of(backbone)))
        methods: dict[str, tuple[Stage, Any, Callable[[Episode, int], dict[str, Any]]]] = {}
        for method in config.methods_of(backbone):
            if method in config.recipes:
                key = [source_key, self.source_sample.key, config.recipes[method]]
                stage = self.cache.stage("finetuning", FewShotStudy._by_recipe, load_source)
                methods[method] = stage, key, partial(self._by_recipe, source, method, models.fitter)
            else:
                learner, learner_key = models.learner(method, source, source_key, self.source_episodes)
                stage = self.cache.stage("finetuning", FewShotStudy._by_learner, type(learner), load_source)
                methods[method] = stage, learner_key, partial(self._by_learner, learner)

        with progress(f"{backbone} episodes", len(numbers), "episode") as bar:
            for number in numbers:
                episode, computed = self.episodes.draw(number), False
                for place, (method, (stage, method_key, compute)) in enumerate(methods.items(), number * len(methods)):
                    inputs = [method_key, episode.support.key, episode.query.key, episode.support.classes, episode.seed]
                    if (record := stage.lookup(inputs)) is None:
                        try:
                            record, computed = compute(episode, number), True
                        except OTCEError as error:
                            raise type(error)(f"{method} with {backbone}, episode {number}: {error}") from None
                        stage.write(inputs, record)
                    looks = {moment: look for moment, look in record.pop("looks", {}).items() if look}
                    seen = {f"{name}_{moment}": look[name] for moment, look in looks.items() for name in MEASURES}
                    part.add(
                        backbone, place, {"backbone": backbone, "episode": number, "method": method, **record, **seen}
                    )
                    if looks and number == 0:
                        part.details["first_episode"].setdefault(backbone, {})[method] = looks
                bar.update()
                yield computed

    def _by_recipe(self, source: Source, method: str, fitter: Fitter, episode: Episode, number: int) -> dict[str, Any]:
        # The curves of one episode show how a recipe trains; those of hundreds would bury them.
        fitter = fitter if number == 0 else Fitter(fitter.config)
        recipe, name = self.config.recipes[method], f"{source.architecture} {method}"
        transfer = Transfer(source, self.images, episode.support, recipe, episode.seed, fitter, name)
        observer = Observer(self.source_sample, episode.support, episode.query, pictured=number == 0)
        if self._before[0] != (source, number):
            self._before = (source, number), observer.look(transfer)
        looks = {"before": self._before[1]}
        if recipe.stage.runs:
            transfer.run_stage()
            looks["after_stage"] = observer.look(transfer)
        model = transfer.finetune()
        if recipe.finetune.runs:
            looks["after_finetune"] = observer.look(transfer)
        with torch.no_grad():
            accuracy = _accuracy(model.head(transfer.features(episode.query)), episode.query.labels)
        return {"accuracy": accuracy, "marginal_error": transfer.largest_marginal_error, "looks": looks}

    @torch.no_grad()
    def _by_learner(self, learner: MetaLearner, episode: Episode, _number: int) -> dict[str, Any]:
        scores = learner(*(pixels.to(learner.device) for pixels in episode_pixels(episode)))
        return {"accuracy": _accuracy(scores, episode.query.labels)}
