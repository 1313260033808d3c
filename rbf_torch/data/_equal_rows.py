"""Telling exactly equal rows apart: the first few distinct ones, a hash of each, or a label for each."""

import numpy as np
import torch
from torch import Tensor

from rbf_torch import ops

_ODD = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x14057B7EF767814F)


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


def row_keys(x: Tensor, y: Tensor, device: torch.device) -> Tensor:
    """A hash (n,) of each row's numbers. Copies of a row get the same."""
    keys = torch.empty(len(x), dtype=torch.int64, device=device)
    for tile in ops.row_tiles(len(x), 4 * (x[0].numel() + y.shape[1]), keys.device):
        numbers = torch.cat([part[tile].to(device).double().reshape(len(part[tile]), -1) for part in (x, y)], 1)
        places = torch.arange(1, numbers.shape[1] + 1, device=device) * _ODD[2]
        keys[tile] = _mixed(_mixed(numbers.view(torch.int64) + places).sum(1))
    return keys


def _mixed(values: Tensor) -> Tensor:
    for odd in _ODD[:2]:
        values = (values ^ ((values >> 32) & (2**32 - 1))) * odd  # it wraps around
    return values ^ ((values >> 32) & (2**32 - 1))


def equal_labels(x: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """For rows (N, d) on the CPU, the first row of each kind, and for each row the number of its kind."""
    if not x.numel():
        return numbered(np.zeros(len(x)))
    keys = torch.empty(len(x), dtype=torch.int64)
    for tile in ops.row_tiles(len(x), 32 * x.shape[1], x.device):  # small enough for a core's cache
        keys[tile] = row_keys(x[tile] + 0, x[tile, :0], x.device)  # adding 0 turns -0 into +0
    return numbered(keys.numpy())


def numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`equal_labels` for single numbers (N,)."""
    if np.diff(np.sort(keys)).all():
        return np.arange(len(keys)), np.arange(len(keys))
    _, first, labels = np.unique(keys, return_index=True, return_inverse=True)
    return np.sort(first), first.argsort().argsort()[labels]


def sorted_labels(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`equal_labels` with the kinds in sorted order, which the order of the rows does not change."""
    # These bytes sort as the numbers do, and far faster than np.unique(axis=0). Adding 0 turns -0 into +0.
    bits = np.add(rows, 0.0, dtype=np.float64, order="C").view(np.int64)
    bits ^= (bits >> 63) | np.iinfo(np.int64).min
    keys = bits.astype(">i8").view(f"V{8 * bits.shape[1]}")[:, 0]
    _, first, labels = np.unique(keys, return_index=True, return_inverse=True)
    return first, labels
