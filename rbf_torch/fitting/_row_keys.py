"""Random numbers that belong to a row, so that they are the same in any order, batches or shards of the rows."""

import torch
from torch import Tensor


def signs(keys: Tensor, count: int) -> Tensor:
    """±1, as (count, n), for a count of at most 16."""
    return ((keys >> torch.arange(count, device=keys.device)[:, None]) & 1).double() * 2 - 1


def shares(keys: Tensor) -> Tensor:
    """Numbers (n,) in [0, 1), which are unrelated to the signs."""
    return ((keys >> 16) & (2**40 - 1)).double() / 2**40
