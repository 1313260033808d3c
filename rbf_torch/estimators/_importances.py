"""How much a table's model leans on each column."""

import numpy as np
import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.nn import Model
from rbf_torch.tables import PreparedTable, spans

_MOST_ROWS, _FEWEST_ROWS, _MOST_NUMBERS = 1_000, 100, 2**16
_MOST_SHUFFLES = 5


class Importances:
    """It keeps some of the table's encoded rows, and shuffles their columns when it is first asked.

    The mean squared change of the predictions is what the squared error would rise by, if they were right. Unlike
    the error at training rows, it is never negative.
    """

    def __init__(self, table: PreparedTable) -> None:
        count = int(np.clip(_MOST_NUMBERS // table.x.shape[1], _FEWEST_ROWS, _MOST_ROWS))
        weights = torch.ones(len(table.x)) if table.weights is None else table.weights
        rows = ops.permutation(len(weights), weights.device, ops.seeded(0))
        rows = rows[weights[rows] > 0][:count]
        self._x, self._weights = table.x[rows], weights[rows].double()
        self._spans = {feature.name: span for feature, span in zip(table.features, spans(table.features), strict=True)}
        self._shares: dict[str, float] | None = None

    def shares(self, model: Model) -> dict[str, float]:
        """By the columns' names, for the model of that table. They sum to 1, unless it is a constant."""
        if self._shares is None:
            self._shares = self._measured(model)
        return self._shares

    def _measured(self, model: Model) -> dict[str, float]:
        generator, n_rows = ops.seeded(0), len(self._x)
        n_shuffles = min(_MOST_ROWS // n_rows, _MOST_SHUFFLES)
        x, weights = self._x.repeat(n_shuffles, 1), self._weights.repeat(n_shuffles)
        others, before, changes = ops.permutation(len(x), x.device, generator), _predictions(model, x), {}
        for name, span in self._spans.items():
            shuffled = x.clone()
            shuffled[:, span] = x[others, span]
            change = (_predictions(model, shuffled) - before).square().sum(1)
            changes[name] = float((weights * weights[others] * change).sum())
        total = sum(changes.values()) or 1
        return {name: change / total for name, change in changes.items()}


def _predictions(model: Model, x: Tensor) -> Tensor:
    return model.probabilities(x) if model.task.n_classes else model.task.expected(model.predict(x).double())
