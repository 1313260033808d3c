"""Blocks of the matrix 2^(a·bᵀ), each made in the way that is fastest on its device."""

import math

import torch
from torch import Tensor

from rbf_torch.ops._distances import LOWEST_POWER_OF_TWO
from rbf_torch.ops._products import onednn_is_faster, onednn_products
from rbf_torch.ops._tiles import block_side

# Below this width the product costs less than the exponential, and staying in the cache matters more.
_WIDTH_FOR_ONEDNN = 32
# torch's `exp` is MKL's, which takes half the time of `exp2` on Intel's processors, and four times on AMD's.
_EXP_IS_FASTER = torch.backends.mkl.is_available() and "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")


class Blocks:
    """For a (n, D) and b (m, D). Each block may overwrite the one before."""

    def __init__(self, a: Tensor, b: Tensor) -> None:
        self._on_cpu = a.device.type == "cpu"
        self._by_onednn = onednn_is_faster(a) and a.shape[1] >= _WIDTH_FOR_ONEDNN and min(len(a), len(b)) >= 512
        self._in_base_e = _EXP_IS_FASTER and self._on_cpu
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
        elif self._on_cpu:
            powers = torch.mm(a_part, b_part.mT, out=self._block.resize_(a_part.shape[0], b_part.shape[0]))
        else:  # the allocators of accelerators reuse memory by themselves
            powers = a_part @ b_part.mT
        powers.clamp_(self._lowest, 0.0)
        return powers.exp_() if self._in_base_e else powers.exp2_()
