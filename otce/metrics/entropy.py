"""The conditional entropy behind F-OTCE and NCE."""

from torch import Tensor

_TINY = 1e-300


def conditional_entropy(joint: Tensor) -> Tensor:
    """H(column | row) in nats, from a float64 joint distribution (rows, columns) whose rows all have mass."""
    # The offset keeps the gradient finite at pairs without mass.
    return (joint * (joint.sum(1, keepdim=True).log() - (joint + _TINY).log())).sum()
