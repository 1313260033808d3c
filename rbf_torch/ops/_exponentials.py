"""Matrices 2^(a·bᵀ) times a few vectors, block by block in plain torch."""

import torch
from torch import Tensor

from rbf_torch.ops._blocks import Blocks
from rbf_torch.ops._devices import wide_dtype


def exponentials_times(a: Tensor, b: Tensor, v: Tensor) -> Tensor:
    """2^(a·bᵀ) @ v for a (n, D), b (m, D) and v (m, k), in the device's most precise dtype."""
    blocks = Blocks(b, a)
    # A short side leaves room for a longer one, but a block's own sums are not in float64, so not without limit.
    b_step = blocks.side * min(max(blocks.side // max(len(a), 1), 1), 8)
    a_step = blocks.side * max(blocks.side // max(len(b), 1), 1)
    vectors, sums = _as_rows(v, len(a))
    others = list(zip(_cut(b, b_step), _cut(vectors, b_step, 1), strict=True))
    for a_part, sum_part in zip(_cut(blocks.b, a_step), _cut(sums, a_step, 1), strict=True):
        for b_part, vector_part in others:
            sum_part.add_(vector_part @ blocks.exponentials(b_part, a_part))
    return sums.mT


def symmetric_exponentials_times(a: Tensor, b: Tensor, v: Tensor) -> Tensor:
    """`exponentials_times` where a·bᵀ is symmetric. Each block above the diagonal also serves as its mirror image."""
    blocks = Blocks(b, a)
    vectors, sums = _as_rows(v, len(a))
    a_parts, b_parts = _cut(blocks.b, blocks.side), _cut(b, blocks.side)
    vector_parts, sum_parts = _cut(vectors, blocks.side, 1), _cut(sums, blocks.side, 1)
    for column, a_part in enumerate(a_parts):
        own, mirrored = [], []  # added up once for the column, as an addition costs a tenth of a block
        for row, b_part in enumerate(b_parts[: column + 1]):
            z = blocks.exponentials(b_part, a_part)
            own.append(torch.mm(vector_parts[row], z))
            if row < column:
                mirrored.append(torch.mm(vector_parts[column], z.mT))
        sum_parts[column].add_(torch.stack(own).sum(0, dtype=sums.dtype))
        if mirrored:
            sums[:, : column * blocks.side] += torch.cat(mirrored, 1)
    return sums.mT


def _cut(tensor: Tensor, step: int, dim: int = 0) -> list[Tensor]:
    length = tensor.shape[dim]
    return [tensor.narrow(dim, start, min(step, length - start)) for start in range(0, length, step)]


def _as_rows(v: Tensor, n_sums: int) -> tuple[Tensor, Tensor]:
    """The vectors, and zeros for their sums, as rows: MKL multiplies a few rows up to 8× faster than a few columns."""
    return v.mT.contiguous(), v.new_zeros(v.shape[1], n_sums, dtype=wide_dtype(v.device))
