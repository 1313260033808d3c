"""Σ β_m·φ_m over one part's units."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.nn.parts._columns import Cells, Columns
from rbf_torch.nn.parts._quick._columns import Arrays, QuickColumns

LOWEST_POWER = -80.0  # of 2. Lower ones would near the slow denormal numbers


class Sum:
    """For any kind of unit, by its own `weighted_sum`. Subclasses know a quicker way for theirs."""

    def __init__(self, units: Any, columns: Columns, quick: QuickColumns, beta: Tensor) -> None:
        self.units, self.columns, self.quick, self.beta = units, columns, quick, beta
        self.weight = beta.mT.contiguous()

    def of_rows(self, cells: Cells) -> Tensor:
        """(N, out)."""
        return self.units.weighted_sum(self.columns, cells, self.beta)

    def of_row(self, row: Arrays) -> np.ndarray:
        """(out,)."""
        with torch.inference_mode(), ops.without_autocast(self.beta.device):
            return self.of_rows(row.as_cells()).numpy()[0]


class RankSum(Sum):
    def __init__(self, units: Any, columns: Columns, quick: QuickColumns, beta: Tensor) -> None:
        super().__init__(units, columns, quick, beta)
        self._weight, self._mean = self.weight.numpy(), units.mean.numpy()

    def of_row(self, row: Arrays) -> np.ndarray:
        return self._weight @ (self.quick.features(row) - self._mean)


def cached_tiles(length: int, width: int) -> list[slice]:
    """`ops.row_tiles` for several cheap passes over each tile, which are fastest in the cores' own caches."""
    return ops.row_tiles(length, max(16 * width // torch.get_num_threads(), width), torch.device("cpu"))


def floored_exp2_(power: np.ndarray) -> np.ndarray:
    return np.exp2(power.clip(LOWEST_POWER, 0, out=power), out=power)
