"""Where a layer starts: centres among the rows, and γ from the sum of the columns' variances."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch import checks, distributed, ops
from rbf_torch.data import Rows, Sample, draw_sample, sample_size
from rbf_torch.errors import InputError
from rbf_torch.solvers.kmeans import quick_centers, random_centers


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


def checked_centers(centers: str | Tensor, n_centers: int, in_features: int) -> str | Tensor:
    """The name of a way to place the centres, or the centres themselves."""
    if isinstance(centers, str):
        checks.require_choice("centers", centers, ["kmeans", "random"])
        return centers
    given = checks.as_rows("centers", centers, in_features)
    if len(given) != n_centers:
        raise InputError(
            f"centers has {len(given)} rows but the layer has {n_centers} centres. "
            "RBFLayer.from_centers builds a layer of the right size."
        )
    return given


def starting_centers(
    x: Tensor, weights: Tensor | None, centers: str | Tensor, n_centers: int, generator: torch.Generator | None
) -> Tensor:
    if not isinstance(centers, str):
        return centers
    if centers == "kmeans":
        return quick_centers(x, n_centers, sample_weight=weights, generator=generator)
    return random_centers(x, n_centers, generator)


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
