"""Sums whose order, and so whose rounding, is the same in every run.

On CUDA, torch's own use atomic adds or race between blocks. Indexing adds in sorted order there, forwards with
`index_put_` and backwards with `table[index]`. On the CPU it is the other way round.
"""

import torch
from torch import Tensor
from torch.nn import functional

from rbf_torch.ops._devices import row_tiles, wide_dtype


def sum_by_label(values: Tensor, labels: Tensor, k: int, weights: Tensor | None = None) -> Tensor:
    """Sums of values (B, N, d), times weights (B, N), for each of R labellings (B, R, N), as (B, R, k, d)."""
    batch, n_labellings, n_rows = labels.shape
    width, device = values.shape[-1], values.device
    sums = torch.zeros(batch * n_labellings * k, width, dtype=wide_dtype(device), device=device)
    offsets = k * torch.arange(batch * n_labellings, device=device).view(batch, n_labellings, 1)
    for tile in row_tiles(n_rows, 4 * batch * n_labellings * width, device):
        terms = values[:, tile].to(sums.dtype)
        if weights is not None:
            terms = terms * weights[:, tile, None]
        terms = terms[:, None].expand(-1, n_labellings, -1, -1).reshape(-1, width)
        slots = (labels[..., tile] + offsets).flatten()
        if _only_indexing_repeats(device):
            sums.index_put_((slots,), terms, accumulate=True)
        else:
            sums.index_add_(0, slots, terms)
    return sums.view(batch, n_labellings, k, width)


def running_sums(values: Tensor) -> Tensor:
    """`values.cumsum(-1)` for floats."""
    if values.is_cpu:
        return values.cumsum(-1)
    for power in range((values.shape[-1] - 1).bit_length()):  # each step doubles the reach of the sums
        values = values + functional.pad(values[..., : -(2**power)], (2**power, 0))
    return values


def gather(table: Tensor, index: Tensor) -> Tensor:
    """`table.gather(1, index)` for two matrices of one height, with a gradient that repeats."""
    if _only_indexing_repeats(table.device):
        return table[torch.arange(len(table), device=table.device)[:, None], index]
    return table.gather(1, index)


def embedding(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]`, with a gradient that repeats."""
    return table[index] if _only_indexing_repeats(table.device) else functional.embedding(index, table)


def _only_indexing_repeats(device: torch.device) -> bool:
    return device.type not in ("cpu", "mps")  # on MPS neither way does
