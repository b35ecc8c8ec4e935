"""What `evaluate.py` ranks when it is given nothing: small sources of three rendered styles, for the fourth."""

from dataclasses import replace
from pathlib import Path

from otce.data.domains import load_domains
from otce.data.readers.rendered import rendered_root
from otce.data.tasks import source_classes
from otce.schema.evaluate import EvaluateConfig
from otce.schema.model import Candidate
from otce.schema.phase import PretrainConfig
from otce.schema.study import BackboneConfig, StudyConfig
from otce.store.cache import Cache
from otce.studies.sources import cached_source, starting_point
from otce.studies.timing import Stopwatch
from otce.training.fit import Fitter

_TARGET = "ink"
_STUDY = StudyConfig(
    backbone=BackboneConfig("conv4"),
    pretrain=PretrainConfig(classes=12, epochs=12, learning_rate=3e-3, smallest_crop=0.7, flip=False),
)


def demo_target_and_sources(config: EvaluateConfig) -> tuple[Path, list[Candidate]]:
    """The sources are those of the demo study, and come from its cache if it has run."""
    study, cache = replace(_STUDY, seed=config.seed), Cache.of(config)
    domains, (weights, _) = load_domains(study.data, study.seed, cache), starting_point(study.backbone)
    sources = []
    for domain in (domain for domain in domains if domain.name != _TARGET):
        learnt = domain.subset(source_classes(domain, domains, study.pretrain.classes, study.seed))
        source = cached_source(learnt, weights, study, cache, Fitter(config.trainer), Stopwatch())
        sources.append(Candidate(source.folder, name=domain.name))
    return rendered_root(study.data.rendered_images_per_class, cache) / _TARGET, sources
