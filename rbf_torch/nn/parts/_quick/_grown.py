"""The sum over grown units."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rbf_torch import ops
from rbf_torch.nn.parts._columns import Cells, Columns
from rbf_torch.nn.parts._grown import BIN_OFFSET, N_BINS, GrownUnits, binned
from rbf_torch.nn.parts._quick._columns import Arrays, QuickColumns
from rbf_torch.nn.parts._quick._sums import Sum, cached_tiles, floored_exp2_


class GrownSum(Sum):
    def __init__(self, units: GrownUnits, columns: Columns, quick: QuickColumns, beta: Tensor) -> None:
        super().__init__(units, columns, quick, beta)
        low, high, sharpness = units.shapes.mT
        self._shapes = torch.stack([low, high, sharpness * sharpness / -math.log(2)])
        tensors = units.positions, units.axes.long(), *self._shapes, units.factors.mT.long().contiguous(), self.weight
        self._arrays = [tensor.numpy() for tensor in tensors]

    def of_rows(self, cells: Cells) -> Tensor:
        units, (low, high, steepness), sums = self.units, self._shapes[..., None], []
        along_axes = torch.cat([binned(cells.ranks.mT), units.positions[:, cells.levels.mT].flatten(0, 1)])
        for tile in cached_tiles(len(cells), len(self.beta)):
            places = along_axes[:, tile].contiguous().index_select(0, units.axes)
            distances = places.sub_(places.clamp(low, high))
            # A bag adds up each unit's bumps in one pass.
            powers = functional.embedding_bag(units.factors, distances.mul_(distances).mul_(steepness), mode="sum")
            sums.append(ops.matmul(self.weight, ops.floored_exp2_(powers)))
        return torch.cat(sums, 1).mT

    def of_row(self, row: Arrays) -> np.ndarray:
        positions, axes, low, high, steepness, factors, weight = self._arrays
        bins = np.floor(row.ranks * (N_BINS - 1) + BIN_OFFSET)
        places = np.concatenate([bins, positions.take(row.levels, 1).ravel()]).take(axes)
        powers = np.square(places - np.minimum(np.maximum(places, low), high)) * steepness
        return weight @ floored_exp2_(powers.take(factors).sum(0))
