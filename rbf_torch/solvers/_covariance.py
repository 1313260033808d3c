"""Weighted sums of products about the mean, over tiles of rows and over ranks."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch import checks, distributed, ops
from rbf_torch.data import total_rows
from rbf_torch.errors import InputError

_ROWS_IN_A_MESSAGE = 64


@dataclass(frozen=True)
class Sums:
    products: Tensor  # Σ w·(a − mean)ᵀ(a − mean) over the rows a, (width, width)
    mean: Tensor  # (width,), zero unless the rows are centred
    total_weight: float
    effective_rows: float  # (Σw)² / Σw²


class Covariance:
    """Adds rows of the given width in float64. Without `center`, the products are taken about zero."""

    def __init__(self, width: int, device: torch.device, *, center: bool) -> None:
        self._device, self._center = device, center
        self._gram = ops.Gram(width + 1, device)  # a last column of ones picks up Σw·a and Σw
        self._shift: Tensor | None = None
        self._n_rows = 0
        self._squared_weights = torch.zeros((), dtype=torch.float64, device=device)

    def add(self, blocks: Sequence[Tensor], weights: Tensor | None) -> None:
        """Add n rows, which are given as blocks of columns (n, k) side by side."""
        rows, start = self._gram.new_rows(len(blocks[0])), 0
        for block in blocks:
            rows[:, start : start + block.shape[1]] = block.to(self._device)
            start += block.shape[1]
        rows[:, -1] = 1
        if weights is not None:
            weights = weights.to(self._device).double()
        if self._center:
            self._subtract_shift(rows, weights)
        if weights is not None:
            rows *= weights.sqrt()[:, None]
        self._squared_weights += len(rows) if weights is None else weights.square().sum()
        self._n_rows += len(rows)
        self._gram.add(rows)

    def sums(self, group: distributed.Group) -> Sums:
        """Of the rows that were added, on all ranks of the group."""
        total_rows(self._n_rows, group)
        gram = self._gram.matrix()
        if group is not None:
            self._sum_over_ranks(gram, group)
        total_weight = float(gram[-1, -1])
        checks.require_some_weight(total_weight)
        require_finite_sums(gram.diagonal())
        mean = torch.zeros_like(gram[-1])
        if self._shift is not None:
            mean = gram[-1] / total_weight
            gram -= gram[-1, :, None] * mean
            mean = mean + self._shift
        return Sums(gram[:-1, :-1], mean[:-1], total_weight, total_weight**2 / float(self._squared_weights))

    def _subtract_shift(self, rows: Tensor, weights: Tensor | None) -> None:
        """The shift is the first tile's mean, so that removing the true mean later cancels no digits."""
        if self._shift is None:
            if weights is not None and not weights.any():
                return
            self._shift = rows.mean(0) if weights is None else weights @ rows / weights.sum()
            self._shift[-1] = 0
        rows -= self._shift

    def _sum_over_ranks(self, gram: Tensor, group: distributed.Group) -> None:
        """In place. Each rank's sums are first moved from its own shift to the mean of all rows."""
        own_shift = torch.zeros_like(gram[-1]) if self._shift is None else self._shift
        totals = torch.cat([gram[-1] + gram[-1, -1] * own_shift, self._squared_weights[None]])
        totals = distributed.summed(totals, group)
        self._squared_weights = totals[-1]
        if self._center and totals[-2] != 0:
            self._shift = totals[:-1] / totals[-2]
            self._shift[-1] = 0
            move = own_shift - self._shift
            gram.addr_(move, gram[-1].clone()).addr_(gram[:, -1].clone(), move)
        for start in range(0, len(gram), _ROWS_IN_A_MESSAGE):  # only the lower triangle travels
            stop = start + _ROWS_IN_A_MESSAGE
            panel = distributed.summed(gram[start:stop, :stop].clone(), group)
            gram[start:stop, :stop], gram[:start, start:stop] = panel, panel[:, :start].mT


def require_finite_sums(sums: Tensor) -> None:
    if not sums.isfinite().all():
        raise InputError(
            "The activations or targets are too large, or are not numbers. Check that the layer's "
            "parameters and basis are finite, and scale x and y."
        )
