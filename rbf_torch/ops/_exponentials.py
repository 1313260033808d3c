"""Matrices 2^(a·bᵀ) times a few vectors, block by block in plain torch."""

import torch
from torch import Tensor

from rbf_torch.ops._devices import wide_dtype
from rbf_torch.ops._distances import floored_exp2_
from rbf_torch.ops._products import onednn_is_faster, onednn_products
from rbf_torch.ops._tiles import block_side

# Below this width the product costs less than the exponential, and staying in the cache matters more.
_WIDTH_FOR_ONEDNN = 32


def exponentials_times(a: Tensor, b: Tensor, v: Tensor) -> Tensor:
    """2^(a·bᵀ) @ v for a (n, D), b (m, D) and v (m, k), in the device's most precise dtype."""
    blocks = _Blocks(a, b)
    # A short side leaves room for a longer one, but a block's own sums are not in float64, so not without limit.
    b_step = blocks.side * min(max(blocks.side // max(len(a), 1), 1), 8)
    a_step = blocks.side * max(blocks.side // max(len(b), 1), 1)
    vectors, sums = _as_rows(v, len(a))
    others = list(zip(_cut(b, b_step), _cut(vectors, b_step, 1), strict=True))
    for a_part, sum_part in zip(_cut(a, a_step), _cut(sums, a_step, 1), strict=True):
        for b_part, vector_part in others:
            sum_part.add_(vector_part @ blocks.exponentials(b_part, a_part))
    return sums.mT


def symmetric_exponentials_times(a: Tensor, b: Tensor, v: Tensor) -> Tensor:
    """`exponentials_times` where a·bᵀ is symmetric. Each block above the diagonal also serves as its mirror image."""
    blocks = _Blocks(a, b)
    vectors, sums = _as_rows(v, len(a))
    a_parts, b_parts = _cut(a, blocks.side), _cut(b, blocks.side)
    vector_parts, sum_parts = _cut(vectors, blocks.side, 1), _cut(sums, blocks.side, 1)
    for column, a_part in enumerate(a_parts):
        for row, b_part in enumerate(b_parts[: column + 1]):
            z = blocks.exponentials(b_part, a_part)
            sum_parts[column].add_(vector_parts[row] @ z)
            if row < column:
                sum_parts[row].add_(vector_parts[column] @ z.mT)
    return sums.mT


def _cut(tensor: Tensor, step: int, dim: int = 0) -> list[Tensor]:
    length = tensor.shape[dim]
    return [tensor.narrow(dim, start, min(step, length - start)) for start in range(0, length, step)]


def _as_rows(v: Tensor, n_sums: int) -> tuple[Tensor, Tensor]:
    """The vectors, and zeros for their sums, as rows: MKL multiplies a few rows up to 8× faster than a few columns."""
    return v.mT.contiguous(), v.new_zeros(v.shape[1], n_sums, dtype=wide_dtype(v.device))


class _Blocks:
    """Makes blocks of exponentials. Each may overwrite the one before."""

    def __init__(self, a: Tensor, b: Tensor) -> None:
        self._by_onednn = onednn_is_faster(a) and a.shape[1] >= _WIDTH_FOR_ONEDNN and min(len(a), len(b)) >= 512
        # A call of oneDNN costs more, so it gets larger blocks.
        self.side = block_side(a.device, min_cores=4 if self._by_onednn else 1)
        self._block = a.new_empty(0, 0)

    def exponentials(self, b: Tensor, a: Tensor) -> Tensor:
        if self._by_onednn:
            return floored_exp2_(onednn_products(b, a))
        if b.device.type != "cpu":  # the allocators of accelerators reuse memory by themselves
            return floored_exp2_(b @ a.mT)
        return floored_exp2_(torch.mm(b, a.mT, out=self._block.resize_(b.shape[0], a.shape[0])))
