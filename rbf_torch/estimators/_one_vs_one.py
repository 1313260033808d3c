"""One against one: a network with an output for each pair of classes, read as scikit-learn reads an SVM."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from rbf_torch.task import Classification


@dataclass(frozen=True)
class OneVsOne(Classification):
    """Each output is a vote between two classes. To be trained, they are first summed into one for each class."""

    by_class: bool  # decision values are for classes ("ovr") and not for pairs
    break_ties: bool

    @classmethod
    def among(cls, n_classes: int, by_class: bool, break_ties: bool) -> Self:
        return cls(math.comb(n_classes, 2), by_class, break_ties)

    @property
    def n_classes(self) -> int:
        return math.isqrt(2 * self.out_features) + 1

    @property
    def signs(self) -> Tensor:
        """(pairs, classes): +1 for the class that a positive output is a vote for, and −1 for the other.

        That is the first of the pair, except that a lone pair speaks for its second class.
        """
        count = self.n_classes
        first, second = torch.eye(count, dtype=torch.float64)[torch.triu_indices(count, count, 1)]
        return second - first if count == 2 else first - second

    def predict(self, outputs: Tensor) -> Tensor:
        if self.n_classes == 2:
            return (outputs[:, 0] >= 0).long()
        return (self.decision_values(outputs) if self.break_ties else self._votes(outputs > 0)).argmax(1)

    def class_scores(self, outputs: Tensor) -> Tensor:
        """For each class, its margin in its worst pair. Only a class that wins every pair has a positive one."""
        return torch.stack([(outputs * column)[:, column != 0].amin(1) for column in self.signs.to(outputs).mT], 1)

    def decision_values(self, outputs: Tensor) -> Tensor:
        if self.n_classes == 2:
            return outputs[:, 0]
        if not self.by_class:
            return outputs
        totals = outputs @ self.signs.to(outputs)
        return self._votes(outputs >= 0) + totals / (3 * (totals.abs() + 1))

    def _votes(self, is_positive: Tensor) -> Tensor:
        signs = self.signs.to(is_positive.device)
        return is_positive.double() @ signs.relu() + (~is_positive).double() @ (-signs).relu()
