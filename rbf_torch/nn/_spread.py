"""The sum of the columns' variances, from which γ starts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch import ops


@dataclass(frozen=True)
class Spread:
    """Of some weighted rows. Those of two sets of rows add up to that of both."""

    weight: float
    mean: Tensor  # (d,) in float64 on the CPU
    variance: float  # summed over the columns

    @staticmethod
    def of(x: Tensor, sample_weight: Tensor | None = None) -> "Spread":
        wide = ops.wide_dtype(x.device)
        weights = x.new_ones(len(x), dtype=wide) if sample_weight is None else sample_weight.to(wide)
        shares, tiles = weights / weights.sum(), ops.row_tiles(len(x), x.shape[1], x.device)
        # Measured from the first row, a constant column is exactly 0.
        mean = torch.as_tensor(sum(shares[tile] @ (x[tile] - x[0]).to(wide) for tile in tiles))
        variance = float(sum(shares[tile] @ (x[tile] - x[0] - mean).square_().sum(1) for tile in tiles))
        return Spread(float(weights.sum()), x[0].cpu().double() + mean.cpu(), variance)

    def __add__(self, other: "Spread") -> "Spread":
        if not (self.weight and other.weight):
            return self if self.weight else other
        share, gap = other.weight / (self.weight + other.weight), other.mean - self.mean
        within = (1 - share) * self.variance + share * other.variance
        between = share * (1 - share) * float(gap.square().sum())
        return Spread(self.weight + other.weight, self.mean + share * gap, within + between)

    @property
    def gamma(self) -> float:
        return 1 / (self.variance if self.variance > 0 else len(self.mean))


def starting_gamma(x: Tensor, sample_weight: Tensor | None = None) -> float:
    """1 / (sum of the variances of the columns of x), or 1 / d if all rows are the same."""
    return Spread.of(x, sample_weight).gamma
