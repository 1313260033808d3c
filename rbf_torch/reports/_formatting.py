"""How scores are named and written, on the terminal and in reports. A task's `metric` picks the way."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:  # tables load pandas, which `from rbf_torch import compare` must not
    from rbf_torch.tables.columns import Target


def amount(value: float) -> str:
    """Four significant digits, or a whole number in place of an exponent."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def rounded(value: float, digits: int = 4) -> str:
    return f"{float(f'{value:.{digits}g}'):,.12g}"


@dataclass(frozen=True)
class Rmse:
    """A score is what users are told. An error is its form in which lower is better."""

    unit: float  # of the target, which was fitted standardised

    name: ClassVar[str] = "RMSE"
    error_name: ClassVar[str] = "RMSE"
    axis_label: ClassVar[str] = "RMSE"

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
    return _METRICS[target.task.metric](target.unit)
