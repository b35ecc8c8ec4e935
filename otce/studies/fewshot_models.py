"""The sources and meta-learners of a few-shot benchmark, trained once and then read from the cache."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from safetensors.torch import load_file

from otce.config.finetune import FinetuneConfig
from otce.config.recipe import RecipeConfig
from otce.config.study import BackboneConfig, PretrainConfig
from otce.data.episodes import Episodes
from otce.data.labelled import LabelledImages
from otce.models.backbones import build_backbone
from otce.models.features import embed_images
from otce.models.preprocessing import Preprocessing
from otce.models.runtime import find_device, seeded
from otce.models.source import WEIGHTS, Source, load_source
from otce.models.weights import serialised
from otce.store.cache import Cache
from otce.store.keys import derive_seed, digest
from otce.training.fit import Fitter
from otce.training.meta import LEARNERS, MetaLearner, SourceEpisodes
from otce.training.transfer import Transfer


@dataclass(frozen=True)
class FewShotModels:
    """Each comes with a digest of its weights, by which later work is keyed."""

    images: LabelledImages
    preprocessing: Preprocessing
    config: FinetuneConfig
    cache: Cache
    fitter: Fitter

    def source(self, name: str) -> tuple[Source, str, Path]:
        inputs = [
            self.images.key,
            self.images.classes,
            name,
            self.preprocessing,
            self.config.pretrain,
            self.config.seed,
        ]
        entry = self.cache.folder("sources", inputs, lambda folder: self._pretrained(name).save(folder))
        return load_source(entry.path), digest(entry.checksums[WEIGHTS], name, self.preprocessing), entry.path

    def _pretrained(self, name: str) -> Source:
        """From scratch, as ImageNet weights have seen miniImageNet. It trains as a recipe's finetuning does."""
        config, seed = self.config, derive_seed(self.config.seed, "pretrain", name)
        with seeded(seed, config.trainer):
            backbone = build_backbone(BackboneConfig(name, False, self.preprocessing.size))
            untrained = Source(name, replace(backbone, preprocessing=self.preprocessing), self.images.classes)
        recipe = RecipeConfig(finetune=config.pretrain)
        source = Transfer(untrained, None, self.images, recipe, seed, self.fitter, f"{name} on the source").finetune()
        kept = self.images.sample(PretrainConfig.saved_samples, seed)
        source.features = embed_images(source.backbone, self.preprocessing, kept, config.trainer, f"embed {name}")
        source.labels = kept.labels
        source.provenance = {
            "data": config.data.name,
            "images": len(self.images),
            "seed": seed,
            "pretrain": asdict(config.pretrain),
        }
        return source

    def learner(self, name: str, source: Source, source_key: str, episodes: Episodes) -> tuple[MetaLearner, str]:
        config, seed = self.config, derive_seed(self.config.seed, "meta", name)
        with seeded(seed, config.trainer):
            learner = LEARNERS[name](source, config.meta, config.episodes.ways)

        def build(folder: Path) -> None:
            batches = SourceEpisodes(episodes, config.meta.episodes, config.pretrain.augment)
            with seeded(seed, config.trainer):
                self.fitter.fit_steps(learner, batches, f"train {name}")
            (folder / WEIGHTS).write_bytes(serialised(learner.state_dict()))

        settings = [config.meta.episodes, config.meta.learning_rate, config.meta.maml if name == "maml" else None]
        shape = replace(config.episodes, count=1)
        entry = self.cache.folder("meta_learners", [source_key, self.images.key, name, settings, shape, seed], build)
        learner.load_state_dict(load_file(entry.path / WEIGHTS))
        return learner.eval().to(find_device(config.trainer)), digest(entry.checksums[WEIGHTS], name, settings)
