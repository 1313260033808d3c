"""Matrices 2^(a·bᵀ) times a few vectors in plain torch, with each block made as is fastest on its device."""

import math

import torch
from torch import Tensor

from rbf_torch.ops._devices import block_side, wide_dtype
from rbf_torch.ops._gaussian import LOWEST_POWER_OF_TWO
from rbf_torch.ops._linalg import onednn_is_faster, onednn_products
from rbf_torch.ops._products import is_rounded, product

# Below this width the product costs less than the exponential, and staying in the cache matters more.
_WIDTH_FOR_ONEDNN = 32
# torch's `exp` is MKL's, which takes half the time of `exp2` on Intel's processors, and four times on AMD's.
_EXP_IS_FASTER = torch.backends.mkl.is_available() and "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")
_WIDE = 32  # from here on the products outweigh the passes over a panel, and taller panels are faster
_PANELS_IN_A_SUM = 8  # before it moves to float64


class Blocks:
    """For a (n, D) and b (m, D). Each block may overwrite the one before."""

    def __init__(self, a: Tensor, b: Tensor) -> None:
        self.times = product if is_rounded(a) else torch.mm  # asked once, as a block is quick
        # The allocators of accelerators reuse memory by themselves.
        self._reuses_block = a.is_cpu and not is_rounded(a)
        self._by_onednn = onednn_is_faster(a) and a.shape[1] >= _WIDTH_FOR_ONEDNN and min(len(a), len(b)) >= 512
        self._in_base_e = _EXP_IS_FASTER and a.is_cpu
        unit = math.log(2) if self._in_base_e else 1.0
        self._lowest, self._block = unit * LOWEST_POWER_OF_TWO[a.dtype], a.new_empty(0, 0)
        # A call of oneDNN costs more, so it gets larger blocks.
        self.side = block_side(a.device, min_cores=4 if self._by_onednn else 1)
        # Parts of this one go to `exponentials`. MKL is faster if it need not transpose them for each block.
        self.b = b * unit if self._by_onednn else (b * unit).mT.contiguous().mT

    def exponentials(self, a_part: Tensor, b_part: Tensor) -> Tensor:
        """For some rows of a and some of `self.b`, as (rows of a, rows of b)."""
        if self._by_onednn:
            powers = onednn_products(a_part, b_part)
        elif self._reuses_block:
            powers = torch.mm(a_part, b_part.mT, out=self._block.resize_(a_part.shape[0], b_part.shape[0]))
        else:
            powers = self.times(a_part, b_part.mT)
        powers.clamp_(self._lowest, 0.0)
        return powers.exp_() if self._in_base_e else powers.exp2_()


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
            sum_part.add_(blocks.times(vector_part, blocks.exponentials(b_part, a_part)))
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
            own.append(blocks.times(vector_parts[row], z))
            if row < column:
                mirrored.append(blocks.times(vector_parts[column], z.mT))
        sum_parts[column].add_(torch.stack(own).sum(0, dtype=sums.dtype))
        if mirrored:
            sums[:, : column * blocks.side] += torch.cat(mirrored, 1)
    return sums.mT


def add_normal_product(sums: Tensor, a: Tensor, b: Tensor, vectors: Tensor, offset: Tensor, weights: Tensor) -> Tensor:
    """Add tZ to the sums for Z = 2^(a·bᵀ), a few whole rows of it at a time, and return t (k, n)."""
    blocks, terms = Blocks(a, b), []
    height = max(blocks.side**2 // len(b), 256 if a.shape[1] + len(vectors) >= _WIDE else 32)
    panels = list(zip(a.split(height), weights.split(height), strict=True))
    recent = torch.zeros_like(vectors)
    for start in range(0, len(panels), _PANELS_IN_A_SUM):
        for part, part_weights in panels[start : start + _PANELS_IN_A_SUM]:
            z = blocks.exponentials(part, blocks.b)
            terms.append(blocks.times(vectors, z.mT).sub_(offset).mul_(part_weights))
            recent += blocks.times(terms[-1], z)
        sums += recent
        recent.zero_()
    return torch.cat(terms, 1)


def _cut(tensor: Tensor, step: int, dim: int = 0) -> list[Tensor]:
    length = tensor.shape[dim]
    return [tensor.narrow(dim, start, min(step, length - start)) for start in range(0, length, step)]


def _as_rows(v: Tensor, n_sums: int) -> tuple[Tensor, Tensor]:
    """The vectors, and zeros for their sums, as rows: MKL multiplies a few rows up to 8× faster than a few columns."""
    return v.mT.contiguous(), v.new_zeros(v.shape[1], n_sums, dtype=wide_dtype(v.device))
