"""The solver has one derivative: the first, in reverse mode. These guards refuse the others, which would be wrong."""

import sys
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

_Backward = Callable[..., tuple[Tensor | None, ...]]


def reverse_mode[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Refuses dual tensors and `torch.func`'s transforms, and keeps `function` out of `torch.compile`'s graphs."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        # Importing Dynamo takes seconds, and nothing is being compiled if it is not loaded yet.
        if "torch._dynamo" not in sys.modules:
            return _checked_call(function, args, kwargs)
        untraced = torch.compiler.disable(_checked_call, reason="otce's solver needs a graph break: no fullgraph=True")
        return untraced(function, args, kwargs)

    return guarded


def _checked_call[R](function: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any]) -> R:
    # A new tensor reveals an active transform even if it wraps none of the arguments.
    _require_plain((torch.empty(0), *args, *kwargs.values()))
    return function(*args, **kwargs)


def _require_plain(values: Iterable[Any]) -> None:
    for value in values:
        if isinstance(value, list | tuple):
            _require_plain(value)
        elif isinstance(value, Tensor) and _is_transformed(value):
            raise NotImplementedError(
                "otce's solver cannot run under vmap or torch.func's other transforms: "
                "give it a list of problems, and use backward() or torch.autograd.grad"
            )
        elif isinstance(value, Tensor) and unpack_dual(value).tangent is not None:
            raise NotImplementedError("otce's solver has no forward-mode derivative: use backward()")


def _is_transformed(tensor: Tensor) -> bool:
    """Whether `torch.func` has wrapped the tensor: it then has no storage, although it is not sparse."""
    try:
        tensor.untyped_storage()
    except RuntimeError:
        return tensor.layout == torch.strided
    return False


def first_order(backward: _Backward) -> _Backward:
    """Make second derivatives raise. Decorates the `backward` of a function that keeps its inputs as `ctx.inputs`.

    torch's `once_differentiable` detaches the gradients from the inputs, so `autograd.grad` takes them for constants.
    Here they stay attached to all that they depend on, and any derivative that passes through them raises.
    """

    @reverse_mode
    @wraps(backward)
    def guarded(ctx: Any, *grad_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        with torch.no_grad():
            gradients = backward(ctx, *grad_outputs)
        if not torch.is_grad_enabled():
            return gradients
        return tuple(None if one is None else _LastGradient.apply(one, *ctx.inputs, *grad_outputs) for one in gradients)

    return guarded


class _LastGradient(torch.autograd.Function):
    """Passes a gradient on, and raises if it is differentiated."""

    @staticmethod
    def forward(_ctx: Any, gradient: Tensor, *_dependencies: Tensor | None) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(_ctx: Any, _grad_output: Tensor) -> None:
        raise NotImplementedError(
            "otce's solver is differentiable only once, and this differentiates its gradient: "
            "detach that gradient, or take finite differences of it"
        )


class FirstOrderInputs(torch.autograd.Function):
    """Passes tensors on unchanged, to a computation of which only the first derivative is right."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Copies of the inputs."""
        ctx.inputs = inputs
        outputs = tuple(one.clone() for one in inputs)
        ctx.mark_non_differentiable(*(new for new, old in zip(outputs, inputs, strict=True) if not old.requires_grad))
        return outputs

    @staticmethod
    @first_order
    def backward(_ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        """The gradients unchanged, marked so that differentiating them raises."""
        return gradients
