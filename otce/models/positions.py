"""Resamples learnt position embeddings for another image size, whatever network holds them."""

import math
import re
from collections.abc import Mapping

from timm.layers import resample_abs_pos_embed, resample_abs_pos_embed_nhwc
from torch import Tensor

_NAME = re.compile(r"pos(ition)?_embed")
# A class token, a distillation token and registers come before the grid.
_MOST_PREFIX_TOKENS = 9


def resampled_positions(stored: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Those of the `stored` tensors that are position embeddings of another grid, on the `wanted` grid."""
    names = (name for name in stored.keys() & wanted.keys() if _NAME.search(name))
    return {name: _resampled(stored[name].float(), wanted[name]) for name in names}


def _resampled(old: Tensor, new: Tensor) -> Tensor:
    """Unchanged if the two differ in more than their square grids."""
    if old.shape == new.shape or old.ndim != new.ndim or len(old) != 1:
        return old
    if old.ndim == 4 and old.shape[3] == new.shape[3]:
        return resample_abs_pos_embed_nhwc(old, list(new.shape[1:3]))
    if old.ndim == 4 and old.shape[1] == new.shape[1]:
        return resample_abs_pos_embed_nhwc(old.movedim(1, 3), list(new.shape[2:])).movedim(3, 1)
    if old.ndim == 3 and old.shape[2] == new.shape[2]:
        for tokens in range(min(_MOST_PREFIX_TOKENS + 1, old.shape[1], new.shape[1])):
            before, after = (math.sqrt(one.shape[1] - tokens) for one in (old, new))
            if before.is_integer() and after.is_integer():
                return resample_abs_pos_embed(old, [int(after)] * 2, num_prefix_tokens=tokens)
    return old
