"""The meta-learners of a few-shot benchmark, trained once and then read from the cache."""

from dataclasses import replace
from pathlib import Path

from safetensors.torch import load_file

from otce.data.episodes import Episodes
from otce.models.model import WEIGHTS, Model
from otce.models.runtime import find_device
from otce.models.weights import serialised
from otce.schema.finetune import MetaConfig
from otce.schema.phase import AugmentConfig
from otce.seeding import seeded
from otce.store.cache import Cache
from otce.store.keys import derive_seed, digest
from otce.training.fit import Fitter
from otce.training.modules.meta import LEARNERS, EpisodeDataModule, MetaLearner


def cached_learner(
    name: str,
    source: Model,
    episodes: Episodes,
    config: MetaConfig,
    augment: AugmentConfig,
    cache: Cache,
    fitter: Fitter,
) -> tuple[MetaLearner, str]:
    """Trained on the source's `episodes`, one at a time. It comes with a digest, by which later work is keyed."""
    seed, fitter = derive_seed(episodes.seed, "meta", name), fitter.for_small_fits(logged=True)
    with seeded(seed):
        learner = LEARNERS[name](source, config, episodes.config.ways)
    settings = [name, config.phase, config.maml if name == "maml" else None, source.preprocessing]
    inputs = [source.key(), episodes.images.key, settings, augment, replace(episodes.config, count=1), seed]
    stage = fitter.stage(cache, "sources", None, cached_learner, source.code())

    def save(fitter: Fitter, folder: Path) -> None:
        fitter.fit(learner.train(), EpisodeDataModule(episodes, config, augment, seed), config.phase, f"train {name}")
        (folder / WEIGHTS).write_bytes(serialised(learner.state_dict()))

    entry = fitter.cached(stage, inputs, save, f"the meta-learner {name}")
    learner.load_state_dict(load_file(entry.path / WEIGHTS))
    return learner.eval().to(find_device(fitter.config)), digest(entry.checksums[WEIGHTS], settings)
