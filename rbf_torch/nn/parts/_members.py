"""Several small RBF networks side by side, in batched products."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.nn._column_rbf import ColumnRBF
from rbf_torch.nn.parts._columns import Cells, Columns
from rbf_torch.nn.parts._units import Units


class MemberUnits(Units):
    """E members, each with R learned features of every column, a projection of those, and M Gaussian units there.

    A number's features are its value plus a `ColumnRBF` of its rank, and a category's are an embedding.
    The projection has H outputs for the Gaussians, and A more that are units as they stand: each is a sum of
    functions of single columns.

    Attributes:
        embedding: (levels, E·R). `trust` (levels, 1) shrinks it where a level had few rows.
        projection: (E, H + A, columns·R). `scale` (E, 1, columns·R) lets a feature fade from all of it at once.
        mu, log_gamma: (E, M, H).
        peak_values, peak_levels: For each unit, a mean of the rows at which it is largest.
    """

    kind = "members"
    learned = "embedding", "projection", "scale", "mu", "log_gamma"
    embedding: Tensor
    trust: Tensor
    projection: Tensor
    scale: Tensor
    mu: Tensor
    log_gamma: Tensor
    unit_gamma: Tensor
    peak_values: Tensor
    peak_levels: Tensor

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        super().__init__(state)
        weight = state["bumps.weight"]
        self.bumps = ColumnRBF(len(weight), weight.shape[2], weight.shape[1], device=weight.device, dtype=weight.dtype)
        self.bumps.weight.detach().copy_(weight)

    def forward(self, columns: Columns, cells: Cells) -> Tensor:
        return torch.cat(self.by_member(cells), 1).flatten(0, 1).mT

    def by_member(self, cells: Cells) -> tuple[Tensor, Tensor]:
        """The Gaussians (E, M, N) and the additive terms (E, A, N). Rows go last, where the CPU vectorises."""
        places, additive = self.projected(cells)
        return ops.floored_exp2_(ops.add_product(*self.exponents(), torch.cat([places * places, places], 1))), additive

    def exponents(self) -> tuple[Tensor, Tensor]:
        """log₂ of each Gaussian at the origin, and its coefficients for [places², places]."""
        gamma = self.log_gamma.exp() * (self.unit_gamma / -math.log(2))
        scaled_mu = gamma * self.mu
        return (scaled_mu * self.mu).sum(2, True), torch.cat([gamma, -2 * scaled_mu], 2)

    def projected(self, cells: Cells) -> tuple[Tensor, ...]:
        """The rows in each member's space (E, H, N), and the additive terms."""
        n_members, width = len(self.mu), self.bumps.out_per_column
        features = self.bumps(4 * cells.ranks - 2).mT.unflatten(0, (-1, width)) + cells.values.mT[:, None]
        if cells.levels.shape[1]:
            embedded = ops.embedding(self.embedding * self.trust, cells.levels.mT)
            features = torch.cat([features, embedded.mT])
        features = features.unflatten(1, (n_members, -1)).transpose(0, 1).flatten(1, 2)
        return ops.matmul(self.projection * self.scale, features).tensor_split([self.mu.shape[2]], 1)

    def count(self, columns: Columns) -> int:
        n_members, n_centers, n_dimensions = self.mu.shape
        return n_members * (n_centers + self.projection.shape[1] - n_dimensions)

    def centers(self, columns: Columns) -> Cells:
        return columns.cells(self.peak_values, self.peak_levels.long())
