"""A few directions that hold most of the variance of wide rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch import ops

_DIMENSIONS = 96
_SAMPLE = 2048
_LEAST_SHARE = 0.85  # of the variance


@dataclass(frozen=True)
class Axes:
    origin: Tensor  # (d,)
    directions: Tensor  # (r, d), orthonormal

    def project(self, x: Tensor) -> Tensor:
        with ops.without_autocast(x.device):
            tiles = ops.row_tiles(len(x), x.shape[1], x.device)
            return torch.cat([(x[tile] - self.origin) @ self.directions.mT for tile in tiles])

    def restore(self, projected: Tensor) -> Tensor:
        with ops.without_autocast(projected.device):
            return projected @ self.directions + self.origin


def principal_axes(x: Tensor, generator: torch.Generator | None) -> Axes | None:
    """By subspace iteration on a sample of x (N, d). None if they would lose too much of another sample."""
    order = ops.permutation(len(x), x.device, generator)[: 2 * _SAMPLE]
    origin = x[order].mean(0)
    sample, others = x[order[::2]] - origin, x[order[1::2]] - origin
    directions = sample[:_DIMENSIONS].mT
    with ops.without_autocast(x.device):
        for _ in range(2):
            directions = torch.linalg.qr(sample.mT @ (sample @ directions)).Q
        share = (others @ directions).square().sum() / others.square().sum()
    return Axes(origin, directions.mT) if share >= _LEAST_SHARE else None
