"""What every part of a blend is fitted to, and what each returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.data import Rows, fold_numbers
from rbf_torch.nn.parts import Cells, Columns, Layout, Units
from rbf_torch.solvers import minimize
from rbf_torch.task import Task

# Called as a part is fitted, with the share of its steps that are done. It returns that, or more if time runs out.
Pace = Callable[[float], float]

_MOST_SCORED_ROWS = 8_192


@dataclass(frozen=True)
class Part:
    """Units with a head of their own: Σ β_m·φ_m(x) + bias."""

    units: Units
    beta: Tensor  # (M, out)
    bias: Tensor  # (out,)
    held_out: Tensor  # (n, out) for the first n rows, each from a model that had not seen its target
    is_mean_of_folds: bool = False  # so that it is better than those models
    n_unseen: int = _MOST_SCORED_ROWS  # only at the first so many rows can `held_out` be taken at its word


@dataclass(frozen=True)
class Problem:
    """Shuffled rows in float32, with none a copy of another."""

    columns: Columns
    cells: Cells
    y: Tensor  # (N, out)
    weights: Tensor  # (N,) with a mean of 1
    task: Task  # in its leanest form
    generator: torch.Generator

    @classmethod
    def of(cls, rows: Rows, task: Task, layout: Layout, generator: torch.Generator) -> Self:
        columns, task = Columns.of(rows.x, layout), task.leanest
        tiles = [columns(rows.x[tile]) for tile in ops.row_tiles(len(rows), 4 * rows.x.shape[1], rows.x.device)]
        cells = Cells(*(torch.cat([getattr(tile, name) for tile in tiles]) for name in ("values", "ranks", "levels")))
        weights = torch.ones_like(rows.x[:, 0]) if rows.weights is None else rows.weights / rows.mean_weight
        return cls(columns, cells, rows.y[:, -task.out_features :].float(), weights.float(), task, generator)

    def __len__(self) -> int:
        return len(self.y)

    def first(self, n_rows: int) -> "Problem":
        return replace(self, cells=self.cells[:n_rows], y=self.y[:n_rows], weights=self.weights[:n_rows])

    @property
    def device(self) -> torch.device:
        return self.y.device

    @property
    def n_scored(self) -> int:
        """How many rows get held-out outputs. More would add time and no certainty."""
        return min(len(self), _MOST_SCORED_ROWS)

    @property
    def mean(self) -> Tensor:
        """(out,) the mean target. Each class gets a little more, so that none has a share of 0."""
        extra = 0.5 if self.task.n_classes else 0.0
        total = ops.matmul(self.weights, self.y) + extra
        return total / (self.weights.sum() + extra * (self.task.n_classes or 0))

    @property
    def constant(self) -> Tensor:
        """(out,) the outputs of the best model that ignores x."""
        return self.task.link(self.mean)

    def folds(self, count: int) -> Tensor:
        """(N,) the fold of each row. Each fold has its share of every class."""
        classes = self.task.predict(self.y - 0.5) if self.task.is_stratified else None
        return fold_numbers(len(self), count, None, classes, self.device)

    def loss(self, outputs: Tensor, start: int = 0) -> Tensor:
        """The mean loss of outputs (n, out) at n rows from `start` on."""
        rows = slice(start, start + len(outputs))
        return ops.matmul(self.task.row_losses(outputs, self.y[rows]), self.weights[rows]) / self.weights[rows].sum()

    def softened(self, n_rows: int) -> Tensor:
        """The first targets, as (1, out, n). Classes get one row's worth of doubt, or perfect fits would ask for ∞."""
        y = self.y[:n_rows].mT.contiguous()[None]
        return y.lerp(torch.full_like(y, 1 / self.task.n_classes), 2 / (n_rows + 2)) if self.task.n_classes else y

    def from_least_squares(self, units: Units, beta: Tensor, held_out: Tensor) -> Part:
        """The part whose β and held-out values fit the targets less their `mean`. Classes get them scaled to logits."""
        bias = self.constant
        if self.task.n_classes is None:
            return Part(units, beta, bias, held_out + bias)
        values, y = held_out.mT.contiguous()[None], self.softened(len(held_out))
        weights = self.weights[: len(held_out)]
        log_scale, own, shift = bias.new_tensor(1.8), torch.zeros_like(bias), torch.zeros_like(bias)

        def loss() -> Tensor:
            logits = values * (log_scale + own).exp()[:, None] + (bias + shift)[:, None]
            total = ops.matmul(self.task.row_losses(logits, y)[0], weights)
            return total + 8 * own.square().sum() + shift.square().sum() / 4

        minimize(loss, [log_scale, own, shift], 60, 0.25)
        scale = (log_scale + own).exp()
        return Part(units, beta * scale, bias + shift, held_out * scale + bias + shift)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, dtype=torch.float32).to(self.device)

    def device_generator(self) -> torch.Generator:
        """For draws in a loop, which must not wait for a copy from the CPU."""
        return ops.seeded(int(torch.randint(2**62, (), generator=self.generator)), device=self.device)
