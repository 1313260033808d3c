"""A network's score on rows that played no part in choosing it, beside two baselines."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch.data import Rows
from rbf_torch.solvers import ridge
from rbf_torch.task import Task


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


def score_held_out(outputs: Tensor, training: Rows, held_out: Rows, task: Task, has_columns: bool) -> HeldOut:
    def score(outputs: Tensor) -> float:
        return task.score(held_out.with_outputs(outputs.to(held_out.y.dtype).to(held_out.y.device)))

    return HeldOut(
        rows=len(held_out),
        metric=task.metric,
        network=score(outputs),
        linear=score(_linear_predictions(training.merged(), held_out.x)) if has_columns else None,
        constant=score(training.total(training.y) / training.total_weight),
    )


def _linear_predictions(training: Rows, x: Tensor) -> Tensor:
    if x.shape[1] > len(training):
        # β lies in the span of the rows, so a wide table needs no matrix of its columns' size.
        span = torch.linalg.qr(training.x.mT).Q
        training, x = training.with_x(training.x @ span), x @ span
    solution = ridge(training.x, training.y, "auto", sample_weight=training.weights)
    return x @ solution.beta + solution.bias
