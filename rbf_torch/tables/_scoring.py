"""A model's scores on a table, summed over its parts."""

import numpy as np
import pandas as pd

from rbf_torch.errors import InputError, warn
from rbf_torch.tables._target import Classes, Target, has_target
from rbf_torch.tables._wild import OUTLANDISH, wild_cells


class Scores:
    def __init__(self, target: Target) -> None:
        self._target, self._n_rows, self._n_skipped = target, 0, 0
        self._n_right = self._n_unseen = 0
        self._unseen = self._wild = ""
        # Of the standardised target, less its first value so that a constant one has no spread at all.
        self._errors = self._origin = self._sum = self._squares = 0.0

    def are_known(self, column: pd.Series) -> np.ndarray:
        is_classes = isinstance(self._target, Classes)
        known = self._target.is_known(column) if is_classes else has_target(column, True, exact=False)
        self._n_skipped += int((~known).sum())
        return known

    def add(self, column: pd.Series, outputs: np.ndarray) -> None:
        truth = self._target.encode(column)
        if isinstance(self._target, Classes):
            self._n_right += int((outputs.argmax(1) == truth).sum())
            self._n_unseen += int((truth < 0).sum())
            if self._n_unseen and not self._unseen:
                self._unseen = str(column.iloc[truth.argmin()]).strip()
        else:
            if not self._wild and (are_wild := np.abs(truth) > OUTLANDISH).any():
                self._wild = wild_cells(column, are_wild)
            self._origin = self._origin if self._n_rows else float(truth[0])
            self._errors += float(np.square(outputs[:, 0] - truth).sum())
            self._sum += float((truth - self._origin).sum())
            self._squares += float(np.square(truth - self._origin).sum())
        self._n_rows += len(column)

    def result(self) -> dict[str, float | None]:
        n_rows, name = self._n_rows, self._target.name
        if n_rows == 0:
            raise InputError(f"No row has a value in column {name!r} to score against. Fill it, or use predict.")
        if self._n_skipped:
            warn(f"Skipped {self._n_skipped:,} row(s) with no value in column {name!r}.", depth=3)
        if self._wild:
            warn(f"{self._wild}, far outside the training rows, which sways the score. Check the cell.", depth=3)
        if not isinstance(self._target, Classes):
            spread, rmse = self._squares - self._sum**2 / n_rows, (self._errors / n_rows) ** 0.5 * self._target.scale
            return {"rows": n_rows, "rmse": rmse, "r2": 1 - self._errors / spread if spread > 0 else None}
        if self._n_unseen:
            warn(
                f"{self._n_unseen:,} row(s) have a class that the model never saw, such as {self._unseen[:40]!r}. "
                "They count as wrong.",
                depth=3,
            )
        return {"rows": n_rows, "accuracy": self._n_right / n_rows}
