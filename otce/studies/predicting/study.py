"""Predicts a folder or a list of images, and tells which of them can judge the model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from otce.data.readers.to_predict import images_to_predict, relative_names
from otce.errors import InputError, listing
from otce.models.loading import load_model
from otce.models.model import Model
from otce.models.runtime import find_device
from otce.models.streaming import Stream
from otce.progress import progress
from otce.schema.debug import image_limit
from otce.schema.predict import PredictConfig
from otce.store.files import user_path
from otce.store.keys import digest

TRAINED_ON, UNKNOWN_CLASS = "it or its group trained the model", "the model lacks its class"


@dataclass(frozen=True)
class Predictions:
    """What a model makes of images."""

    model: Model
    table: pd.DataFrame  # path, predicted, any confidence and any label, for each image that was read
    left_out: pd.Series[str]  # why a labelled row of the table cannot judge the model
    groups: pd.Series[str]  # of the labelled rows: those of one group, or copies of one image, are not independent
    unreadable: pd.DataFrame  # path and reason
    notes: list[str]

    @property
    def judged(self) -> pd.DataFrame:
        """The rows that measure the model."""
        return self.table.loc[self.groups.index.difference(self.left_out.index)]


class Predicting:
    """The job of `otce-predict`."""

    def __init__(self, config: PredictConfig) -> None:
        self.config, self.model = config, load_model(config.model, seed=config.seed)
        self.model.require_outputs()
        if config.level_range:
            black, white = config.level_range
            self.model.preprocessing = self.model.preprocessing.with_range((black, white))
        path = user_path(config.images).absolute()
        self.images = images_to_predict(path, self.model.classes, self.model.quantity, config.labelling)
        if limit := image_limit(config):
            self.images = self.images.sample(limit * len(self.model.outputs), config.seed)
        # Not by the images themselves, so that the same command follows a folder as it grows or is repaired.
        self.identity = digest(self.model.key(), self.model.outputs, str(path), config.labelling, config.debug)

    def run(self) -> Predictions:
        """Of each image, only its name and its prediction are kept."""
        model, samples = self.model, self.images.samples
        labels = [one.value if model.regresses else one.label or None for one in samples]
        labelled = {row for row, label in enumerate(labels) if label is not None}
        stream = Stream([one.path for one in samples], model.preprocessing, labelled)
        table = self._predicted(stream)
        names = pd.Series(relative_names(self.images))
        unreadable = pd.DataFrame({"path": names[list(stream.faults)], "reason": pd.Series(stream.faults, dtype=str)})
        if table.empty:
            raise InputError(f"no image can be read:{listing([f'{path}: {why}' for path, why in unreadable.values])}")
        table.insert(0, "path", names)
        if labelled:
            table["label"] = pd.Series(labels)
        left_out, known = {}, set(model.classes)
        trained = {row for row, fingerprints in stream.fingerprints.items() if not model.seen.isdisjoint(fingerprints)}
        trained_groups = {samples[row].group for row in trained if samples[row].group}
        for row in stream.fingerprints:
            if row in trained or samples[row].group in trained_groups:
                left_out[row] = TRAINED_ON
            elif known and labels[row] not in known:
                left_out[row] = UNKNOWN_CLASS
        groups = pd.Series({row: samples[row].group or one[0] for row, one in stream.fingerprints.items()}, dtype=str)
        return Predictions(model, table, pd.Series(left_out, dtype=str), groups, unreadable, self._notes(stream))

    def _predicted(self, stream: Stream) -> pd.DataFrame:
        """By each image's place among those given."""
        model, count = self.model.to(find_device(self.config.trainer)), len(self.images)
        values, classes = np.full(count, np.nan, np.float32), np.zeros(count, np.int64)
        with progress("Predicting", count, "image") as bar:
            for rows, outputs in stream.outputs(model, self.config.trainer):
                best = (outputs if model.regresses else outputs.softmax(1)).max(1)
                values[rows], classes[rows] = best.values.numpy(), best.indices.numpy()
                bar.update(len(rows))
        # In the digits that float32 has.
        values = values.astype(str).astype(float)
        if model.regresses:
            return pd.DataFrame({"predicted": values}).dropna()
        return pd.DataFrame({"predicted": np.array(model.classes, object)[classes], "confidence": values}).dropna()

    def _notes(self, stream: Stream) -> list[str]:
        model, notes = self.model, [*self.model.notes, *self.images.notes]
        if stream.level_range and not model.preprocessing.level_range:
            black, white = stream.level_range
            notes.append(
                f"The model has no range for images of more than 8 bits, so these run from black at {black} to white "
                f"at {white}. 'level_range=[{black},{white}]' keeps that for other images."
            )
        if model.classes and "temperature" not in model.provenance:
            notes.append("This model records no calibration, so its confidences may be too high or too low.")
        if stream.fingerprints and not model.seen:
            notes.append("This model has no record of its training images, so none of them can be left out.")
        return notes
