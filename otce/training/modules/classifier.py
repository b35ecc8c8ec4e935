"""The base of the modules that train an image classifier."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.nn.modules.batchnorm import _BatchNorm
from torchmetrics import MeanMetric, MetricCollection
from torchmetrics.classification import MulticlassAccuracy

from otce.components import build, with_arguments
from otce.models.model import Model
from otce.schema.phase import PhaseConfig
from otce.training.optimisers import optimisation


def _squared_error(outputs: Tensor, values: Tensor) -> Tensor:
    return mse_loss(outputs[:, 0].float(), values)


class ClassifierModule(LightningModule):
    """Trains `model` in place, on batches of `(images, labels)`: (n, 3, size, size) and (n,).

    It logs `loss` for each epoch, and `val_loss` and `val_accuracy` if there are validation images. To change it,
    override `configure_loss`, `configure_metrics`, `parameter_groups` or any of Lightning's hooks.

    A model that regresses gets values as its labels. Its loss is the squared error, and it logs no accuracy.
    """

    def __init__(self, model: Model, phase: PhaseConfig, head_learning_rate: float | None = None) -> None:
        super().__init__()
        self.model, self.phase, self.head_learning_rate = model, phase, head_learning_rate or phase.rate
        self.loss = self.configure_loss()
        self.loss_arguments = set(inspect.signature(getattr(self.loss, "forward", self.loss)).parameters)
        self.epoch_metrics = nn.ModuleDict({"loss": MeanMetric(nan_strategy="disable")})
        self.val_metrics = self.configure_metrics()
        self.train()

    @property
    def backbone(self) -> nn.Module:
        """The model's, where Lightning's `BackboneFinetuning` looks for it."""
        return self.model.backbone

    def configure_loss(self) -> Callable[..., Tensor]:
        """A module or function of `(logits, labels)`. If it names `features`, it gets those too, (n, width)."""
        if (component := self.phase.loss) is None:
            return (
                _squared_error
                if self.model.regresses
                else partial(cross_entropy, label_smoothing=self.phase.label_smoothing)
            )
        function = with_arguments(component)
        sizes = {"width": self.model.width, "classes": len(self.model.outputs)}
        return build(component, **sizes) if inspect.isclass(function.func) else function

    def configure_metrics(self) -> MetricCollection:
        """What is logged of the validation images' logits and labels."""
        if self.model.regresses:
            return MetricCollection([])
        accuracy = MulticlassAccuracy(len(self.model.classes), average="micro", validate_args=False)
        return MetricCollection({"accuracy": accuracy}, prefix="val_", compute_groups=False)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The backbone at the phase's learning rate, and all else at the head's."""
        backbone = set(self.model.backbone.parameters())
        others = [one for one in self.parameters() if one not in backbone]
        return [
            {"params": list(self.model.backbone.parameters()), "lr": self.phase.rate},
            {"params": others, "lr": self.head_learning_rate},
        ]

    def configure_optimizers(self) -> Any:
        """The phase's optimiser and schedule."""
        return optimisation(self.parameter_groups(), self.phase, self.trainer)

    def batch_norms(self) -> list[nn.Module]:
        """The backbone's BatchNorm layers."""
        return [layer for layer in self.model.backbone.modules() if isinstance(layer, _BatchNorm)]

    def train(self, mode: bool = True) -> Self:
        """With `batch_norm=frozen`, those layers keep the statistics that they came with."""
        super().train(mode)
        for layer in self.batch_norms() if self.phase.batch_norm == "frozen" else ():
            layer.eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        """The logits, (n, classes)."""
        return self.model(images)

    def classification_loss(self, features: Tensor, labels: Tensor, **others: Tensor) -> Tensor:
        """The loss of the head on these features. Of `others`, it gets those that it names."""
        offered = {"features": features, **others}
        return self.loss(
            self.model.head(features), labels, **{key: offered[key] for key in offered.keys() & self.loss_arguments}
        )

    def training_step(self, batch: tuple[Tensor, ...], batch_idx: int) -> Tensor:
        """The loss of one batch."""
        images, labels = batch
        loss = self.classification_loss(self.model.backbone(images), labels)
        self.accumulate("loss", loss)
        return loss

    def validation_step(self, batch: tuple[Tensor, ...], batch_idx: int) -> None:
        """`val_loss` is the cross entropy or the squared error whatever loss trains, so that runs compare."""
        images, labels = batch
        logits = self(images).float()
        self.val_metrics.update(logits, labels)
        loss = _squared_error if self.model.regresses else cross_entropy
        self.log("val_loss", loss(logits, labels), batch_size=len(labels), sync_dist=True)
        self.log_dict(self.val_metrics)

    def accumulate(self, name: str, value: Tensor) -> None:
        """Adds a training step's value to the one of `epoch_metrics` that is logged under this name."""
        metric: Any = self.epoch_metrics[name]
        # Lightning computes and resets it when the epoch ends. Logging at each step would slow a small net.
        is_first = not metric.update_called
        metric.update(value.detach())
        if is_first:
            self.log(name, metric, on_step=False, on_epoch=True, batch_size=1)
