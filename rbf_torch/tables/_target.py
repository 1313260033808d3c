"""The column to predict: which task it sets, and its way to and from the network's outputs."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from rbf_torch.checks import require_choice
from rbf_torch.errors import InputError, warn
from rbf_torch.tables import _cells

_MOST_INFERRED_CLASSES = 30


@dataclass(frozen=True)
class Values:
    """One output: (value − mean) / scale."""

    kind: ClassVar[str] = "regression"
    width: ClassVar[int] = 1
    name: str
    mean: float
    scale: float

    def is_known(self, column: pd.Series) -> np.ndarray:
        return ~np.isnan(_cells.numbers(column))

    def encode(self, column: pd.Series) -> np.ndarray:
        return (_cells.numbers(column) - self.mean) / self.scale

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0] * self.scale + self.mean

    def scores(self, column: pd.Series, outputs: np.ndarray) -> dict[str, float | None]:
        truth = self.encode(column)
        squared_error = float(np.mean((outputs[:, 0] - truth) ** 2))
        r2 = 1 - squared_error / float(truth.var()) if truth.min() < truth.max() else None
        return {"rmse": squared_error**0.5 * self.scale, "r2": r2}


@dataclass(frozen=True)
class Classes:
    """One output for each class. The largest wins, and of equal ones the first."""

    kind: ClassVar[str] = "classification"
    name: str
    labels: list[str]  # as they were typed

    @property
    def width(self) -> int:
        return len(self.labels)

    def is_known(self, column: pd.Series) -> np.ndarray:
        return (self.encode(column) >= 0) | ~_cells.is_gap(column).to_numpy()

    def encode(self, column: pd.Series) -> np.ndarray:
        """Class numbers, and −1 for any other label."""
        return pd.Index([*map(_cells.category_key, self.labels)]).get_indexer(_cells.category_keys(column))

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return self._typed_labels()[outputs.argmax(1)]

    def scores(self, column: pd.Series, outputs: np.ndarray) -> dict[str, float | None]:
        truth = self.encode(column)
        if (truth < 0).any():
            unseen = _cells.spellings(column[truth < 0])
            warn(
                f"{len(unseen):,} row(s) have a class that the model never saw, "
                f"such as {unseen.iloc[0][:40]!r}. They count as wrong."
            )
        return {"accuracy": float(np.mean(outputs.argmax(1) == truth))}

    def _typed_labels(self) -> np.ndarray:
        """Numbers or booleans where those print as the labels were typed, so that 007 stays text."""
        if set(self.labels) == {"False", "True"}:
            return np.array(self.labels) == "True"
        typed = pd.to_numeric(self.labels, errors="coerce")
        return typed if [str(label) for label in typed] == self.labels else np.array(self.labels, dtype=object)


Target = Values | Classes


def target_for(column: pd.Series, task: str | None) -> Target:
    """Text, or whole numbers with at most 30 distinct values, mean classification unless `task` is given."""
    if task is not None:
        require_choice("task", task, [Values.kind, Classes.kind])
    name, numeric = str(column.name), _cells.holds_numbers(column)
    if task == Values.kind and not numeric and _cells.parse_numbers(column).isna().all():
        raise InputError(f"Regression needs numbers, but column {name!r} holds text. Use --task classification.")

    if task == Values.kind or (numeric and task is None):
        values = _cells.numbers(column)
        values = values[~np.isnan(values)]
        distinct = np.unique(values)
        _require_variety(name, [f"{value:g}" for value in distinct[:2]])
        if task == Values.kind or len(distinct) > _MOST_INFERRED_CLASSES or (distinct % 1).any():
            return Values(name, *_cells.mean_and_scale(values))

    # Among numbers, NA marks a gap. Among words it is a label like any other.
    known = column[~_cells.is_gap(column) if numeric else _cells.spellings(column) != ""]
    labels = _cells.spellings(known[~_cells.category_keys(known).duplicated()]).tolist()
    _require_variety(name, labels)
    if len(labels) > len(known) / 2:
        problem = f"Column {name!r} has {len(labels):,} classes in {len(known):,} rows, too few rows to learn each."
        fix = "If these are amounts, use --task regression." if numeric else "Check that it is the right --target."
        if len(labels) > _MOST_INFERRED_CLASSES:
            raise InputError(f"{problem} {fix}")
        warn(f"{problem} {fix}")
    return Classes(name, sorted(labels, key=lambda label: (len(label) if numeric else 0, label)))


def _require_variety(name: str, distinct: list[str]) -> None:
    if not distinct:
        raise InputError(
            f"Column {name!r} is empty, so there is nothing to learn. Fill it, or choose another --target."
        )
    if len(distinct) == 1:
        raise InputError(
            f"Column {name!r} has a single class or value, {distinct[0][:40]!r}, so there is nothing to learn. "
            "Add rows with another, or choose another --target."
        )
