"""One against one: a network with an output for each pair of classes, read as scikit-learn reads an SVM."""

from dataclasses import dataclass

import torch
from torch import Tensor


def signs(n_classes: int) -> Tensor:
    """(pairs, classes): +1 for the class that a positive output is a vote for, and −1 for the other.

    That is the first of the pair, except that a lone pair speaks for its second class.
    """
    first, second = torch.eye(n_classes, dtype=torch.float64)[torch.triu_indices(n_classes, n_classes, 1)]
    return second - first if n_classes == 2 else first - second


@dataclass(frozen=True)
class Rules:
    n_classes: int
    by_class: bool  # decision values are for classes ("ovr") and not for pairs
    break_ties: bool

    def decision_values(self, outputs: Tensor) -> Tensor:
        if self.n_classes == 2:
            return outputs[:, 0]
        if not self.by_class:
            return outputs
        totals = outputs @ signs(self.n_classes)
        return self._votes(outputs >= 0) + totals / (3 * (totals.abs() + 1))

    def winners(self, outputs: Tensor) -> Tensor:
        if self.n_classes == 2:
            return (outputs[:, 0] >= 0).long()
        return (self.decision_values(outputs) if self.break_ties else self._votes(outputs > 0)).argmax(1)

    def margins(self, outputs: Tensor) -> Tensor:
        """For each class, its margin in its worst pair. Only a class that wins every pair has a positive one."""
        columns = signs(self.n_classes).mT
        return torch.stack([(outputs * column)[:, column != 0].amin(1) for column in columns], 1)

    def _votes(self, is_positive: Tensor) -> Tensor:
        mixing = signs(self.n_classes)
        return is_positive.double() @ mixing.relu() + (~is_positive).double() @ (-mixing).relu()
