"""Says what the groups of near copies are worth in a finetuning, without training a second model."""

import torch

from otce.data.dataset import ImageSet
from otce.data.groups import with_groups_of
from otce.data.near_copies import NearCopies
from otce.data.splits import Split
from otce.models.feature_cache import FeatureCache
from otce.schema.evaluate import EvaluateConfig
from otce.store.cache import Cache
from otce.store.keys import digest
from otce.studies.near_copies import prediction_for
from otce.studies.scoring import LabelledFeatures, Pair

_LEAST_EFFECT = 0.005


@torch.no_grad()
def grouping_note(copies: NearCopies, target: Split, source: FeatureCache, cache: Cache) -> str:
    """A sentence that compares the frozen source's predictions with and without the groups, if those differ."""
    grouped = target.train.sample(EvaluateConfig.max_samples, 0)
    given = {sample.fingerprint: sample.group for sample in copies.given.samples}
    if all(given[sample.fingerprint] == sample.group for sample in grouped.samples):
        return ""

    def prediction(images: ImageSet) -> float | None:
        key = digest(source.key, images.key)
        rows = LabelledFeatures(
            lambda: source.embed(images, "near copies").features,
            images.labels,
            key,
            images.groups,
            values=images.values,
        )
        return prediction_for(Pair("the source", rows, None, None, key), source.stage.code, cache)

    honest, flattered = prediction(grouped), prediction(with_groups_of(grouped, given))
    if honest is None or flattered is None or flattered < honest + _LEAST_EFFECT:
        return ""
    shown = "{:.1%}" if grouped.values is None else "an R² of {:.3f}"
    return (
        "Without these groups they would vouch for each other: a head on the frozen source would seem to reach "
        f"{shown.format(flattered)}, where {shown.format(honest)} is predicted with them."
    )
