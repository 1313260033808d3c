"""Rows as a service gets them: a dict for one row, or a list of dicts."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import pandas as pd

from rbf_torch.errors import InputError

Records: TypeAlias = Mapping[Any, Any] | Sequence[Mapping[Any, Any]]


def as_frame(rows: Any, names: Sequence[str]) -> Any:
    """Dicts as pandas reads them, and any other table as it is. An empty list has the columns of these names."""
    if isinstance(rows, Mapping):
        if rows and all(map(pd.api.types.is_list_like, rows.values())):
            raise InputError(
                "A dict is one row, with one cell for each column. For columns, pass pandas.DataFrame(...)."
            )
        rows = [rows]
    if not isinstance(rows, list | tuple):
        return rows
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise InputError(
                f"Row {number} is of type {type(row).__name__}. Columns are matched by name, so pass a dict for each "
                "row, or a pandas DataFrame."
            )
    return pd.DataFrame([*map(dict, rows)]) if rows else pd.DataFrame(columns=names, dtype=float)
