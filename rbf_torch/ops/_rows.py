"""Grouping rows, by label or by value."""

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


def distinct_rows(x: Tensor, limit: int, among: Tensor | None = None) -> Tensor:
    """Indices of the first `limit` distinct rows of x (N, d), or of all of them if there are fewer.

    It stops as soon as it has enough. `among` gives the rows to look at, in order.
    """
    order = torch.arange(len(x), device=x.device) if among is None else among
    first_seen: dict[bytes, int] = {}
    step = max(limit, 1024)
    for start in range(0, len(order), step):
        chunk = order[start : start + step]
        rows = (x[chunk] + 0.0).cpu().numpy()  # adding 0 turns -0 into +0
        for index, row in zip(chunk.tolist(), rows, strict=True):
            first_seen.setdefault(row.tobytes(), index)
        if len(first_seen) >= limit:
            break
    return torch.tensor(list(first_seen.values())[:limit], dtype=torch.int64, device=x.device)
