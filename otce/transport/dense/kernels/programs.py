"""Lets several Triton programs share one problem. They wait for each other, so all must be able to run at once."""

import torch
import triton
import triton.language as tl


def most_programs(device: torch.device) -> int:
    """The programs that surely run at once. Triton's interpreter runs one after another."""
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1


@triton.jit
def wait_for_all(arrivals: tl.tensor, programs: tl.tensor) -> None:
    """Returns once all `programs` have arrived at the counter, and what they wrote can be read."""
    tl.debug_barrier()
    everyone = (tl.atomic_add(arrivals, 1, sem="acq_rel") // programs + 1) * programs
    while tl.atomic_add(arrivals, 0, sem="acquire") < everyone:
        pass
    tl.debug_barrier()
