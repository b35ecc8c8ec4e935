"""One candidate's way through a ranking. Whatever goes wrong with it is recorded, and costs no other candidate."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from otce.errors import InputError, OTCEError
from otce.metrics.prediction.interval import Prediction
from otce.models.cost import cost_of
from otce.models.downloads import Download, downloads_of
from otce.models.licences import licence_of
from otce.models.loading import load_model
from otce.models.model import Model
from otce.schema.evaluate import EvaluateConfig
from otce.schema.shortlist import Listing
from otce.store.cache import Cache
from otce.studies.plugins import Metric
from otce.studies.ranking.candidates import CandidateFeatures, FrozenModel, from_features
from otce.studies.ranking.near_copies import with_near_copies
from otce.studies.ranking.scores import (
    ALL_SEEN,
    UNAVAILABLE,
    Scores,
    describe,
    forecast_candidate,
    predict_candidate,
    score_candidate,
)
from otce.studies.ranking.target import Target


@dataclass(eq=False)
class Entrant:
    """It holds its model from the first use until `release`. All that is found goes into `scores`."""

    name: str
    listing: Listing
    target: Target | None
    config: EvaluateConfig
    cache: Cache
    download: Download = field(default_factory=Download)

    def __post_init__(self) -> None:
        self.scores = Scores(self.name, {"pretraining": self.listing.pretraining, "licence": self.listing.licence})

    @property
    def is_model(self) -> bool:
        """Whether it is a model, and not features that the user has extracted."""
        return self.listing.candidate.model is not None

    @property
    def is_out(self) -> bool:
        """Whether it has been passed over, or has failed before it got a prediction."""
        return bool(self.scores.passed_over or (self.scores.errors and not self.scores.prediction))

    def expect(self, download: Download) -> None:
        """Passes it over if its weights cannot be had, or if its architecture alone is over a limit."""
        self.download, config = download, self.config
        if download.is_needed:
            self.scores.values["licence"] = self.listing.licence or licence_of(self.listing.candidate.model)
        if download.refusal:
            self._cannot_download(download.refusal)
        elif download.is_needed and (config.max_parameters or config.max_latency_ms):
            with self._recording_failure():
                self._check_cost(load_model(self.listing.candidate, config.image_size, pretrained=False))

    def admit(self) -> bool:
        """Loads it, and says whether it takes part."""
        if self.is_model and not self.is_out:
            with self._recording_failure():
                try:
                    model = self._frozen.model
                except InputError as error:
                    # With its weights here, the fault is another.
                    if not (self.download.is_needed and downloads_of([self.listing.candidate])[0].is_needed):
                        raise
                    self._cannot_download(str(error))
                else:
                    self.scores.values["licence"] = self.listing.licence or model.licence
                    self._check_cost(model)
        if self.is_out:
            self.release()
        return not self.is_out

    def identity(self) -> str:
        """Changes when anything does that its scores come from. It embeds nothing."""
        return self._features(self.target).identity

    def predict(self, sample: Target) -> Prediction | None:
        """From a sample of the target. None if it fails, or if the sample leaves nothing to hold out."""
        with self._recording_failure():
            if (whole := self._features(self.target)).pair.unseen is not None and not whole.pair.unseen.any():
                raise InputError(ALL_SEEN)
            if isinstance(prediction := predict_candidate(self._features(sample), self.config, self.cache), Prediction):
                describe(self.scores, whole)
                self.scores.values["target_samples"], self.scores.is_whole = len(sample.scored), False
                return prediction
        return None

    def score(self, metrics: Sequence[Metric]) -> None:
        """Gives it its prediction and every other score, on the whole target."""
        with self._recording_failure():
            score_candidate(self.scores, self._features(self.target), metrics, self.config, self.cache)

    def forecast(self) -> None:
        """Adds its learning curve."""
        with self._recording_failure():
            forecast_candidate(self.scores, self._features(self.target), self.config, self.cache)

    def without_groups(self) -> Prediction | None:
        """Its prediction if near copies were not grouped, where that is another."""
        given = self._given(self.target)
        if self._grouped(given, self.target).pair is given.pair:
            return None
        ungrouped = predict_candidate(given, self.config, self.cache)
        return None if isinstance(ungrouped, str) else self.scores.as_pooled(ungrouped)

    def release(self) -> None:
        """Frees its model."""
        vars(self).pop("_frozen", None)

    @cached_property
    def _frozen(self) -> FrozenModel:
        assert self.target
        return FrozenModel(self.name, self.listing.candidate, self.target.listed, self.config, self.cache)

    def _given(self, target: Target | None) -> CandidateFeatures:
        if self.is_model:
            assert target
            return self._frozen.on(target.scored)
        listed, scored = (target.listed, target.scored) if target else (None, None)
        return from_features(self.name, self.listing.candidate, listed, scored, self.config)

    def _features(self, target: Target | None) -> CandidateFeatures:
        return self._grouped(self._given(target), target)

    @staticmethod
    def _grouped(given: CandidateFeatures, target: Target | None) -> CandidateFeatures:
        return with_near_copies(given, target.scored, target.grouped) if target else given

    def _check_cost(self, model: Model) -> None:
        cost, config = cost_of(model, self.config.trainer, self.cache), self.config
        self.scores.values |= cost._asdict()
        if config.max_parameters and cost.parameters > config.max_parameters:
            self.scores.pass_over("over max_parameters", f"it has {cost.parameters:,}")
        elif config.max_latency_ms and cost.latency_ms is None:
            self.scores.pass_over("over max_latency_ms", "it fails on a batch of one image")
        elif config.max_latency_ms and cost.latency_ms and cost.latency_ms > config.max_latency_ms:
            self.scores.pass_over("over max_latency_ms", f"it takes {cost.latency_ms:g} ms")

    def _cannot_download(self, cause: str) -> None:
        self.scores.pass_over(UNAVAILABLE, cause)

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except OTCEError as error:
            self.scores.errors.append(str(error))
        except OSError:
            raise
        except Exception as error:  # A user's own model may raise anything.
            self.scores.errors.append(f"{type(error).__name__}: {str(error).strip()[:300]}")
