"""Runs a race of models on the target's images, and gives each the prediction that all its rounds support."""

import logging
from collections.abc import Sequence

from otce.metrics.prediction.interval import Prediction
from otce.models.downloads import downloads_of
from otce.studies.plugins import Metric
from otce.studies.ranking.entrant import Entrant
from otce.studies.ranking.pooling import Round, pool
from otce.studies.ranking.race import race, sample_sizes
from otce.studies.ranking.table import OWN
from otce.studies.ranking.target import Target

log = logging.getLogger(__name__)

# As the `rows_key` of predictions that compare as pairs, although their samples differ.
_POOLED = "pooled"


def announce_downloads(entrants: Sequence[Entrant]) -> None:
    """Says how much will be fetched, and passes over the models that the hub does not give."""
    for one, download in zip(entrants, downloads_of([one.listing.candidate for one in entrants]), strict=True):
        one.expect(download)
    taking_part = [one for one in entrants if not one.is_out]
    sizes = [one.download.size for one in taking_part if one.download.is_needed]
    amount = f"{'at least ' * (None in sizes)}{sum(filter(None, sizes)) / 1e6:,.0f} MB"
    fetched = f"{len(sizes)} of them will be downloaded: {amount}" if sizes else "None needs a download"
    log.info("Searching %d of the shortlist's %d models. %s.", len(taking_part), len(entrants), fetched)


def search(entrants: Sequence[Entrant], target: Target, metrics: Sequence[Metric], races: bool) -> None:
    """Fills the entrants' scores. Unless it `races`, there is one round, on the whole target."""
    by_name, images = {one.name: one for one in entrants}, len(target.scored)
    leads = {one.name: None if one.listing.lead is None else one.listing.lead / 100 for one in entrants}

    def judge(names: list[str], size: int) -> Round | None:
        sample, predictions = target.sample(size), dict[str, Prediction | None]()
        for name in by_name.keys() - {*names}:
            by_name[name].release()
        log.info("Scoring %d model%s on %d images", len(names), "s" * (len(names) != 1), len(sample.scored))
        for one in (by_name[name] for name in names):
            if not one.admit():
                continue
            if size < images:
                predictions[one.name] = one.predict(sample)
            else:
                one.score(metrics)
                predictions[one.name] = one.scores.prediction
                if not races:
                    one.release()
        judged = {name: prediction for name, prediction in predictions.items() if prediction}
        # Where nothing can be held out for a model that has not failed, a larger sample must decide.
        is_whole = all(name in judged or by_name[name].is_out for name in predictions)
        return Round(len(sample.scored), judged) if judged and is_whole else None

    sizes = sample_sizes(images, len(target.scored.classes)) if races else [images]
    rounds: list[Round] = []
    # A model that fails late may have driven others out, so they race again without it, from the cache.
    while not rounds or any(by_name[name].is_out for name in rounds[0].predictions):
        if not (rounds := race([one.name for one in entrants if not one.is_out], sizes, leads, judge)):
            return
    last = {name: prediction for one in rounds for name, prediction in one.predictions.items()}
    for name, pooled in pool(rounds, leads, images).predictions(last).items():
        scores = by_name[name].scores
        scores.values[OWN], scores.prediction, scores.rows_key = last[name].accuracy, pooled, _POOLED
        scores.pooling_shift = pooled.estimate - last[name].estimate
        if name not in rounds[-1].predictions:
            scores.notes.append(f"Dropped from the race after {scores.values['target_samples']:,} images.")
