"""The module that trains a source."""

from otce.models.model import Model
from otce.schema.phase import PretrainConfig
from otce.training.modules.classifier import ClassifierModule


class PretrainModule(ClassifierModule):
    """Trains a model and its new head on a source's classes, by default with AdamW and a cosine decay."""

    def __init__(self, model: Model, config: PretrainConfig | None = None) -> None:
        config = config or PretrainConfig()
        super().__init__(model, config, config.head_learning_rate)
