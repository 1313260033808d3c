"""The linear term of a blend."""

import torch
from torch import Tensor

from rbf_torch.nn.parts._columns import Cells, Columns
from rbf_torch.nn.parts._units import Units


class LinearUnits(Units):
    """Each number's rank and value, and each common category, less its `mean`."""

    kind = "linear"
    mean: Tensor

    def forward(self, columns: Columns, cells: Cells) -> Tensor:
        return columns.features(cells) - self.mean

    def count(self, columns: Columns) -> int:
        return len(self.mean)

    def centers(self, columns: Columns) -> Cells:
        cells, n_numbers = columns.typical_cells(len(self.mean)), len(columns.numbers)
        units, own = torch.arange(len(cells), device=self.mean.device), columns.feature_columns()
        cells.values[units[: 2 * n_numbers], own[: 2 * n_numbers]] = columns.ranks.knots[:, -1].repeat(2)
        cells.levels[units[2 * n_numbers :], columns.flag_columns] = columns.flags
        return columns.cells(cells.values, cells.levels)
