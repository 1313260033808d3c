"""The sum over the full part's centres.

It works with t = r·log₂e, so that e^(−r) is 1 / 2^t, and it takes 1 + r + r²/3 as (r + 3/2)²/3 + 1/4.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rbf_torch import ops
from rbf_torch.nn.parts._columns import Cells, Columns
from rbf_torch.nn.parts._full import RAMPS, ROUNDED_TIP, SAME_FINGERPRINT, FullUnits
from rbf_torch.nn.parts._quick._columns import Arrays, QuickColumns
from rbf_torch.nn.parts._quick._sums import LOWEST_POWER, Sum, cached_tiles, floored_exp2_

_CENTERS_IN_A_TILE = 512  # where there are many rows
_RANGE_OF_SQUARES = ROUNDED_TIP / math.log(2) ** 2, LOWEST_POWER**2


class FullSum(Sum):
    def __init__(self, units: FullUnits, columns: Columns, quick: QuickColumns, beta: Tensor) -> None:
        super().__init__(units, columns, quick, beta)
        centers, kernel = units.centers(columns), units.kernel
        # For each term: the squared scales, and what takes [a, |scaled a|², 1] to t², or to the Gaussian's power.
        self._terms = list[tuple[Tensor, Tensor]]()
        sides = kernel.lifted(units.features(columns, centers), as_centers=True)
        for lifted, scales in zip(sides, kernel.scales, strict=True):
            has_root = len(self._terms) < 2
            lifted[:, :-2] *= scales
            lifted[:, -1] += ROUNDED_TIP * has_root
            lifted *= math.log(2) ** -2 if has_root else -1 / math.log(2)
            self._terms.append((scales[:, None] ** 2, lifted.mT.contiguous()))
        self._arrays = [(squares.numpy()[:, 0], matrix.numpy()) for squares, matrix in self._terms]
        self._weight, self._ramps = self.weight.numpy(), np.arange(RAMPS, dtype=beta.numpy().dtype)
        self._rough, smooth, *self._steps = kernel.sizes.tolist()
        self._slope, self._offset, self._rest = math.log(2) * (smooth / 3) ** 0.5, 1.5 * (smooth / 3) ** 0.5, smooth / 4
        self._recall = _Recall(units, centers, beta) if len(units.recall) else None

    def of_rows(self, cells: Cells) -> Tensor:
        sums = cells.values.new_zeros(len(cells), len(self.weight))
        constants = self.beta.new_tensor([self._rough, self._offset, self._rest]).unbind()
        for tile in cached_tiles(len(cells), _CENTERS_IN_A_TILE):
            rows = [
                torch.cat([own, ops.matmul(own * own, squares), torch.ones_like(own[:, :1])], 1)
                for own, (squares, _) in zip(self.units.features(self.columns, cells[tile]), self._terms, strict=True)
            ]
            for centers in cached_tiles(len(self.beta), len(rows[0])):
                sums[tile] += ops.matmul(self._kernel(rows, centers, *constants), self.weight[:, centers].mT)
        return sums if self._recall is None else sums.add_(self._recall(cells))

    def _kernel(self, rows: list[Tensor], centers: slice, size: Tensor, offset: Tensor, rest: Tensor) -> Tensor:
        rough, smooth, *steps = map(ops.matmul, rows, (matrix[:, centers] for _, matrix in self._terms))
        for squares in (rough, smooth):
            squares.clamp_(*_RANGE_OF_SQUARES).sqrt_()
        z = torch.add(offset, smooth, alpha=self._slope)
        torch.addcmul(rest, z, z, out=z).div_(smooth.exp2_()).addcdiv_(size, rough.exp2_())
        return z.add_(ops.floored_exp2_(steps[0]), alpha=self._steps[0]) if steps else z

    def of_row(self, row: Arrays) -> np.ndarray:
        features = [plain := self.quick.features(row), plain]
        if self._steps:
            ramps = (row.ranks[:, None] * RAMPS - self._ramps).clip(0, 1) - 0.5
            features.append(np.concatenate([ramps.ravel() * (6 / RAMPS) ** 0.5, plain[len(row.ranks) :]]))
        rough, smooth, *steps = (
            np.concatenate([own, [(own * own) @ squares, 1]], dtype=own.dtype) @ matrix
            for own, (squares, matrix) in zip(features, self._arrays, strict=True)
        )
        rough, smooth = np.sqrt(rough.clip(*_RANGE_OF_SQUARES)), np.sqrt(smooth.clip(*_RANGE_OF_SQUARES))
        z = (np.square(self._slope * smooth + self._offset) + self._rest) / np.exp2(smooth) + self._rough / np.exp2(
            rough
        )
        sums = self._weight @ (z + self._steps[0] * floored_exp2_(steps[0]) if steps else z)
        return sums if self._recall is None else sums + self._recall(row.as_cells()).numpy()[0]


class _Recall:
    """In the order of their fingerprints a row's copies are neighbours, so their sum is a difference of two totals."""

    def __init__(self, units: FullUnits, centers: Cells, beta: Tensor) -> None:
        self._fingerprints, order = units.fingerprints(centers).sort()
        self._totals = functional.pad((units.recall[:, None] * beta)[order].double().cumsum(0), (0, 0, 1, 0))
        self._margins = self._fingerprints.new_tensor([[-SAME_FINGERPRINT], [SAME_FINGERPRINT]])

    def __call__(self, cells: Cells) -> Tensor:
        ends = torch.searchsorted(self._fingerprints, FullUnits.fingerprints(cells) + self._margins)
        return self._totals[ends].diff(dim=0)[0].to(cells.values.dtype)
