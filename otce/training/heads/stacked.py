"""Retrains the linear heads of many tasks at once, on any device.

Each head has its own scaling, batches and momentum, so it ends as it would alone. Tasks of a
similar size are stacked, and a step for the stack is two batched matrix products.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from otce.schema.head import HeadConfig
from otce.training.heads.linear import Head, HeadTask, learning_rate, standardisation

# Values in a stack's mini-batch and weights.
_STACK_VALUES = 2**27
_ABSENT_CLASS_BIAS = -1e4


class _Stack(nn.Module):
    """The heads of several tasks, padded to the most classes."""

    means: Tensor
    scales: Tensor
    weight: Tensor
    bias: Tensor
    weight_velocity: Tensor
    bias_velocity: Tensor

    def __init__(self, features: Tensor, tasks: Sequence[HeadTask]) -> None:
        super().__init__()
        self.classes = [task.classes for task in tasks]
        means, scales = zip(*(standardisation(features.index_select(0, task.rows)) for task in tasks), strict=True)
        absent = torch.arange(max(self.classes)) >= torch.tensor(self.classes).unsqueeze(1)
        self.register_buffer("means", torch.stack(means).unsqueeze(1))
        self.register_buffer("scales", torch.tensor(scales).view(-1, 1, 1))
        self.register_buffer("weight", torch.zeros(*absent.shape, features.shape[1]))
        self.register_buffer("bias", _ABSENT_CLASS_BIAS * absent.unsqueeze(2))
        self.register_buffer("weight_velocity", torch.zeros_like(self.weight))
        self.register_buffer("bias_velocity", torch.zeros_like(self.bias))

    def epoch(
        self, features: Tensor, rows: Tensor, labels: Tensor, shares: Tensor, rate: float, config: HeadConfig
    ) -> Tensor:
        """SGD steps on the batches of `_Epochs`; returns the loss on the last."""
        batches, tasks, _, size = rows.shape
        inputs = features.new_empty(tasks, size, features.shape[1])
        targets = features.new_zeros(batches, tasks, max(self.classes), size).scatter_(2, labels, -shares)
        for chosen, share, target in zip(rows.flatten(1), shares, targets, strict=True):
            torch.index_select(features, 0, chosen, out=inputs.flatten(0, 1))
            inputs.sub_(self.means)
            # Scaling the logits and the errors is much less work than scaling the inputs.
            probabilities = torch.addcmul(self.bias, self.weight @ inputs.mT, self.scales).softmax(1)
            errors = target.addcmul_(probabilities, share)
            torch.add(errors.sum(2, keepdim=True), self.bias_velocity, alpha=config.momentum, out=self.bias_velocity)
            self.weight_velocity.baddbmm_(errors.mul_(self.scales), inputs, beta=config.momentum)
            self.weight_velocity.add_(self.weight, alpha=config.weight_decay)
            self.weight.sub_(self.weight_velocity, alpha=rate)
            self.bias.sub_(self.bias_velocity, alpha=rate)
        return -(probabilities.gather(1, labels[-1]).clamp_min(1e-30).log() * share).sum() / tasks

    def heads(self) -> Iterator[Head]:
        for index, classes in enumerate(self.classes):
            yield Head(
                self.means[index, 0], self.weight[index, :classes] * self.scales[index], self.bias[index, :classes, 0]
            )


class _Epochs:
    """For each stack, one epoch's rows, labels and loss shares, each (batches, tasks, 1, batch)."""

    def __init__(self, stacks: Sequence[Sequence[HeadTask]], batches: int) -> None:
        self.stacks, self.batches = stacks, batches
        self.generators = [[torch.Generator().manual_seed(task.seed) for task in tasks] for tasks in stacks]

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        for tasks, generators in zip(self.stacks, self.generators, strict=True):
            counts = torch.tensor([[len(task.rows)] for task in tasks])
            length = math.ceil(int(counts.max()) / self.batches) * self.batches
            rows, labels = torch.zeros(2, len(tasks), length, dtype=torch.int64)
            for index, (task, generator) in enumerate(zip(tasks, generators, strict=True)):
                order = torch.randperm(len(task.rows), generator=generator)
                torch.index_select(task.rows, 0, order, out=rows[index, : len(order)])
                torch.index_select(task.labels, 0, order, out=labels[index, : len(order)])
            shares = (torch.arange(length) < counts) * (self.batches / counts)
            # Dealing the shuffled rows out in turn makes a task's batches independent of the padding.
            yield tuple(
                part.view(len(tasks), 1, -1, self.batches).permute(3, 0, 1, 2).contiguous()
                for part in (rows, labels, shares)
            )


@torch.no_grad()
def stacked_heads(
    features: Tensor, tasks: Sequence[HeadTask], config: HeadConfig, device: torch.device
) -> tuple[list[Head], list[float]]:
    """The heads on the CPU, and each epoch's mean loss. The gradient's closed form is faster than autograd."""
    order = sorted(range(len(tasks)), key=lambda index: -len(tasks[index].rows))
    stacks: list[list[HeadTask]] = []
    room = 0
    for task in (tasks[index] for index in order):
        if not room:
            values = (len(task.rows) // config.batches_per_epoch + 2 * task.classes) * features.shape[1]
            room = max(1, _STACK_VALUES // values)
            stacks.append([])
        stacks[-1].append(task)
        room -= 1
    features = features.float()
    trained, epochs = (
        [_Stack(features, stack).to(device) for stack in stacks],
        _Epochs(stacks, config.batches_per_epoch),
    )
    features, losses = features.to(device), torch.zeros(config.epochs, device=device)
    for epoch in range(config.epochs):
        for stack, batches in zip(trained, epochs, strict=True):
            rows, labels, shares = (part.to(device, non_blocking=True) for part in batches)
            losses[epoch] += stack.epoch(features, rows, labels, shares, learning_rate(config, epoch), config)
    heads = dict(zip(order, (head for stack in trained for head in stack.cpu().heads()), strict=True))
    return [heads[index] for index in range(len(tasks))], (losses / len(trained)).tolist()
