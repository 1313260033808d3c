"""A model's scores on a table, summed over its parts."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import pandas as pd

from rbf_torch.errors import InputError, warn
from rbf_torch.tables.cells import has_number_dtype, is_gap
from rbf_torch.tables.columns._outliers import OUTLANDISH, wild_cells

Scores = dict[str, float | None]


class Scorer(ABC):
    def __init__(self, name: str, encode: Callable[[pd.Series], np.ndarray]) -> None:
        self._name, self._encode, self._n_rows, self._n_skipped = name, encode, 0, 0

    def are_known(self, column: pd.Series) -> np.ndarray:
        """Which rows have a target. The others are counted."""
        known = self._are_known(column)
        self._n_skipped += int((~known).sum())
        return known

    def add(self, column: pd.Series, outputs: np.ndarray) -> None:
        self._add(column, self._encode(column), outputs)
        self._n_rows += len(column)

    def result(self) -> Scores:
        if self._n_rows == 0:
            raise InputError(f"No row has a value in column {self._name!r} to score against. Fill it, or use predict.")
        if self._n_skipped:
            warn(f"Skipped {self._n_skipped:,} row(s) with no value in column {self._name!r}.")
        return {"rows": self._n_rows, **self._scores()}

    def of(self, column: pd.Series, outputs: np.ndarray) -> Scores:
        """For a table in one part."""
        self.add(column, outputs)
        return {name: value for name, value in self.result().items() if name != "rows"}

    def _are_known(self, column: pd.Series) -> np.ndarray:
        return column.notna().to_numpy() if has_number_dtype(column) else ~is_gap(column)

    @abstractmethod
    def _add(self, column: pd.Series, truth: np.ndarray, outputs: np.ndarray) -> None: ...

    @abstractmethod
    def _scores(self) -> Scores: ...


class ValueScorer(Scorer):
    def __init__(self, name: str, encode: Callable[[pd.Series], np.ndarray], unit: float) -> None:
        super().__init__(name, encode)
        self._unit, self._wild = unit, ""
        # Of the standardised target, less its first value so that a constant one has no spread at all.
        self._errors = self._origin = self._sum = self._squares = 0.0

    def _add(self, column: pd.Series, truth: np.ndarray, outputs: np.ndarray) -> None:
        if not self._wild and (are_wild := np.abs(truth) > OUTLANDISH).any():
            self._wild = wild_cells(column, are_wild)
        self._origin = self._origin if self._n_rows else float(truth[0])
        self._errors += float(np.square(outputs[:, 0] - truth).sum())
        self._sum += float((truth - self._origin).sum())
        self._squares += float(np.square(truth - self._origin).sum())

    def _scores(self) -> Scores:
        if self._wild:
            warn(f"{self._wild}, far outside the training rows, which sways the score. Check the cell.")
        spread, rmse = self._squares - self._sum**2 / self._n_rows, (self._errors / self._n_rows) ** 0.5 * self._unit
        return {"rmse": rmse, "r2": 1 - self._errors / spread if spread > 0 else None}


class ClassScorer(Scorer):
    _n_right = _n_unseen = 0
    _unseen = ""

    def _are_known(self, column: pd.Series) -> np.ndarray:
        return (self._encode(column) >= 0) | super()._are_known(column)  # NA may be a label

    def _add(self, column: pd.Series, truth: np.ndarray, outputs: np.ndarray) -> None:
        self._n_right += int((outputs.argmax(1) == truth).sum())
        self._n_unseen += int((truth < 0).sum())
        if self._n_unseen and not self._unseen:
            self._unseen = str(column.iloc[truth.argmin()]).strip()

    def _scores(self) -> Scores:
        if self._n_unseen:
            warn(
                f"{self._n_unseen:,} row(s) have a class that the model never saw, such as {self._unseen[:40]!r}. "
                "They count as wrong."
            )
        return {"accuracy": self._n_right / self._n_rows}
