"""All training. These names are for a method of your own, or for a fit with a plain `Trainer`."""

lazy from otce.data.dataset import ImageSet
lazy from otce.data.readers.labelled import read_images
lazy from otce.data.splits import split_images
lazy from otce.models.loading import load_model
lazy from otce.models.model import Model
lazy from otce.schema.head import HeadConfig
lazy from otce.schema.phase import AugmentConfig, PhaseConfig, PretrainConfig
lazy from otce.schema.recipe import RecipeConfig, StageConfig
lazy from otce.training.data_modules import ImageDataModule, SourceBatches
lazy from otce.training.modules.finetune import FinetuneModule
lazy from otce.training.modules.head import FeatureDataModule, HeadModule
lazy from otce.training.modules.otce_stage import OTCEStageModule
lazy from otce.training.modules.pretrain import PretrainModule

__all__ = [
    "AugmentConfig",
    "FeatureDataModule",
    "FinetuneModule",
    "HeadConfig",
    "HeadModule",
    "ImageDataModule",
    "ImageSet",
    "Model",
    "OTCEStageModule",
    "PhaseConfig",
    "PretrainConfig",
    "PretrainModule",
    "RecipeConfig",
    "SourceBatches",
    "StageConfig",
    "load_model",
    "read_images",
    "split_images",
]
