"""Gaussian units that look at only a few columns."""

import math

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.nn.parts._columns import Cells, Columns
from rbf_torch.nn.parts._units import Units

N_BINS = 64
BIN_OFFSET = 0.4871  # keeps a rank such as ½ off an edge, where rounding decides


def binned(ranks: Tensor) -> Tensor:
    """Ranks as whole numbers below `N_BINS`."""
    return (ranks * (N_BINS - 1) + BIN_OFFSET).floor()


def bump(places: Tensor, shapes: Tensor) -> Tensor:
    """log₂ exp(−γ·distance²) from places (K, N) to intervals, for shapes (K, 3): the two ends, and √γ."""
    low, high, sharpness = shapes[..., None].unbind(1)
    distances = (places - places.maximum(low).minimum(high)) * sharpness
    return distances * distances / -math.log(2)


class GrownUnits(Units):
    """φ_m(x) = exp(−Σ_j γ_mj·distance(x_j, μ_mj)²), where γ is 0 on all but a few columns, and only those are stored.

    Along a column, a centre is a point or reaches to one end, so that a unit can be a spike or a step. A number lies
    at its binned rank. Categories lie in the order of their mean targets, of which each fold found its own.

    Attributes:
        positions: (folds, levels) where each category lies.
        axes: (K,) what each bump lies along: a number, or after those a fold's ordering of a column of categories.
        shapes: (K, 3), as `bump` takes them.
        factors: (M, depth) the bumps whose product each unit is. A flat bump fills the spare places.
    """

    kind = "grown"
    positions: Tensor
    axes: Tensor
    shapes: Tensor
    factors: Tensor

    def forward(self, columns: Columns, cells: Cells) -> Tensor:
        places = torch.cat([binned(cells.ranks.mT), self.positions[:, cells.levels.mT].flatten(0, 1)])
        powers = bump(places.index_select(0, self.axes), self.shapes)
        first, *others = self.factors.unbind(1)
        total = powers.index_select(0, first)
        for factor in others:
            total += powers.index_select(0, factor)
        return ops.floored_exp2_(total).mT

    def count(self, columns: Columns) -> int:
        return len(self.factors)

    def centers(self, columns: Columns) -> Cells:
        cells, n_numbers = columns.typical_cells(len(self.factors)), len(columns.numbers)
        ranks, levels, n_texts = cells.ranks, cells.levels, max(cells.levels.shape[1], 1)
        middles = self.shapes[:, :2].clamp(0, N_BINS - 1).mean(1)
        # For each bump along categories, the nearest one that has a flag.
        fold, text = (self.axes - n_numbers).clamp_min(0) // n_texts, (self.axes - n_numbers) % n_texts
        distances = (self.positions[:, columns.flags][fold] - middles[:, None]).abs()
        distances = distances.where(columns.flag_columns == text[:, None], torch.inf)
        for bumps in self.factors.long().mT:
            is_used, is_number = self.shapes[bumps, 2] > 0, self.axes[bumps] < n_numbers
            along = bumps[is_used & is_number]
            ranks[is_used & is_number, self.axes[along]] = middles[along] / (N_BINS - 1)
            is_text = is_used & ~is_number & distances.isfinite().any(1)[bumps]
            if is_text.any():
                levels[is_text, text[bumps[is_text]]] = columns.flags[distances.argmin(1)[bumps[is_text]]]
        return columns.cells(columns.values_at(ranks), levels)
