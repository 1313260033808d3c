"""The sum over members' units."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rbf_torch import ops
from rbf_torch.nn.parts._columns import Cells, Columns
from rbf_torch.nn.parts._members import MemberUnits
from rbf_torch.nn.parts._quick._columns import Arrays, QuickColumns
from rbf_torch.nn.parts._quick._sums import Sum, cached_tiles, floored_exp2_


class MemberSum(Sum):
    def __init__(self, units: MemberUnits, columns: Columns, quick: QuickColumns, beta: Tensor) -> None:
        super().__init__(units, columns, quick, beta)
        self._n_members, n_centers, self._n_dimensions = units.mu.shape
        weights = beta.unflatten(0, (self._n_members, -1)).tensor_split([n_centers], 1)
        self._tensors = [
            (units.bumps.mu + 2) / 4,  # along the ranks
            units.bumps.gamma * (-16 / math.log(2)),
            *_projections(units, columns),
            *units.exponents(),
            *(weight.flatten(0, 1).mT.contiguous() for weight in weights),
        ]
        self._arrays = [tensor.numpy() for tensor in self._tensors]

    def of_rows(self, cells: Cells) -> Tensor:
        peaks, steepness, of_numbers, of_levels, at_origin, coefficients, of_gaussians, of_additive = self._tensors
        sums, all_ranks = [], cells.ranks.mT.contiguous()
        for tile in cached_tiles(len(cells), max(len(self.beta), of_numbers.shape[1])):
            distances = all_ranks[:, None, tile] - peaks[..., None]
            bumps = ops.floored_exp2_(distances.mul_(distances).mul_(steepness[..., None]))
            projected = ops.matmul(of_numbers, torch.cat([bumps.flatten(0, 1), cells.values[tile].mT]))
            if len(of_levels):
                projected += functional.embedding_bag(cells.levels[tile], of_levels, mode="sum").mT
            places, additive = projected.unflatten(0, (self._n_members, -1)).tensor_split([self._n_dimensions], 1)
            z = ops.floored_exp2_(ops.add_product(at_origin, coefficients, torch.cat([places * places, places], 1)))
            sums.append(ops.matmul(of_gaussians, z.flatten(0, 1)) + ops.matmul(of_additive, additive.flatten(0, 1)))
        return torch.cat(sums, 1).mT

    def of_row(self, row: Arrays) -> np.ndarray:
        peaks, steepness, of_numbers, of_levels, at_origin, coefficients, of_gaussians, of_additive = self._arrays
        bumps = floored_exp2_(np.square(row.ranks[:, None] - peaks) * steepness)
        projected = of_numbers @ np.concatenate([bumps.ravel(), row.values]) + of_levels.take(row.levels, 0).sum(0)
        projected = projected.reshape(self._n_members, -1, 1)
        places, additive = projected[:, : self._n_dimensions], projected[:, self._n_dimensions :]
        z = floored_exp2_(at_origin + coefficients @ np.concatenate([places * places, places], 1))
        return of_gaussians @ z.ravel() + of_additive @ additive.ravel()


def _projections(units: MemberUnits, columns: Columns) -> tuple[Tensor, Tensor]:
    """Features and projection as one linear map to E·(H + A) outputs: of [bumps, values], and of each level."""
    n_members, n_numbers = len(units.mu), len(columns.numbers)
    by_column = (units.projection * units.scale).unflatten(2, (n_numbers + len(columns.starts) - 1, -1))
    of_numbers, of_texts = by_column.permute(2, 0, 1, 3).tensor_split([n_numbers])  # (columns, E, H + A, R)
    of_bumps = ops.matmul(of_numbers, units.bumps.weight.unflatten(1, (n_members, -1))).permute(1, 2, 0, 3)
    of_inputs = torch.cat([of_bumps.flatten(2), of_numbers.sum(3).permute(1, 2, 0)], 2).flatten(0, 1)
    embeddings = (units.embedding * units.trust).unflatten(1, (n_members, -1)).permute(1, 2, 0)
    tables = map(ops.matmul, of_texts, embeddings.tensor_split(columns.starts[1:-1], 2))
    return of_inputs, torch.cat([of_inputs[:, :0], *(table.flatten(0, 1) for table in tables)], 1).mT.contiguous()
