"""Ordinary RBF networks among the parts of a blend."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rbf_torch.nn._layer import RBFLayer
from rbf_torch.nn._warp import ColumnWarp
from rbf_torch.nn.parts._columns import Cells, Columns, bounded, unbounded
from rbf_torch.nn.parts._units import Units

_FARTHEST = 30.0  # spreads


class LargeUnits(Units):
    """An `RBFLayer` with a width for each centre and input, perhaps behind a `ColumnWarp`."""

    kind = "large"

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        super().__init__(state)
        mu, knots = state["layer.mu"], state.get("warp.knots")
        self.warp = None if knots is None else ColumnWarp(len(knots), knots.shape[1] - 1).to(knots)
        self.layer = RBFLayer.from_centers(mu, widths="center_feature", projection="layer.projection" in state)
        self.load_state_dict(state)

    @staticmethod
    def inputs(columns: Columns, cells: Cells) -> Tensor:
        """The numbers without their soft bounds, which would bend a smooth target, and the flags."""
        numbers = unbounded(cells.values).clamp(-_FARTHEST, _FARTHEST)
        return torch.cat([numbers, columns.flagged(cells)], 1)

    def forward(self, columns: Columns, cells: Cells) -> Tensor:
        inputs = self.inputs(columns, cells)
        return self.layer(inputs if self.warp is None else self.warp(inputs))

    def count(self, columns: Columns) -> int:
        return self.layer.n_centers

    def centers(self, columns: Columns) -> Cells:
        mu, n_numbers = self.layer.mu.detach(), len(columns.numbers)
        inputs = mu if self.warp is None else self.warp.inverse(mu).to(mu)
        levels = columns.typical_cells(len(inputs)).levels
        units, flags = (inputs[:, n_numbers:] > 0.75).nonzero(as_tuple=True)
        levels[units, columns.flag_columns[flags]] = columns.flags[flags]
        return columns.cells(bounded(inputs[:, :n_numbers]), levels)


class SmoothUnits(LargeUnits):
    """The same with k-means centres and one width, under ridge."""

    kind = "smooth"
