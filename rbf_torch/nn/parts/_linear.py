"""The linear terms of a blend."""

import torch
from torch import Tensor

from rbf_torch.nn.parts._columns import Cells, Columns, unbounded
from rbf_torch.nn.parts._units import Units


class LinearUnits(Units):
    """Each number as it is, and each common category, less its `mean`. These alone follow a trend however far."""

    kind = "linear"
    mean: Tensor

    @staticmethod
    def features(columns: Columns, cells: Cells) -> Tensor:
        return torch.cat([unbounded(cells.values), columns.flagged(cells)], 1)

    def forward(self, columns: Columns, cells: Cells) -> Tensor:
        return self.features(columns, cells) - self.mean

    def count(self, columns: Columns) -> int:
        return len(self.mean)

    def centers(self, columns: Columns) -> Cells:
        cells, units = columns.typical_cells(len(self.mean)), torch.arange(len(self.mean), device=self.mean.device)
        of_numbers, of_flags = units.tensor_split([len(units) - len(columns.flags)])
        own = of_numbers % len(columns.numbers)
        cells.values[of_numbers, own] = columns.ranks.knots[own, -1]
        cells.levels[of_flags, columns.flag_columns] = columns.flags
        return columns.cells(cells.values, cells.levels)


class RankUnits(LinearUnits):
    """Each number's rank and its softly bounded value, which suit skewed columns, and each common category."""

    kind = "ranks"

    @staticmethod
    def features(columns: Columns, cells: Cells) -> Tensor:
        return columns.features(cells)
