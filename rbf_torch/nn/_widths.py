"""Where a layer's widths start: from the sum of the columns' variances, or from the spacing of the centres."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch import distributed, ops
from rbf_torch.data import Rows, Sample, draw_sample, sample_size

_NEIGHBORS = 4
_OVERLAP = 0.5  # γ times the squared spacing
_ROWS_FOR_SPACING = 1_024


@dataclass(frozen=True)
class Moments:
    """The mean and variance of some weighted rows. Those of two sets of rows add up to those of both."""

    weight: float
    mean: Tensor  # (d,) in float64 on the CPU
    variance: float  # summed over the columns

    @staticmethod
    def of(x: Tensor, sample_weight: Tensor | None = None) -> "Moments":
        wide = ops.wide_dtype(x.device)
        weights = x.new_ones(len(x), dtype=wide) if sample_weight is None else sample_weight.to(wide)
        shares, tiles = weights / weights.sum(), ops.row_tiles(len(x), x.shape[1], x.device)
        # Measured from the first row, a constant column is exactly 0.
        mean = torch.as_tensor(sum(shares[tile] @ (x[tile] - x[0]).to(wide) for tile in tiles))
        variance = float(sum(shares[tile] @ (x[tile] - x[0] - mean).square_().sum(1) for tile in tiles))
        return Moments(float(weights.sum()), x[0].cpu().double() + mean.cpu(), variance)

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        share, gap = other.weight / (self.weight + other.weight), other.mean - self.mean
        within = (1 - share) * self.variance + share * other.variance
        between = share * (1 - share) * float(gap.square().sum())
        return Moments(self.weight + other.weight, self.mean + share * gap, within + between)

    @property
    def gamma(self) -> float:
        return 1 / (self.variance if self.variance > 0 else len(self.mean))


def starting_gamma(x: Tensor, sample_weight: Tensor | None = None) -> float:
    """1 / (sum of the variances of the columns of x), or 1 / d if all rows are the same."""
    return Moments.of(x, sample_weight).gamma


def spacing_gamma(mu: Tensor, x: Tensor) -> Tensor:
    """A γ (M,) for each centre, from the distance to its neighbours among the centres mu (M, d).

    In many dimensions, centres lie nearer to each other than to the rows x (N, d). So the rows' typical squared
    distance to their nearest centre is added, or no unit would reach them.
    """
    n_neighbors = min(_NEIGHBORS, len(mu) - 1)
    between = ops.nearest_rows(mu, mu, 1 + n_neighbors)[0].sum(1) / max(n_neighbors, 1)
    r2 = between + ops.nearest_rows(x[:: 1 + len(x) // _ROWS_FOR_SPACING].to(mu), mu, 1)[0].mean()
    if not r2.any():
        return torch.full_like(r2, starting_gamma(x))
    return _OVERLAP / r2.where(r2 > 0, r2[r2 > 0].median())


def shared_gamma(of_centers: Tensor) -> float:
    """One γ for the mean of the squared spacings that gave these."""
    return float(1 / (1 / of_centers).mean())


def sample_and_gamma(
    blocks: Iterable[Rows],
    n_centers: int,
    project: Callable[[Tensor], Tensor],
    generator: torch.Generator | None,
    group: distributed.Group,
) -> tuple[Sample, float]:
    """From one pass, a sample to place the centres in, and the `starting_gamma` of all ranks' projected rows."""
    nothing = moments = Moments(0.0, torch.empty(0), 0.0)

    def measured() -> Iterator[Rows]:
        nonlocal moments
        for rows in blocks:
            with ops.without_autocast(rows.x.device):
                moments += Moments.of(project(rows.x), rows.weights)
            yield rows

    sample = draw_sample(measured(), sample_size(n_centers), n_centers, generator, group)
    return sample, sum(distributed.gathered(moments, group), nothing).gamma
