"""The right-hand sides: the centred targets, and beside them random signs, whose fit shows the leverages.

Random numbers come from a hash of each row, so that they are the same in any order, batches or shards of the rows.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from rbf_torch import checks, distributed, ops
from rbf_torch.data import Rows, row_keys, total_rows
from rbf_torch.solvers.cg._design import Design

_NOISE_VALUES, _MOST_NOISES = 8192, 16  # few rows need several targets of noise to show their leverage


@dataclass(frozen=True)
class Targets:
    """Of the rows of all ranks."""

    n_rows: int
    total_weight: float
    mean: Tensor  # (out,), zero without a bias
    has_bias: bool

    @classmethod
    def of(
        cls, source: Iterable[Rows], n_outputs: int, has_bias: bool, device: torch.device, group: distributed.Group
    ) -> Self:
        """It takes one pass."""
        sums, n_rows = torch.zeros(n_outputs + 1, dtype=torch.float64, device=device), 0
        with distributed.together(group):
            for rows in source:
                n_rows += len(rows)
                for tile in ops.row_tiles(len(rows), len(sums), device):
                    weights = weights_of(rows[tile], device)
                    sums += torch.cat([weights @ rows.y[tile].to(device).double(), weights.sum()[None]])
        n_rows, sums = total_rows(n_rows, group), distributed.summed(sums, group)
        checks.require_some_weight(sums[-1])
        return cls(n_rows, float(sums[-1]), sums[:-1] / sums[-1] * has_bias, has_bias)

    @property
    def n_outputs(self) -> int:
        return len(self.mean)

    @property
    def n_noises(self) -> int:
        return min(math.ceil(_NOISE_VALUES / self.n_rows), _MOST_NOISES)

    def at(self, rows: Rows, design: Design) -> tuple[Tensor, Tensor]:
        """The centred outputs and the noises as (out + noises, n), and the rows' hashes (n,)."""
        device = design.device
        if isinstance(rows.x, Tensor):
            keys = row_keys(rows.x, rows.y, device)
        else:
            tiles = ops.row_tiles(len(rows), design.n_centers, device)
            keys = torch.cat([row_keys(design.rows(rows.x[n], torch.float32), rows.y[n], device) for n in tiles])
        signs = ((keys >> torch.arange(self.n_noises, device=device)[:, None]) & 1).double() * 2 - 1
        return torch.cat([(rows.y.to(device) - self.mean).mT, signs]), keys


def uniform_of(keys: Tensor) -> Tensor:
    """Numbers (n,) in [0, 1), from bits of the hashes that the signs do not use."""
    return ((keys >> _MOST_NOISES) & (2**40 - 1)).double() / 2**40


def weights_of(rows: Rows, device: torch.device) -> Tensor:
    if rows.weights is None:
        return torch.ones(len(rows), dtype=torch.float64, device=device)
    return rows.weights.to(device).double()
