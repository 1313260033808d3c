"""How scores are named and written, on the terminal and in reports. A task's `metric` picks the way."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:  # tables load pandas, which `from rbf_torch import compare` must not
    from rbf_torch.tables.columns import Target

METRIC_NAMES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
    "pinball_loss": "pinball loss",
    "share_below": "share at or below",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "f1": "F1",
    "log_loss": "log loss",
    "auroc": "AUROC",
    "average_precision": "average precision",
}
_MOST_CLASSES_IN_A_TERMINAL = 12


def amount(value: float) -> str:
    """Four significant digits, or a whole number in place of an exponent."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def rounded(value: float, digits: int = 4) -> str:
    return f"{float(f'{value:.{digits}g}'):,.12g}"


@dataclass(frozen=True)
class Rmse:
    """A score is what users are told. An error is its form in which lower is better."""

    unit: float  # of the target, which was fitted standardised

    name: str = "RMSE"

    @property
    def error_name(self) -> str:
        return self.name

    axis_label = error_name

    def score(self, mean_error: float) -> float:
        """From the mean of `Task.errors`."""
        return self.unit * math.sqrt(mean_error)

    def on_axis(self, mean_error: float) -> float:
        return self.score(mean_error)

    def text(self, value: float, number: Callable[[float], str] = amount) -> str:
        """A score or an error, for reading."""
        return number(value)


@dataclass(frozen=True)
class Accuracy:
    unit: float

    name: ClassVar[str] = "accuracy"
    error_name: ClassVar[str] = "error rate"
    axis_label: ClassVar[str] = "error, %"

    def score(self, mean_error: float) -> float:
        return 1 - mean_error

    def on_axis(self, mean_error: float) -> float:
        return 100 * mean_error

    def text(self, value: float, number: Callable[[float], str] = amount) -> str:
        return f"{value:.1%}"


Metric = Rmse | Accuracy
_METRICS: dict[str, type[Metric]] = {"rmse": Rmse, "accuracy": Accuracy}


def metric_of(target: "Target") -> Metric:
    """That of the trials."""
    if getattr(target, "loss", None) == "log":
        return Rmse(target.unit, "RMSE of the logarithm")
    return _METRICS[target.task.metric](target.unit)


def score_text(metric: str, value: float | None) -> str:
    return "undefined" if value is None else f"{value:.1%}" if metric.endswith("accuracy") else amount(value)


def score_lines(scores: Mapping[str, Any]) -> Iterator[str]:
    """What `evaluate` gives, for a terminal."""
    numbers = {name: value for name, value in scores.items() if name != "confusion_matrix"}
    width = max(*map(len, numbers), 8) + 2
    for name, value in numbers.items():
        yield f"{name:<{width}}{'undefined' if value is None else amount(value)}"
    yield from confusion_lines(scores.get("confusion_matrix"))


def confusion_lines(matrix: Mapping[str, Any] | None) -> Iterator[str]:
    if matrix is None or len(matrix["labels"]) > _MOST_CLASSES_IN_A_TERMINAL:
        return
    labels = [label[:16] for label in matrix["labels"]]
    rows = [["actual \\ predicted", *labels]]
    rows += [
        [label, *(f"{count:,}" for count in counts)] for label, counts in zip(labels, matrix["counts"], strict=True)
    ]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        yield name.ljust(first) + "".join(cell.rjust(width + 2) for cell, width in zip(cells, widths, strict=True))
