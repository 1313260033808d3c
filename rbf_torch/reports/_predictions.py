"""What a model predicted for some rows beside what was so, and how bad that is."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import xlogy
from torch import Tensor

from rbf_torch.errors import InputError
from rbf_torch.nn import Model
from rbf_torch.reports._examples import Examples
from rbf_torch.reports._formatting import METRIC_NAMES
from rbf_torch.tables import Classes, TableModel
from rbf_torch.tables.columns import Target, metrics

_METRICS_OF_LOSSES = {"squared": "rmse", "absolute": "mae"}
_NAMES = METRIC_NAMES | {"log": "RMSE of the logarithm", "poisson": "Poisson deviance", "quantile": "pinball loss"}
_HIGHER_IS_BETTER = "r2", "accuracy", "balanced_accuracy", "f1", "auroc", "average_precision"
_EPSILON = np.finfo(float).eps


@dataclass(frozen=True)
class Measure:
    """One of `--metric`, or else the loss that a model was fitted by."""

    key: str

    @classmethod
    def of(cls, target: Target, metric: str | None) -> Self:
        allowed = metrics.OF_CLASSES if isinstance(target, Classes) else metrics.OF_VALUES
        if metric not in (None, *allowed):
            raise InputError(f"The metrics for a {target.kind} are {', '.join(allowed)}, not {metric!r}. Use one.")
        loss = "log_loss" if isinstance(target, Classes) else target.loss.partition(":")[0]
        return cls(metric or _METRICS_OF_LOSSES.get(loss, loss))

    @property
    def name(self) -> str:
        return _NAMES[self.key]

    @property
    def sign(self) -> int:
        """Of a change for the worse."""
        return -1 if self.key in _HIGHER_IS_BETTER else 1

    @property
    def worsening(self) -> str:
        return f"{'Rise' if self.sign > 0 else 'Fall'} in {self.name}"


@dataclass(frozen=True)
class Predictions:
    target: Target
    actual: np.ndarray  # (N,) in the target's own units, or class numbers
    predicted: np.ndarray  # (N,) the same. Classes are decided by the model's threshold
    shares: np.ndarray  # (N, classes) the probabilities. Values have no classes
    weights: np.ndarray  # (N,)

    @classmethod
    def of(cls, model: TableModel, examples: Examples) -> Self:
        return cls.from_outputs(model.model, model.target, model.outputs(examples.x), examples)

    @classmethod
    def from_outputs(cls, model: Model, target: Target, outputs: Tensor, examples: Examples) -> Self:
        y, outputs = examples.y.numpy(), outputs.cpu().double()
        if isinstance(target, Classes):
            logits = model.logits_of(outputs)
            return cls(target, y, target.decide(logits.numpy()), logits.softmax(1).numpy(), examples.weights)
        actual, predicted = target.restore(y.astype(float)), target.decode(outputs.numpy())
        return cls(target, actual, predicted, np.empty((len(y), 0)), examples.weights)

    @property
    def labels(self) -> list[str]:
        return getattr(self.target, "labels", [])

    @property
    def loss(self) -> str:
        return getattr(self.target, "loss", "log_loss")

    @property
    def level(self) -> float | None:
        """The share of actual values that should lie below the predictions, under a loss that aims at one."""
        return getattr(self.target.task, "level", None)

    @property
    def shares_of_actual(self) -> np.ndarray:
        return self.shares[np.arange(len(self.actual)), self.actual]

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))

    def losses(self) -> np.ndarray:
        """(N,) of the loss that the model was fitted by. Squared errors are standardised, lest they overflow."""
        if self.labels:
            return -np.log(self.shares_of_actual.clip(_EPSILON))
        actual, predicted, errors = self.actual, self.predicted, self.actual - self.predicted
        if self.loss == "log":
            return np.log(actual / predicted) ** 2
        if self.loss == "poisson":
            return 2 * (xlogy(actual, actual / predicted.clip(_EPSILON)) - errors)
        if self.level is not None:
            return errors * (self.level - (errors < 0))
        return (errors / self.target.unit) ** 2

    def worst(self, count: int) -> np.ndarray:
        """The rows that add most to the loss."""
        return np.argsort(-self.losses() * self.weights, kind="stable")[:count]

    def score(self, measure: Measure) -> float:
        key = measure.key
        if key in ("log", "log_loss", "poisson", "quantile"):
            return self.mean(self.losses()) ** (0.5 if key == "log" else 1)
        if key in metrics.OF_VALUES:
            scores = metrics.of_values(self.actual, self.predicted, self.weights)
        elif key in ("auroc", "average_precision"):
            scores = metrics.of_probabilities(self.actual, self.shares, self.weights)
        else:
            scores = metrics.of_decisions(self.actual, self.predicted, self.labels, self.weights)
        if scores[key] is None:
            raise InputError(f"The scored rows all have one target, so they have no {measure.name}. Add other rows.")
        return scores[key]


def leading_classes(examples: Examples | Predictions, n_classes: int, most: int = 8) -> np.ndarray:
    """The numbers of the classes to draw: the last of two, or else the commonest of those that the rows have."""
    actual = examples.y.numpy() if isinstance(examples, Examples) else examples.actual
    totals = np.bincount(actual, examples.weights, n_classes)
    commonest = np.argsort(-totals, kind="stable")[: min(most, np.count_nonzero(totals))]
    return np.array([1]) if n_classes == 2 else np.sort(commonest)
