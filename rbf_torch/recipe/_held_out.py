"""A network's score on rows that played no part in choosing it, beside two baselines."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch.data import Rows
from rbf_torch.solvers import NormalEquations


@dataclass(frozen=True)
class HeldOut:
    rows: int
    metric: str  # "rmse" or "accuracy"
    network: float
    linear: float | None  # the same ridge head, on the columns themselves. None for strings
    constant: float  # the mean, or the commonest class

    def in_units(self, unit: float) -> "HeldOut":
        """The scores for a target that had been divided by `unit`."""
        return HeldOut(
            self.rows, self.metric, unit * self.network, self.linear and unit * self.linear, unit * self.constant
        )


def score_held_out(outputs: Tensor, fitted: Rows, held_out: Rows, classify: bool, has_columns: bool) -> HeldOut:
    def score(outputs: Tensor) -> float:
        y, outputs = held_out.y, outputs.to(held_out.y.dtype).to(held_out.y.device)
        if classify:
            return held_out.share(outputs.argmax(-1) == y.argmax(-1))
        return math.sqrt(held_out.mean((outputs - y).square()))

    return HeldOut(
        rows=len(held_out),
        metric="accuracy" if classify else "rmse",
        network=score(outputs),
        linear=score(_linear_predictions(fitted.merged(), held_out.x)) if has_columns else None,
        constant=score(fitted.total(fitted.y) / fitted.total_weight),
    )


def _linear_predictions(fitted: Rows, x: Tensor) -> Tensor:
    if x.shape[1] > len(fitted):
        # β lies in the span of the rows, so a wide table needs no matrix of its columns' size.
        span = torch.linalg.qr(fitted.x.mT).Q
        fitted, x = fitted.with_x(fitted.x @ span), x @ span
    equations = NormalEquations(x.shape[1], fitted.y.shape[1], x.device)
    for tile in fitted.tiles(x.shape[1], x.device):
        equations.add(tile.x, tile.y, tile.weights)
    path = equations.factorize()
    alphas = path.alphas(x.dtype)
    beta, bias = path.solve(alphas[path.generalized_errors(alphas).argmin()][None])
    return x.to(beta.device).double() @ beta[:, 0] + bias
