"""Cells that are clean already, and so need none of `Notation`, which takes a millisecond for each column.

Whatever might be read in another way, or might be an error, raises `NotPlain` and is left to `Notation`.
"""

import datetime
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rbf_torch.tables.cells._dates import as_moments, days_of

_FEW_ROWS = 32  # up to which a frame is quickest to read cell by cell
_NUMBERS = frozenset({int, float, type(None), np.float64, np.float32, np.int64, np.int32})
_TRUTHS = frozenset({bool, np.bool_})
_EXACT_IN_A_FLOAT = 10**15
_ISO = re.compile(r"(19|20)\d\d-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[-+](0\d|1[0-4]):[0-5]\d)?)?", re.ASCII)


class NotPlain(Exception):
    pass


class PlainColumn(NamedTuple):
    cells: list[Any] | np.ndarray  # an array has a dtype of numbers or dates
    codes: np.ndarray | None = None  # which pick each row's cell, if the cells are the distinct ones


def plain_columns(rows: Any, names: Sequence[str]) -> list[PlainColumn]:
    """Of a frame, a dict or a list of dicts that has exactly these names, perhaps among others."""
    if isinstance(rows, pd.DataFrame) and len(rows):
        places = _places(rows.columns.tolist(), names)
        if len(rows) > _FEW_ROWS:
            return [_of_series(rows.iloc[:, place]) for place in places]
        return [*map(PlainColumn, rows.to_numpy(object).T[places].tolist())]
    records = [rows] if isinstance(rows, dict) else rows
    if not isinstance(records, list | tuple) or not records:
        raise NotPlain
    if not all(isinstance(record, dict) and record.keys() == records[0].keys() for record in records):
        raise NotPlain
    keys = list(records[0])
    return [PlainColumn([record[keys[place]] for record in records]) for place in _places(keys, names)]


def plain_numbers(cells: list[Any] | np.ndarray, *, takes_truths: bool) -> Any:
    """Cells that numpy reads as they are meant, with None or NaN for a gap."""
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind not in "iuf":
            raise NotPlain
        return cells
    kinds = {*map(type, cells)}
    if kinds <= _NUMBERS or (takes_truths and kinds <= _TRUTHS):
        return cells
    if kinds - _NUMBERS == {type(pd.NA)}:
        return [None if cell is pd.NA else cell for cell in cells]
    raise NotPlain


def plain_texts(cells: list[Any]) -> list[str]:
    """As `distinct` gives them."""
    return [cell.strip() if isinstance(cell, str) else _as_text(cell) for cell in cells]


def plain_days(cells: list[Any] | np.ndarray) -> np.ndarray:
    """Dates, or their ISO 8601, as days since 1970. They are rounded as a converted column is."""
    if isinstance(cells, list):
        cells = np.array([*map(_as_moment, cells)], "datetime64[us]")
    if cells.dtype.kind != "M":
        raise NotPlain
    return days_of(as_moments(days_of(cells)))


def _places(columns: list[Any], names: Sequence[str]) -> list[int]:
    places = {str(column).strip(): place for place, column in enumerate(columns)}
    if len(places) < len(columns) or not all(name in places for name in names):
        raise NotPlain
    return [places[name] for name in names]


def _of_series(column: pd.Series) -> PlainColumn:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufM":
        return PlainColumn(column.to_numpy())
    try:
        codes, cells = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:  # lists and dicts
        raise NotPlain from error
    # A gap has the code −1, and so picks the last cell.
    return PlainColumn(cells.tolist() + [None] * bool(codes.min() < 0), codes)


def _is_gap(cell: Any) -> bool:
    return cell is None or cell is pd.NA or cell is pd.NaT or (isinstance(cell, float) and cell != cell)


def _as_text(cell: Any) -> str:
    if _is_gap(cell):
        return ""
    is_whole = type(cell) in _NUMBERS and -_EXACT_IN_A_FLOAT < cell < _EXACT_IN_A_FLOAT and cell % 1 == 0
    if is_whole or type(cell) in _TRUTHS:
        return str(cell)
    raise NotPlain


def _as_moment(cell: Any) -> datetime.date | None:
    """In UTC."""
    if _is_gap(cell):
        return None
    if isinstance(cell, str) and _ISO.fullmatch(cell):
        try:
            cell = datetime.datetime.fromisoformat(cell)
        except ValueError as error:
            raise NotPlain from error
    if not isinstance(cell, datetime.date) or not 1900 <= cell.year < 2100:
        raise NotPlain
    if isinstance(cell, datetime.datetime) and cell.tzinfo is not None:
        return cell.astimezone(datetime.UTC).replace(tzinfo=None)
    return cell
