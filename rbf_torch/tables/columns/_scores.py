"""A model's scores on a table, gathered over its parts."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd
import torch

from rbf_torch.errors import InputError, warn
from rbf_torch.tables.cells import as_numbers, has_number_dtype, is_gap
from rbf_torch.tables.columns import _metrics
from rbf_torch.tables.columns._outliers import OUTLANDISH, wild_cells

Scores = dict[str, Any]

_MOST_PROBABILITIES = 2**25  # that are kept to rank the rows by


class Scorer(ABC):
    """It keeps each row's target and prediction. A classifier's outputs are its logits."""

    def __init__(self, target: Any) -> None:
        self._target, self._name, self._n_rows, self._n_skipped = target, target.name, 0, 0
        self._truth, self._predicted = list[np.ndarray](), list[np.ndarray]()

    def are_known(self, column: pd.Series) -> np.ndarray:
        """Which rows have a target. The others are counted."""
        known = self._are_known(column)
        self._n_skipped += int((~known).sum())
        return known

    def add(self, column: pd.Series, outputs: np.ndarray) -> None:
        self._add(column, outputs)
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
    def _add(self, column: pd.Series, outputs: np.ndarray) -> None: ...

    @abstractmethod
    def _scores(self) -> Scores: ...


class ValueScorer(Scorer):
    _wild = ""

    def _add(self, column: pd.Series, outputs: np.ndarray) -> None:
        truth, target = as_numbers(column), self._target
        if not self._wild and target.loss not in ("log", "poisson"):
            are_wild = np.abs(target.encode(column)) > OUTLANDISH
            self._wild = wild_cells(column, are_wild) if are_wild.any() else ""
        self._truth.append(truth)
        self._predicted.append(target.decode(outputs))

    def _scores(self) -> Scores:
        if self._wild:
            warn(f"{self._wild}, far outside the training rows, which sways the score. Check the cell.")
        return _metrics.of_values(
            np.concatenate(self._truth), np.concatenate(self._predicted), None, self._target.level
        )


class ClassScorer(Scorer):
    """Of very many rows, it keeps the probabilities of a uniform sample."""

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self._unseen, self._random, self._rate = "", np.random.default_rng(0), 1.0
        self._sample = list[np.ndarray]()  # rows of a random key, the true class and the probabilities

    def _are_known(self, column: pd.Series) -> np.ndarray:
        return (self._target.encode(column) >= 0) | super()._are_known(column)  # NA may be a label

    def _add(self, column: pd.Series, outputs: np.ndarray) -> None:
        truth = self._target.encode(column)
        self._truth.append(truth.astype(np.int32))
        self._predicted.append(self._target.decide(outputs).astype(np.int32))
        if truth.min() < 0 and not self._unseen:
            self._unseen = str(column.iloc[truth.argmin()]).strip()
        rows = np.column_stack([self._random.random(len(truth)), truth, torch.tensor(outputs).softmax(1).numpy()])
        self._sample.append(rows[rows[:, 0] < self._rate])
        while sum(part.size for part in self._sample) > _MOST_PROBABILITIES:
            self._rate /= 2
            self._sample = [part[part[:, 0] < self._rate] for part in self._sample]

    def _scores(self) -> Scores:
        truth, sample = np.concatenate(self._truth), np.concatenate(self._sample)
        if n_unseen := int((truth < 0).sum()):
            warn(
                f"{n_unseen:,} row(s) have a class that the model never saw, such as {self._unseen[:40]!r}. "
                "They count as wrong."
            )
        scores = _metrics.of_decisions(truth, np.concatenate(self._predicted), self._target.labels, None)
        return scores | _metrics.of_probabilities(sample[:, 1].astype(int), sample[:, 2:])
