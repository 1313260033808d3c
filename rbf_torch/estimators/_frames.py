"""From scikit-learn's X, y, weights and groups to the one table that `TableModel.fit` takes."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from rbf_torch.errors import InputError
from rbf_torch.estimators._arrays import dense, observed, room_to_spread, shuffled
from rbf_torch.tables.cells import Origin, as_pandas, folded, has_number_dtype, is_frame


class RowsOfX(Origin):
    """So that an error names the row as it was given, wherever that has gone since."""

    def place(self, row: int) -> str:
        return f"row {row + 1} of X"


def as_frame(X: Any) -> tuple[pd.DataFrame, bool]:
    """With whether X was one. An array's columns are named x0, x1 and so on."""
    if is_frame(X):
        return as_pandas(X), True
    x = dense(check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X"))
    return pd.DataFrame(x.astype(np.float64) if x.dtype.kind in "fiu" else x).infer_objects().add_prefix("x"), False


def free_name(wanted: str, taken: Collection[str]) -> str:
    taken = {*map(folded, taken)}
    while folded(wanted) in taken:
        wanted += "_"
    return wanted


def group_numbers(groups: Any, n_rows: int) -> np.ndarray:
    names = np.asarray(groups)
    if names.shape != (n_rows,):
        raise InputError(
            f"groups has shape {names.shape}. Give fit a group for each of the {n_rows:,} rows, or give the "
            "estimator's constructor the name of a column."
        )
    numbers = pd.factorize(names, sort=True)[0]
    if numbers.min() < 0:
        raise InputError(f"groups has a gap at row {numbers.argmin() + 1}. Name each row's group.")
    return numbers


def rows_to_fit(table: pd.DataFrame, n_targets: int, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The positions of the rows, and their weights if they need any. The table's last columns are its targets.

    A whole weight gives the same rows as so many copies, in an order that does not depend on the given one.
    Other weights, and a table with neither weights nor copies, go to the fit as the command's would.
    """
    as_given = np.arange(len(table))
    if (weights == 1).all() and pd.util.hash_pandas_object(table, index=False).is_unique:
        return as_given, None
    if (weights % 1).any():
        return as_given, weights
    ranks = np.column_stack([_ranks(column) for _, column in table.items()])
    first, counts, totals = observed(ranks[:, :-n_targets], ranks[:, -n_targets:], weights, exact=True)
    if counts.sum() > room_to_spread(len(table)):  # such weights, as a survey's, are no counts of observations
        return as_given, weights
    order = shuffled(counts)
    return first[order], (totals / counts)[order]


def _ranks(column: pd.Series) -> np.ndarray:
    """From 0 to 1, and equal only for equal cells. Gaps come first."""
    is_ordered = has_number_dtype(column) or column.dtype.kind in "mM"
    codes, cells = pd.factorize(column if is_ordered else column.astype("string"), sort=True)
    return (codes + 1) / max(len(cells), 1)
