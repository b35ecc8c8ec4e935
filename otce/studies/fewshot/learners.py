"""The sources and meta-learners of a few-shot benchmark, trained once and then read from the cache."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from safetensors.torch import load_file

from otce.data.episodes import Episodes
from otce.data.readers.benchmarks import Benchmark
from otce.models.backbones import build_backbone
from otce.models.features import embed_images
from otce.models.preprocessing import Preprocessing
from otce.models.runtime import find_device, seeded
from otce.models.source import WEIGHTS, Source, load_source
from otce.models.weights import serialised
from otce.schema.finetune import FinetuneConfig, MetaConfig
from otce.schema.phase import AugmentConfig, PhaseConfig, PretrainConfig
from otce.schema.recipe import RecipeConfig
from otce.schema.study import BackboneConfig
from otce.store.cache import Cache
from otce.store.keys import derive_seed, digest
from otce.training.fit import Fitter
from otce.training.modules.meta import LEARNERS, MetaLearner, SourceEpisodes
from otce.training.transfer import Transfer


@dataclass(frozen=True)
class FewShotModels:
    """Each comes with a digest of its weights, by which later work is keyed."""

    benchmark: Benchmark
    preprocessing: Preprocessing
    config: FinetuneConfig
    cache: Cache
    fitter: Fitter

    def source(self, name: str) -> tuple[Source, str, Path]:
        images, seed = self.benchmark.source, derive_seed(self.config.seed, "pretrain", name)
        settings = name, self.preprocessing, self.config.pretrain, seed
        build = partial(_save_pretrained, self.benchmark, *settings, self.fitter)
        stage = self.cache.stage("sources", _save_pretrained)
        entry = stage.folder([images.key, images.classes, *settings], build, f"the source {name}")
        return load_source(entry.path), digest(entry.checksums[WEIGHTS], name, self.preprocessing), entry.path

    def learner(self, name: str, source: Source, source_key: str, episodes: Episodes) -> tuple[MetaLearner, str]:
        config, seed = self.config, derive_seed(self.config.seed, "meta", name)
        with seeded(seed, config.trainer):
            learner = LEARNERS[name](source, config.meta, config.episodes.ways)
        build = partial(_save_trained, learner, episodes, config.meta, config.pretrain.augment, seed, self.fitter, name)
        settings = [config.meta.episodes, config.meta.learning_rate, config.meta.maml if name == "maml" else None]
        inputs = [source_key, self.benchmark.source.key, name, settings, replace(config.episodes, count=1), seed]
        stage = self.cache.stage("sources", _save_trained, type(learner), load_source)
        entry = stage.folder(inputs, build, f"the meta-learner {name}")
        learner.load_state_dict(load_file(entry.path / WEIGHTS))
        return learner.eval().to(find_device(config.trainer)), digest(entry.checksums[WEIGHTS], name, settings)


def _save_pretrained(
    benchmark: Benchmark,
    name: str,
    preprocessing: Preprocessing,
    config: PhaseConfig,
    seed: int,
    fitter: Fitter,
    folder: Path,
) -> None:
    """From scratch, as ImageNet weights have seen miniImageNet. It trains as a recipe's finetuning does."""
    images = benchmark.source
    with seeded(seed, fitter.config):
        backbone = build_backbone(BackboneConfig(name, False, preprocessing.size))
        untrained = Source(name, replace(backbone, preprocessing=preprocessing), images.classes)
    recipe = RecipeConfig(finetune=config)
    source = Transfer(untrained, None, images, recipe, seed, fitter, f"{name} on the source").finetune()
    kept = images.sample(PretrainConfig.saved_samples, seed)
    source.features = embed_images(source.backbone, preprocessing, kept, fitter.config, f"embed {name}")
    source.labels, source.seen = kept.labels, benchmark.source_fingerprints
    source.provenance = {"data": benchmark.name, "images": len(images), "seed": seed, "pretrain": asdict(config)}
    source.save(folder)


def _save_trained(
    learner: MetaLearner,
    episodes: Episodes,
    config: MetaConfig,
    augment: AugmentConfig,
    seed: int,
    fitter: Fitter,
    name: str,
    folder: Path,
) -> None:
    with seeded(seed, fitter.config):
        fitter.fit_steps(learner, SourceEpisodes(episodes, config.episodes, augment), f"train {name}")
    (folder / WEIGHTS).write_bytes(serialised(learner.state_dict()))
