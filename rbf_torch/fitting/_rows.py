"""Inputs, targets and weights that travel together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rbf_torch import checks, ops
from rbf_torch.errors import InputError
from rbf_torch.solvers import require_memory


@dataclass(frozen=True)
class Rows:
    x: Tensor  # (N, d)
    y: Tensor  # (N, out); one-hot for classes
    weights: Tensor | None = None  # (N,)

    @classmethod
    def of_classes(cls, x: Tensor, labels: Tensor, n_classes: int, weights: Tensor | None = None) -> "Rows":
        """Rows whose targets are the one-hot form of class numbers from 0."""
        return cls(x, x.new_zeros(len(x), n_classes).scatter_(1, labels[:, None], 1.0), weights)

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        """The parts one after another. All have weights, or none has."""
        weights = [part.weights for part in parts if part.weights is not None]
        x, y = torch.cat([part.x for part in parts]), torch.cat([part.y for part in parts])
        return cls(x, y, torch.cat(weights) if weights else None)

    def with_x(self, x: Tensor) -> "Rows":
        return Rows(x, self.y, self.weights)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: slice | Tensor) -> "Rows":
        return Rows(self.x[index], self.y[index], None if self.weights is None else self.weights[index])

    def tiles(self, width: int, device: torch.device) -> Iterator["Rows"]:
        """Parts on the device, for work that makes `width` numbers from each row."""
        for tile in ops.row_tiles(len(self), width, device):
            part = self[tile]
            yield Rows(part.x.to(device), part.y.to(device), None if part.weights is None else part.weights.to(device))

    @property
    def total_weight(self) -> float:
        return len(self) if self.weights is None else float(self.weights.sum())

    @property
    def mean_weight(self) -> float:
        return self.total_weight / len(self)

    def mean(self, values: Tensor) -> float:
        """The weighted mean of values (N,) or (N, A), over all of them."""
        if self.weights is None:
            return float(values.mean())
        return float(self.total(values).mean()) / self.total_weight

    def share(self, is_counted: Tensor) -> float:
        """The part of the total weight that the marked rows (N,) hold."""
        return float(is_counted.sum() if self.weights is None else self.weights[is_counted].sum()) / self.total_weight

    def total(self, per_row: Tensor) -> Tensor:
        """The weighted sum of values (N, A) over the rows."""
        return per_row.sum(0) if self.weights is None else self.weights.to(per_row.device).to(per_row) @ per_row

    def split(self, n_held_out: int, by_class: bool, generator: torch.Generator | None) -> tuple["Rows", "Rows"]:
        """The rows to fit and `n_held_out` others, at most a fifth, both shuffled.

        By class, each class keeps its share on both sides, and at least two classes are left to fit.
        """
        order = ops.permutation(len(self), self.x.device, generator)
        position = torch.arange(len(self), device=order.device)
        held_out = position < n_held_out
        if by_class:
            # Evenly spaced along the rows sorted by class, and never the first or the last.
            evenly_spaced = (position * n_held_out + len(self) // 2) % len(self) + n_held_out >= len(self)
            held_out = held_out.scatter(0, self.y.argmax(1)[order].argsort(stable=True), evenly_spaced)
        return self[order[~held_out]], self[order[held_out]]

    def folds(self, count: int, by_class: bool) -> list[tuple["Rows", "Rows"]]:
        """For shuffled rows, `count` pairs of rows to fit and others, in which each row is an other once."""
        fold = torch.arange(len(self), device=self.x.device) % count
        if by_class:
            fold = fold.scatter(0, self.y.argmax(1).argsort(stable=True), fold)
        return [(self[fold != index], self[fold == index]) for index in range(count)]


def checked_rows(x: Any, y: Any, task: str, sample_weight: Any = None) -> tuple[Rows, Tensor | None]:
    """The rows of positive weight and, for classification, the label of each column of their targets."""
    checks.require_choice("task", task, ["regression", "classification"])
    x = checks.as_rows("x", x)
    targets, classes = checks.as_targets(y, len(x)).to(x.device), None
    if task == "classification":
        if targets.shape[1] == 1:
            classes, labels = checks.as_tensor("y", y).to(x.device).flatten().unique(return_inverse=True)
        elif (targets > 0).sum(1).eq(1).all():
            classes, labels = torch.arange(targets.shape[1], device=x.device), targets.argmax(1)
        else:
            raise InputError("For classification, y must be labels of shape (rows,), or have one 1 in each row.")
        if (labels == labels[0]).all():
            raise InputError(f"y has a single class, {classes[labels[0]].item()}. Add rows of another class.")
        require_memory(1, len(classes), x.device)
        targets = Rows.of_classes(x, labels, len(classes)).y
    rows = Rows(x, targets)
    if sample_weight is not None:
        weights = checks.as_weights(sample_weight, (len(x),)).to(x)
        checks.require_some_weight(weights.sum())
        rows = Rows(x, targets, weights)[weights > 0]
    return rows, classes
