"""Sums of rows by label."""

import torch
from torch import Tensor

from rbf_torch.ops._devices import wide_dtype
from rbf_torch.ops._tiles import row_tiles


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
        if device.type == "cuda":
            # `index_add_` uses atomic adds there, whose order, and so whose rounding, varies between runs.
            sums.index_put_((slots,), terms, accumulate=True)
        else:
            sums.index_add_(0, slots, terms)
    return sums.view(batch, n_labellings, k, width)
