"""What `evaluate.py` ranks when it is given nothing: small sources of three rendered styles, for the fourth."""

from pathlib import Path

from otce.data.domains import load_domains
from otce.data.tasks import source_classes
from otce.schema.evaluate import EvaluateConfig
from otce.schema.model import Candidate
from otce.schema.phase import PretrainConfig
from otce.schema.study import BackboneConfig, DataConfig
from otce.store.cache import Cache
from otce.store.keys import derive_seed
from otce.studies.sources import Pretrainer
from otce.training.fit import Fitter

_TARGET = "ink"
_PRETRAIN = PretrainConfig(classes=12, epochs=12, learning_rate=3e-3, smallest_crop=0.7, flip=False).with_crops()


def demo_target_and_sources(config: EvaluateConfig) -> tuple[Path, list[Candidate]]:
    """The sources are those of the demo study, and come from its cache if it has run."""
    cache, pretrainer, sources = Cache.of(config), Pretrainer(BackboneConfig("conv4"), config.seed), []
    domains = {domain.name: domain for domain in load_domains(DataConfig(), config.seed, cache)}
    for name in sorted(domains.keys() - {_TARGET}):
        classes = source_classes(domains[name], list(domains.values()), _PRETRAIN.classes, config.seed)
        images, seed = domains[name].train.of_classes(classes), derive_seed(config.seed, "pretrain", name)
        _, folder = pretrainer.source(name, images, _PRETRAIN, seed, cache, Fitter(config.trainer))
        sources.append(Candidate(folder, name=name))
    return domains[_TARGET].train.root, sources
