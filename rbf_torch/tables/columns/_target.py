"""The column to predict: which task it sets, and its way to and from the network's outputs."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from rbf_torch.checks import require_choice
from rbf_torch.errors import InputError, warn
from rbf_torch.tables.cells import (
    GAPS,
    MOST_CLASSES,
    SURE_GAPS,
    Numbers,
    are_signs,
    as_numbers,
    category_key,
    counted,
    distinct,
    has_number_dtype,
    holds_durations,
    is_constant,
    is_gap,
    is_number,
    mean_and_scale,
    numbers_among,
    unit_in,
    warn_of_merged,
)
from rbf_torch.tables.columns._scores import ClassScorer, Scorer, ValueScorer
from rbf_torch.task import Classification, Regression, Task

_MOST_INFERRED_CLASSES = 30


@dataclass(frozen=True)
class Values:
    """One output: (value − mean) / scale."""

    kind: ClassVar[str] = "regression"
    width: ClassVar[int] = 1
    name: str
    mean: float
    scale: float

    @property
    def task(self) -> Task:
        return Regression(self.width)

    @property
    def unit(self) -> float:
        """What a difference of 1 between outputs comes to."""
        return self.scale

    def is_known(self, column: pd.Series) -> np.ndarray:
        return ~np.isnan(as_numbers(column))

    def encode(self, column: pd.Series) -> np.ndarray:
        return (as_numbers(column) - self.mean) / self.scale

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0] * self.scale + self.mean

    def scores(self, column: pd.Series, outputs: np.ndarray) -> dict[str, float | None]:
        return self.scorer().of(column, outputs)

    def scorer(self) -> Scorer:
        return ValueScorer(self.name, self.encode, self.scale)


@dataclass(frozen=True)
class Classes:
    """One output for each class. The largest wins, and of equal ones the first."""

    kind: ClassVar[str] = "classification"
    unit: ClassVar[float] = 1.0
    name: str
    labels: list[str]  # as they were typed

    @property
    def task(self) -> Task:
        return Classification(self.width)

    @property
    def width(self) -> int:
        return len(self.labels)

    def is_known(self, column: pd.Series) -> np.ndarray:
        return (self.encode(column) >= 0) | ~is_gap(column)

    def encode(self, column: pd.Series) -> np.ndarray:
        """Class numbers, and −1 for any other label."""
        return numbers_among(self.labels, column)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return self._typed_labels()[outputs.argmax(1)]

    def scores(self, column: pd.Series, outputs: np.ndarray) -> dict[str, float | None]:
        return self.scorer().of(column, outputs)

    def scorer(self) -> Scorer:
        return ClassScorer(self.name, self.encode)

    def _typed_labels(self) -> np.ndarray:
        """Numbers or booleans where those print as the labels were typed, so that 007 stays text."""
        if set(self.labels) == {"False", "True"}:
            return np.array(self.labels) == "True"
        typed = pd.to_numeric(self.labels, errors="coerce")
        return typed if [str(label) for label in typed] == self.labels else np.array(self.labels, dtype=object)


Target = Values | Classes


def may_be_classes(first_cells: list[str]) -> bool:
    """If not, the column may be parsed as numbers at once, since no spelling has to be kept."""
    cells = {cell.strip() for cell in first_cells} - GAPS
    return not all(map(is_number, cells)) or len({*map(category_key, cells)}) <= _MOST_INFERRED_CLASSES


def require_task(column: pd.Series, task: str | None, typed_as: str | None) -> None:
    if task is not None:
        require_choice("task", task, [Values.kind, Classes.kind])
    if typed_as == "date" or (task == Values.kind and typed_as in ("text", "exact")):
        raise InputError(f"Column {column.name!r} is the target, and cannot be fitted as {typed_as}. Drop its --type.")
    is_text = task == Values.kind and not has_number_dtype(column) and not holds_durations(column)
    if is_text and (cells := Numbers(column)).are_words().any() and np.isnan(cells.values(None)).all():
        fix = _fix_of_unit(column) or "Use --task classification."
        raise InputError(f"Regression needs numbers, but column {column.name!r} holds text. {fix}")


def has_target(column: pd.Series, is_numeric: bool, *, exact: bool) -> np.ndarray:
    """Among numbers, NA marks a gap. Among words it is a label like any other."""
    if has_number_dtype(column):
        return column.notna().to_numpy()
    codes, texts = distinct(column)
    marks = GAPS if is_numeric else {""} if exact or are_signs(texts) else SURE_GAPS
    return ~texts.str.lower().isin(marks).to_numpy(bool)[codes]


def target_for(typed: pd.Series, converted: pd.Series, task: str | None, is_numeric: bool, *, exact: bool) -> Target:
    """Text, or whole numbers with at most 30 distinct values, mean classification unless `task` is given."""
    name = str(typed.name)
    if is_numeric and task != Classes.kind:
        values = as_numbers(converted)
        if len(values) == 0 or is_constant(values.min(), values.max(), values):
            _require_variety(name, [f"{value:g}" for value in values[:1]])
        if task == Values.kind or (values != values.round()).any() or len(pd.unique(values)) > _MOST_INFERRED_CLASSES:
            return Values(name, *mean_and_scale(values))

    n_spellings = typed.nunique()
    labels = list(counted(typed, exact=exact)) if n_spellings <= 10 * MOST_CLASSES else None
    if labels is not None and len(labels) == 1:  # then case is all that tells the classes apart
        labels, exact = list(counted(typed, exact=True)), True
    n_classes = n_spellings if labels is None else len(labels)
    fix = "If these are amounts, use --task regression." if is_numeric else "Check that it is the right --target."
    if n_classes > len(typed) / 2 and n_classes > 1:
        problem = f"Column {name!r} has {n_classes:,} classes in {len(typed):,} rows, too few rows to learn each."
        if n_classes > _MOST_INFERRED_CLASSES:
            raise InputError(f"{problem} {_fix_of_unit(typed) or fix}")
        warn(f"{problem} {_fix_of_unit(typed) or fix}")
    if labels is None or n_classes > MOST_CLASSES:
        raise InputError(f"Column {name!r} has {n_classes:,} classes, and the limit is {MOST_CLASSES:,}. {fix}")
    _require_variety(name, labels)
    if not exact:
        warn_of_merged(typed, labels)
    return Classes(name, sorted(labels, key=lambda label: (len(label) if is_numeric else 0, label)))


def _fix_of_unit(column: pd.Series) -> str | None:
    unit = unit_in(column)
    return unit and f"If these are amounts, take the unit {unit!r} out of the cells."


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
