"""Writes a model in forms that need no otce: a folder for timm or transformers, and an ONNX file."""

from otce.models.export.card import usage
from otce.models.export.formats import EXPORTED, check_export, export_model

__all__ = ["EXPORTED", "check_export", "export_model", "usage"]
