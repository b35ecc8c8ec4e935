"""The OTCE score of the CVPR 2021 paper: a linear model of the two differences."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from otce.errors import InputError
from otce.schema.study import FEWEST_AUXILIARY_TASKS
from otce.transport.inputs import as_finite_tensor


@dataclass(frozen=True)
class OTCE:
    """The OTCE score: a linear model of the two `differences` between a source and a target. Higher is better.

        OTCE = domain_weight * standardised(domain) + task_weight * standardised(task) + bias

    `OTCE.fit` learns it from auxiliary tasks, which are target tasks whose transfer accuracy has been measured, and
    then predicts accuracy. `OTCE()` has the paper's fixed weights, and only ranks the tasks that it is given.

    Args:
        domain_weight: The weight of the standardised domain difference.
        task_weight: The weight of the standardised task difference.
        bias: The score of an average task.
        means: The means of the (domain, task) differences. With None, `predict` standardises over its arguments.
        deviations: Their standard deviations, likewise.

    Reference:
        Tan, Li and Huang, "OTCE: A Transferability Metric for Cross-Domain Cross-Task Representations", CVPR 2021.

    Example:
        >>> OTCE().predict([300.0, 500.0], [1.0, 2.0])
        tensor([ 1., -1.], dtype=torch.float64)
        >>> model = OTCE.fit(domain=[300, 500, 300], task=[1.0, 1.0, 2.0], accuracy=[0.9, 0.8, 0.7])
        >>> round(float(model.predict(500, 2.0)), 4)
        0.6
    """

    domain_weight: float = -0.5
    task_weight: float = -0.5
    bias: float = 0.0
    means: tuple[float, ...] | None = None
    deviations: tuple[float, ...] | None = None

    @classmethod
    def fit(cls, domain: Any, task: Any, accuracy: Any) -> OTCE:
        """Fit by least squares to the differences and measured accuracies, each (tasks,), of three or more tasks."""
        table = _columns(domain=domain, task=task, accuracy=accuracy).detach().cpu().reshape(-1, 3)
        if len(table) < FEWEST_AUXILIARY_TASKS:
            raise InputError(
                f"fitting OTCE needs at least {FEWEST_AUXILIARY_TASKS} auxiliary tasks, got {len(table)}; "
                "OTCE() uses the paper's fixed weights without any"
            )
        terms, accuracies = table[:, :2], table[:, 2:]
        means, deviations, varies = _moments(terms)
        # A difference that never varies gets no weight from the minimum-norm solution.
        weights = torch.linalg.pinv(varies * (terms - means) / deviations, rtol=1e-9) @ (accuracies - accuracies.mean())
        return cls(
            float(weights[0]),
            float(weights[1]),
            float(accuracies.mean()),
            tuple(means.tolist()),
            tuple(deviations.tolist()),
        )

    def predict(self, domain: Any, task: Any) -> Tensor:
        """The float64 scores of `domain` and `task` differences, in their common shape, such as (tasks,)."""
        terms = _columns(domain=domain, task=task)
        if self.means is not None and self.deviations is not None:
            means, deviations = terms.new_tensor(self.means), terms.new_tensor(self.deviations)
        elif terms.numel() < 4:
            raise InputError(
                "the fixed weights compare tasks with each other, so give at least two; "
                "to score one alone, use OTCE.fit on auxiliary tasks, or f_otce"
            )
        else:
            means, deviations, varies = _moments(terms.reshape(-1, 2))
            terms = torch.where(varies, terms, means)
        return ((terms - means) / deviations) @ terms.new_tensor([self.domain_weight, self.task_weight]) + self.bias


def _columns(**named: Any) -> Tensor:
    columns = [as_finite_tensor(name, values).double() for name, values in named.items()]
    if len({column.shape for column in columns}) > 1:
        shapes = ", ".join(f"{name} {tuple(column.shape)}" for name, column in zip(named, columns, strict=True))
        raise InputError(f"give one value for each task, so that the lengths match; got {shapes}")
    return torch.stack([column.to(columns[0].device) for column in columns], -1)


def _moments(terms: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Means, deviations, and whether each difference varies by more than the solver's error."""
    means, deviations = terms.mean(0), terms.std(0, correction=0)
    varies = deviations > torch.stack((1e-5 * means[0].abs(), means.new_tensor(1e-4)))
    return means, torch.where(varies, deviations, 1), varies
