"""Rows in memory, and a model's outputs at them. Both carry the rows' targets and weights along."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.data._copies import find_copies
from rbf_torch.data._splits import fold_numbers, hold_out, numbered_groups


class _Weighted:
    """Sums and means over rows, each of which counts as much as its weight."""

    y: Tensor
    weights: Tensor | None

    def __len__(self) -> int:
        return len(self.y)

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
        if self.weights is None:
            return per_row.sum(0)
        return ops.matmul(ops.moved(self.weights, per_row.device).to(per_row.dtype), per_row)


@dataclass(frozen=True)
class Rows(_Weighted):
    """Inputs with their targets and weights. x is what a layer takes, and never what it makes of it."""

    x: Tensor  # (N, d), or a `SimilarityLayer`'s items
    y: Tensor  # (N, out); one-hot for classes
    weights: Tensor | None = None  # (N,)
    groups: Tensor | None = None  # (N,) equal for rows with the same x that must not vouch for each other

    @classmethod
    def unlabelled(cls, x: Tensor, weights: Tensor | None = None) -> "Rows":
        return cls(x, x[:, :0], weights)

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        """The parts one after another. All have weights, or none has, and so with groups."""
        x, y = torch.cat([part.x for part in parts]), torch.cat([part.y for part in parts])
        return cls(x, y, _joined([part.weights for part in parts]), _joined([part.groups for part in parts]))

    def with_x(self, x: Tensor) -> "Rows":
        """The same rows in other coordinates."""
        return replace(self, x=x)

    def with_outputs(self, values: Tensor) -> "Outputs":
        return Outputs(values, self.y, self.weights)

    def __getitem__(self, index: slice | Tensor) -> "Rows":
        weights, groups = (None if part is None else part[index] for part in (self.weights, self.groups))
        return Rows(self.x[index], self.y[index], weights, groups)

    def tiles(self, width: int, device: torch.device) -> Iterator["Rows"]:
        """Parts on the device, for work that makes `width` numbers from each row."""
        for tile in ops.row_tiles(len(self), width, device):
            part = self[tile]
            weights = None if part.weights is None else ops.moved(part.weights, device)
            yield Rows(ops.moved(part.x, device), ops.moved(part.y, device), weights)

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
        return numbered_groups(self.groups, len(self), self.x.device)[1]

    def one_of_each(self) -> "Rows":
        """The first row of each group, with the group's weight if there are weights. It is what a score counts."""
        if self.groups is None:
            return self
        first, _ = numbered_groups(self.groups, len(self), self.x.device)
        return Rows(self.x[first], self.y[first], None if self.weights is None else self.merged().weights)

    def merged(self) -> "Rows":
        """A row for each group, with its mean y and summed weight. Least squares gives the same fit on these."""
        if self.groups is None:
            return self
        first, labels = numbered_groups(self.groups, len(self), self.x.device)
        terms = torch.cat([self.y, torch.ones_like(self.y[:, :1])], 1)
        weights = None if self.weights is None else self.weights[None]
        sums = ops.sum_by_label(terms[None], labels[None, None], len(first), weights)[0, 0]
        return Rows(self.x[first], (sums[:, :-1] / sums[:, -1:]).to(self.y.dtype), sums[:, -1].to(self.x.dtype))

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
        split = hold_out(order, n_held_out, self.groups, self.y.argmax(1) if by_class else None)
        return self[split.training], self[split.validation].one_of_each()

    def folds(self, count: int, by_class: bool) -> list[tuple["Rows", "Rows"]]:
        """For shuffled rows, `count` pairs of training and validation rows, in which each group validates once."""
        fold = fold_numbers(len(self), count, self.groups, self.y.argmax(1) if by_class else None, self.x.device)
        return [(self[fold != index], self[fold == index].one_of_each()) for index in range(count)]


@dataclass(frozen=True)
class Outputs(_Weighted):
    """What a model gave for some rows, beside what it should have given."""

    values: Tensor  # (N, out)
    y: Tensor  # (N, out)
    weights: Tensor | None = None  # (N,)

    @classmethod
    def joined(cls, parts: Sequence["Outputs"]) -> "Outputs":
        values, y = torch.cat([part.values for part in parts]), torch.cat([part.y for part in parts])
        return cls(values, y, _joined([part.weights for part in parts]))

    @property
    def x(self) -> Tensor:
        """The values, by the name under which `recipe.Fit.held_out_outputs` gives them."""
        return self.values

    def with_x(self, x: Tensor) -> "Outputs":
        return replace(self, values=x)

    def __getitem__(self, index: slice | Tensor) -> "Outputs":
        return Outputs(self.values[index], self.y[index], None if self.weights is None else self.weights[index])

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Earlier releases pickled the values as x.
        vars(self).update(values=state.get("values", state.get("x")), y=state["y"], weights=state["weights"])


def _joined(parts: Sequence[Tensor | None]) -> Tensor | None:
    given = [part for part in parts if part is not None]
    return torch.cat(given) if given else None
