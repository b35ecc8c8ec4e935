"""Gives every candidate of a ranking the same groups of near copies."""

import torch

from otce.data.dataset import ImageSet
from otce.data.groups import joined_groups
from otce.data.near_copies import NearCopies
from otce.errors import InputError
from otce.metrics.prediction.interval import Prediction
from otce.report.predictions import figure
from otce.store.keys import digest
from otce.studies.ranking.candidates import CandidateFeatures

# Near copies that cannot be grouped raise a prediction by up to their share of the images.
_MOST_UNGROUPED = 0.02


def with_near_copies(candidate: CandidateFeatures, scored: ImageSet, grouped: ImageSet) -> CandidateFeatures:
    """`scored` has the images of the candidate's rows, and `grouped` has them with their near copies in groups."""
    before, after = (len(one) if one.groups is None else len(one.groups.unique()) for one in (scored, grouped))
    if before == after or grouped.groups is None:
        return candidate
    pair, target = candidate.pair, candidate.pair.target
    # Features that could not be matched with the images keep an order of their own.
    if not torch.equal(target.labels, grouped.labels):
        if before - after > _MOST_UNGROUPED * len(scored):
            raise InputError(
                "the target has near copies, and its rows cannot be matched with them: give one row for each image, "
                "or for each training image, in the target's order. Or give your own groups, with near_copies=count"
            )
        return candidate._replace(
            notes=[*candidate.notes, "Its rows are not in the target's order, so the few near copies are not grouped."]
        )
    groups = grouped.groups if target.groups is None else joined_groups(grouped.groups, target.groups)
    target = target._replace(groups=groups, key=digest(target.key, groups.tolist()))
    return candidate._replace(pair=pair._replace(target=target, key=digest(pair.key, target.key)))


def ranking_notes(copies: NearCopies, ungrouped: Prediction | None) -> list[str]:
    """`ungrouped` is the prediction for the first candidate without the groups of near copies."""
    effect = "Without these groups they would vouch for each other, and the first candidate would be predicted"
    notes = copies.notes("" if ungrouped is None else f"{effect} {figure(ungrouped)}.")
    if copies.originals:
        notes.append(
            f"Of the given validation and test images, {len(copies.originals)} have a near copy across the split, "
            "so an accuracy on those may be higher than this prediction for new images."
        )
    return notes
