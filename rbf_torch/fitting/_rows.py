"""Inputs, targets and weights that travel together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rbf_torch import checks, ops
from rbf_torch.errors import InputError
from rbf_torch.fitting._copies import find_copies
from rbf_torch.fitting._near_rows import equal_labels
from rbf_torch.solvers import require_memory


@dataclass(frozen=True)
class Rows:
    x: Tensor  # (N, d)
    y: Tensor  # (N, out); one-hot for classes
    weights: Tensor | None = None  # (N,)
    groups: Tensor | None = None  # (N,) equal for rows with the same x that must not vouch for each other

    @classmethod
    def of_classes(cls, x: Tensor, labels: Tensor, n_classes: int, weights: Tensor | None = None) -> "Rows":
        """Rows whose targets are the one-hot form of class numbers from 0."""
        return cls(x, x.new_zeros(len(x), n_classes).scatter_(1, labels[:, None], 1.0), weights)

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        """The parts one after another. All have weights, or none has, and so with groups."""
        weights = [part.weights for part in parts if part.weights is not None]
        groups = [part.groups for part in parts if part.groups is not None]
        x, y = torch.cat([part.x for part in parts]), torch.cat([part.y for part in parts])
        return cls(x, y, torch.cat(weights) if weights else None, torch.cat(groups) if groups else None)

    def with_x(self, x: Tensor) -> "Rows":
        return replace(self, x=x)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: slice | Tensor) -> "Rows":
        weights, groups = (None if part is None else part[index] for part in (self.weights, self.groups))
        return Rows(self.x[index], self.y[index], weights, groups)

    def grouped(self, *, drop_copies: bool, exact: bool = False) -> "Rows":
        """Each row in one group with its copies, and with other measurements at its x. Weighted rows all stay."""
        copies = find_copies(self.x, self.y, exact=exact)
        if copies is None:
            return self
        if drop_copies and self.weights is None:
            is_kept = copies.observations > 0
            return self[is_kept.to(self.x.device)].in_groups(copies.groups[is_kept])
        return self.in_groups(copies.groups)

    def in_groups(self, groups: Tensor) -> "Rows":
        return self if len(groups.unique()) == len(self) else replace(self, groups=groups.to(self.x.device))

    @property
    def n_groups(self) -> int:
        return len(self) if self.groups is None else len(self.groups.unique())

    @property
    def group_numbers(self) -> Tensor:
        """(N,) from 0, also where each row stands alone."""
        return self._numbered_groups()[1]

    def one_of_each(self) -> "Rows":
        """The first row of each group, with the group's weight if there are weights. It is what a score counts."""
        if self.groups is None:
            return self
        first, _ = self._numbered_groups()
        return Rows(self.x[first], self.y[first], None if self.weights is None else self.merged().weights)

    def merged(self) -> "Rows":
        """A row for each group, with its mean y and summed weight. Least squares gives the same fit on these."""
        if self.groups is None:
            return self
        first, labels = self._numbered_groups()
        terms = torch.cat([self.y, torch.ones_like(self.y[:, :1])], 1)
        weights = None if self.weights is None else self.weights[None]
        sums = ops.sum_by_label(terms[None], labels[None, None], len(first), weights)[0, 0]
        return Rows(self.x[first], (sums[:, :-1] / sums[:, -1:]).to(self.y.dtype), sums[:, -1].to(self.x.dtype))

    def _numbered_groups(self, order: Tensor | slice = slice(None)) -> tuple[Tensor, Tensor]:
        """The first row of each group, and for each row the number of its group, with the rows in this order."""
        if self.groups is None:
            return (torch.arange(len(self), device=self.x.device),) * 2
        first, labels = equal_labels(self.groups[order].cpu()[:, None])
        return torch.from_numpy(first).to(self.x.device), torch.from_numpy(labels).to(self.x.device)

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
        Groups are held out whole, and one row stands for each.
        """
        order = ops.permutation(len(self), self.x.device, generator)
        if self.groups is not None:
            # In the order of the shuffled rows, large groups would come first.
            ranks = ops.permutation(self.n_groups, order.device, generator)
            order = order[ranks[self.group_numbers[order]].argsort(stable=True)]
        first, labels = self._numbered_groups(order)
        position = torch.arange(len(first), device=order.device)
        held_out = position < n_held_out
        if by_class:
            # Evenly spaced along the rows sorted by class, and never the first or the last.
            evenly_spaced = (position * n_held_out + len(first) // 2) % len(first) + n_held_out >= len(first)
            held_out = held_out.scatter(0, self.y.argmax(1)[order[first]].argsort(stable=True), evenly_spaced)
        return self[order[~held_out[labels]]], self[order[held_out[labels]]].one_of_each()

    def folds(self, count: int, by_class: bool) -> list[tuple["Rows", "Rows"]]:
        """For shuffled rows, `count` pairs of rows to fit and others, in which each group is an other once."""
        first, labels = self._numbered_groups()
        fold = torch.arange(len(first), device=self.x.device) % count
        if by_class:
            fold = fold.scatter(0, self.y.argmax(1)[first].argsort(stable=True), fold)
        return [(self[fold[labels] != index], self[fold[labels] == index].one_of_each()) for index in range(count)]


def checked_rows(
    x: Any, y: Any, task: str, sample_weight: Any = None, copies: Any = None
) -> tuple[Rows, Tensor | None]:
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
    if copies is not None:
        copies = checks.as_tensor("copies", copies).cpu()
        if copies.shape != (len(x),):
            raise InputError(f"copies has shape {tuple(copies.shape)}. Give a number for each of the {len(x):,} rows.")
        rows = rows.in_groups(copies.unique(return_inverse=True)[1])
    if sample_weight is not None:
        weights = checks.as_weights(sample_weight, (len(x),)).to(x)
        checks.require_some_weight(weights.sum())
        rows = replace(rows, weights=weights)[weights > 0]
    return rows, classes
