"""Random numbers that belong to a row, so that they are the same in any order, batches or shards of the rows."""

import torch
from torch import Tensor

from rbf_torch import ops

_ODD = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x14057B7EF767814F)


def row_keys(x: Tensor, y: Tensor, device: torch.device) -> Tensor:
    """A hash (n,) of each row's numbers. Copies of a row get the same."""
    keys = torch.empty(len(x), dtype=torch.int64, device=device)
    for tile in ops.row_tiles(len(x), 4 * (x[0].numel() + y.shape[1]), keys.device):
        numbers = torch.cat([part[tile].to(device).double().reshape(len(part[tile]), -1) for part in (x, y)], 1)
        places = torch.arange(1, numbers.shape[1] + 1, device=device) * _ODD[2]
        keys[tile] = _mixed(_mixed(numbers.view(torch.int64) + places).sum(1))
    return keys


def signs(keys: Tensor, count: int) -> Tensor:
    """±1, as (count, n), for a count of at most 16."""
    return ((keys >> torch.arange(count, device=keys.device)[:, None]) & 1).double() * 2 - 1


def shares(keys: Tensor) -> Tensor:
    """Numbers (n,) in [0, 1), which are unrelated to the signs."""
    return ((keys >> 16) & (2**40 - 1)).double() / 2**40


def _mixed(values: Tensor) -> Tensor:
    for odd in _ODD[:2]:
        values = (values ^ ((values >> 32) & (2**32 - 1))) * odd  # it wraps around
    return values ^ ((values >> 32) & (2**32 - 1))
