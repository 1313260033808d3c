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

MOST_SCORED_ROWS = 8_192
_LEAST_WEIGHT = 1e-12  # noise is divided by it


@dataclass(frozen=True)
class Part:
    """Units with a head of their own: Σ β_m·φ_m(x) + bias."""

    units: Units
    beta: Tensor  # (M, out)
    bias: Tensor  # (out,)
    held_out: Tensor  # (n, out) for the first n rows, each from a model that had not seen its target
    is_mean_of_folds: bool = False  # so that it is better than those models
    n_unseen: int = MOST_SCORED_ROWS  # only at the first so many rows can `held_out` be taken at its word


@dataclass(frozen=True)
class Folds:
    """Several models of the same rows, as (folds, N)."""

    weights: Tensor  # of the rows in each model's fit, which are 0 at those that it may not see
    shares: Tensor  # of each model in a row's held-out output
    constants: Tensor  # (folds, out) what each model starts from


@dataclass(frozen=True)
class Problem:
    """Shuffled rows in float32, with none a copy of another."""

    columns: Columns
    cells: Cells
    y: Tensor  # (N, out)
    weights: Tensor  # (N,) with a mean of 1
    task: Task  # in its leanest form
    generator: torch.Generator
    blocks: Tensor | None = None  # (N,) equal for rows that must share a fold
    n_apart: int = 0  # the first so many rows are never fitted, and alone are scored

    @classmethod
    def of(cls, rows: Rows, task: Task, layout: Layout, generator: torch.Generator, n_apart: int = 0) -> Self:
        columns, task = Columns.of(rows.x[n_apart:], layout), task.leanest
        tiles = [columns(rows.x[tile]) for tile in ops.row_tiles(len(rows), 4 * rows.x.shape[1], rows.x.device)]
        cells = Cells(*(torch.cat([getattr(tile, name) for tile in tiles]) for name in ("values", "ranks", "levels")))
        weights = torch.ones_like(rows.x[:, 0]) if rows.weights is None else rows.weights / rows.mean_weight
        y = rows.y[:, -task.out_features :].float()
        return cls(columns, cells, y, weights.float().clamp_min(_LEAST_WEIGHT), task, generator, rows.blocks, n_apart)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice) -> "Problem":
        blocks, n_apart = None if self.blocks is None else self.blocks[rows], len(range(self.n_apart)[rows])
        weights = self.weights[rows]
        return replace(self, cells=self.cells[rows], y=self.y[rows], weights=weights, blocks=blocks, n_apart=n_apart)

    @property
    def training(self) -> "Problem":
        return self[self.n_apart :]

    @property
    def device(self) -> torch.device:
        return self.y.device

    @property
    def n_scored(self) -> int:
        """How many rows get held-out outputs. More would add time and no certainty."""
        return self.n_apart or min(len(self), MOST_SCORED_ROWS)

    @property
    def needs_folds(self) -> bool:
        """Whether leaving out a single row would leave its relatives in."""
        return self.blocks is not None and not self.n_apart

    @property
    def mean(self) -> Tensor:
        """(out,) the mean target. Each class gets a little more, so that none has a share of 0."""
        return self._mean_of(self.y)

    @property
    def centered(self) -> Tensor:
        """(N, out) what least squares fits."""
        values = self.task.linearized(self.y)
        return values - self._mean_of(values)

    @property
    def constant(self) -> Tensor:
        """(out,) the outputs of the best model that ignores x."""
        outputs, rows = self.task.link(self.mean), self.training
        return outputs + self.task.offset(outputs[None], rows.y, rows.weights)

    def fold_numbers(self, count: int) -> Tensor:
        """(N,) the fold of each row. Each fold has its share of every class."""
        classes = self.task.predict(self.y - 0.5) if self.task.is_stratified else None
        return fold_numbers(len(self), count, self.blocks, classes, self.device)

    def folds(self, count: int) -> Folds:
        """Models that are each blind to a fold. If blocks are fewer, several share one."""
        n_blind = count if self.blocks is None else min(count, len(self.blocks.unique()))
        is_apart = torch.arange(len(self), device=self.device) < self.n_apart
        is_blind = self.fold_numbers(n_blind) == torch.arange(count, device=self.device)[:, None] % n_blind
        is_seen, predicts = ~(is_blind & (n_blind > 1) | is_apart), (is_blind | is_apart).float()
        weights, constants = is_seen * self.weights, self.constant.repeat(count, 1)
        if self.needs_folds:  # a block may hold enough of the rows to move the mean
            constants = torch.stack([replace(self, weights=own).constant for own in weights])
        return Folds(weights, predicts / predicts.sum(0), constants)

    def loss(self, outputs: Tensor, start: int = 0) -> Tensor:
        """The mean loss of outputs (n, out) at n rows from `start` on."""
        rows = slice(start, start + len(outputs))
        return ops.matmul(self.task.row_losses(outputs, self.y[rows]), self.weights[rows]) / self.weights[rows].sum()

    def shifted(self, part: Part) -> Part:
        """The part with the bias that suits its held-out rows, where the loss asks for that."""
        if self.n_apart:  # those rows may choose, but nothing is fitted to them
            return part
        n_rows = len(part.held_out)
        offset = self.task.offset(part.held_out, self.y[:n_rows], self.weights[:n_rows])
        return replace(part, bias=part.bias + offset, held_out=part.held_out + offset)

    def _mean_of(self, values: Tensor) -> Tensor:
        extra, weights = 0.5 if self.task.n_classes else 0.0, self.weights[self.n_apart :]
        total = ops.matmul(weights, values[self.n_apart :]) + extra
        return total / (weights.sum() + extra * (self.task.n_classes or 0))

    def softened(self, n_rows: int) -> Tensor:
        """The first targets, as (1, out, n). Classes get one row's worth of doubt, or perfect fits would ask for ∞."""
        y = self.y[:n_rows].mT.contiguous()[None]
        return y.lerp(torch.full_like(y, 1 / self.task.n_classes), 2 / (n_rows + 2)) if self.task.n_classes else y

    def from_least_squares(self, units: Units, beta: Tensor, held_out: Tensor) -> Part:
        """The part whose β and held-out values fit the `centered` targets, scaled to logits or logarithms."""
        bias = self.constant
        if not self.task.has_link:
            return Part(units, beta, bias, held_out + bias)
        values, y = held_out.mT.contiguous()[None], self.softened(len(held_out))
        weights = self.weights[: len(held_out)]
        log_scale = bias.new_tensor(1.8 if self.task.n_classes else 0.0)
        own, shift = torch.zeros_like(bias), torch.zeros_like(bias)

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
