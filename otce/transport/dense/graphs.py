"""Replays a function's CUDA kernels as one graph, since on small inputs launching them takes longer than they run."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Each graph holds its memory for good, so further shapes run as they are.
_MOST_GRAPHS = 32


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    outputs: tuple[Tensor, ...]


class _Graphs(threading.local):
    """A thread's graphs, by function and shapes. None marks a call that has been seen once."""

    def __init__(self) -> None:
        self.by_call: dict[tuple[Any, ...], _Captured | None] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """What it holds changes no result, and so no cache key."""
        return _Graphs, ()


_graphs = _Graphs()


def replayed(function: Callable[..., tuple[Tensor, ...]], *arguments: Any) -> tuple[Tensor, ...]:
    """`function(*arguments)`, from a graph once the same shapes come again.

    The function reads no value on the host. Its first argument is a tensor, and any that is not must be hashable.
    """
    device, graphs = arguments[0].device, _graphs.by_call
    if device.type != "cuda":
        return function(*arguments)
    shapes = ((one.shape, one.dtype) if isinstance(one, Tensor) else one for one in arguments)
    call = (function, torch.cuda.current_stream(device), *shapes)
    if call not in graphs:
        if len(graphs) < _MOST_GRAPHS:
            graphs[call] = None
        return function(*arguments)
    captured = graphs[call] = graphs[call] or _capture(function, arguments)
    for kept, given in zip(captured.inputs, arguments, strict=True):
        if isinstance(given, Tensor):
            kept.copy_(given)
    captured.graph.replay()
    return tuple(output.clone() for output in captured.outputs)


@torch.inference_mode(False)
@torch.no_grad()
def _capture(function: Callable[..., tuple[Tensor, ...]], arguments: tuple[Any, ...]) -> _Captured:
    inputs = [one.clone() if isinstance(one, Tensor) else one for one in arguments]
    with torch.cuda.device_of(inputs[0]):
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        # Libraries set themselves up for a new stream, which must not be recorded.
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function(*inputs)
        # Other threads, such as a loader's, may go on using the device.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            return _Captured(graph, inputs, function(*inputs))
