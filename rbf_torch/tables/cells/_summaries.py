"""Rows that sum up other rows, such as a spreadsheet's subtotals. They are no observations."""

import functools
import itertools

import numpy as np
import pandas as pd

from rbf_torch.errors import warn
from rbf_torch.tables.cells._names import required
from rbf_torch.tables.cells._numbers import Numbers, holds_numbers
from rbf_torch.tables.cells._options import Reading
from rbf_torch.tables.cells._text import distinct, has_number_dtype, places

_SUBTOTAL = r"(?i)(?:sub[- ]?totals?|grand total|sous-total|subtotale|zwischensumme|小[计計])[\W\d]*"
# These may be categories too, so the numbers must bear them out.
_WORDS = "(?:sub)?total[se]?|sum|(?:zwischen)?summe|gesamt|average|avg|mean|mittelwert|moyenne"
_SUMMARY = rf"(?i)\b(?:{_WORDS})\b|[小合][计計]|平均"
_COLUMNS_SEARCHED, _MOST_WITNESSES, _PROOFS = 8, 4, 3
_TOLERANCE = 0.02  # of the mean deviation in a group, for rounding
_ROWS_TO_GLANCE_AT = 20_000


class Summaries:
    """Takes them out of each part of a table, and then says which they were."""

    def __init__(self, target: str, reading: Reading) -> None:
        self._target, self._as_is, self._found = target, reading.as_is, list[pd.Series]()

    def removed_from(self, frame: pd.DataFrame) -> pd.DataFrame:
        target = required([self._target], frame.columns)[self._target]
        if self._as_is or not (are_summaries := _are_summaries(frame, target)).any():
            return frame
        self._found.append(frame[target][are_summaries])
        return frame[~are_summaries]

    def warn(self) -> None:
        if self._found:
            rows = pd.concat(self._found)
            warn(
                f"Left out {len(rows):,} row(s) that sum up other rows, as subtotals and averages do, at "
                f"{places(rows, np.arange(len(rows)))}. If they are data, add --as-is."
            )


def _are_summaries(frame: pd.DataFrame, target: str) -> np.ndarray:
    found, witnesses = np.zeros(len(frame), bool), functools.cache(lambda: _witnesses(frame, target))

    def add_if_borne_out(are_marked: np.ndarray, *, is_named: bool = False) -> None:
        if 0 < are_marked.sum() <= len(frame) / 2 and _sum_up(witnesses(), are_marked, is_named):
            found[are_marked] = True

    for name in frame.select_dtypes(include=["object", "string", "category"]).columns[:_COLUMNS_SEARCHED]:
        codes, cells = distinct(frame[name])
        are_subtotals = cells.str.fullmatch(_SUBTOTAL).to_numpy(bool)[codes]
        if name != target and 20 * are_subtotals.sum() <= len(frame):  # or it is a category, as of an operation
            found |= are_subtotals
        add_if_borne_out(cells.str.slice(0, 60).str.contains(_SUMMARY).to_numpy(bool)[codes], is_named=True)
        # In any language, a label that stands alone between runs of others.
        changes = np.diff(codes, prepend=-1, append=-1) != 0
        add_if_borne_out(changes[1:] & changes[:-1])
    for _, column in frame.iloc[:, :_COLUMNS_SEARCHED].items():
        add_if_borne_out(column.isna().to_numpy())
    return found


def _witnesses(frame: pd.DataFrame, target: str) -> list[np.ndarray]:
    """The first few columns of numbers, starting with the target."""
    columns = (frame[name] for name in dict.fromkeys([target, *frame.columns[: 2 * _COLUMNS_SEARCHED]]))
    return [*map(_values, itertools.islice(filter(holds_numbers, columns), _MOST_WITNESSES))]


def _values(column: pd.Series) -> np.ndarray:
    if has_number_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    cells = Numbers(column)
    return cells.values(cells.decimal)


def _sum_up(witnesses: list[np.ndarray], are_marked: np.ndarray, is_named: bool) -> bool:
    """Whether the marked rows hold the sum or the mean of the run of others above them, or of that below."""
    # Many marks show the pattern within the first rows.
    end = _ROWS_TO_GLANCE_AT if are_marked[:_ROWS_TO_GLANCE_AT].sum() > 100 else None
    n_matches = n_cells = 0
    for witness in witnesses:
        are_known = np.isfinite(witness[:end])
        values, marks = witness[:end][are_known], are_marked[:end][are_known]
        count = max(_n_matches(values[::step], marks[::step]) for step in (1, -1)) if marks.any() else 0
        if n_cells == 0 and 2 * count < marks.sum():  # the first column that they fill must match in most
            return False
        n_matches, n_cells = n_matches + count, n_cells + marks.sum()
    # One match may be chance, so a row with fewer cells needs a name and a match in each.
    return n_matches >= _PROOFS or (is_named and n_matches == n_cells > 0)


def _n_matches(values: np.ndarray, are_marked: np.ndarray) -> int:
    groups = np.cumsum(~are_marked & np.append(True, are_marked[:-1]))  # a run, and the marked rows that follow it
    members, others, size = groups[~are_marked], values[~are_marked], groups[-1] + 1
    counts = np.bincount(members, minlength=size).clip(1)
    sums = np.bincount(members, others, size)
    tolerances = _TOLERANCE * np.bincount(members, np.abs(others - (sums / counts)[members]), size) / counts
    own, are_matches = groups[are_marked], np.zeros(are_marked.sum(), bool)
    # The rounding of its terms adds up in a sum.
    for expected, slack in [(sums / counts, tolerances), (sums, np.maximum(tolerances, 1e-3 * np.abs(sums)))]:
        # A value that the group's own rows often take proves nothing.
        is_telling = np.bincount(members, np.abs(others - expected[members]) <= slack[members], size) < counts / 5
        are_matches |= (is_telling & (tolerances > 0))[own] & (np.abs(values[are_marked] - expected[own]) <= slack[own])
    return int(are_matches.sum())
