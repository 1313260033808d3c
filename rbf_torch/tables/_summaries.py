"""Rows that sum up other rows, such as a spreadsheet's subtotals. They are no observations."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rbf_torch.errors import warn
from rbf_torch.tables import _cells
from rbf_torch.tables._names import required
from rbf_torch.tables._numbers import Numbers, holds_numbers
from rbf_torch.tables._reading import Reading

_SUBTOTAL = r"(?i)\b(?:sub[- ]?totals?|grand total|sous-total|subtotale|zwischensumme)\b|小[计計]"
# These may be categories too, so the numbers must bear them out.
_SUMMARY = r"(?i)\b(?:totals?|totale|sum|summe|gesamt|ergebnis|average|avg|mean|mittelwert|moyenne)\b|合[计計]|平均"
_COLUMNS_SEARCHED, _MOST_WITNESSES = 8, 3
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
                f"{_cells.places(rows, np.arange(len(rows)))}. If they are data, add --as-is.",
                depth=2,
            )


def _are_summaries(frame: pd.DataFrame, target: str) -> np.ndarray:
    texts = frame.select_dtypes(include=["object", "string", "category"]).columns[:_COLUMNS_SEARCHED]
    found, witnesses = np.zeros(len(frame), bool), None
    for are_marked, n_proofs in _marks(frame, texts):
        if n_proofs == 0:
            found |= are_marked
        elif n_proofs <= are_marked.sum() <= len(frame) / 2:
            witnesses = _witnesses(frame, target) if witnesses is None else witnesses
            if any(_sum_up(values, are_marked, n_proofs) for values in witnesses):
                found |= are_marked
    return found


def _marks(frame: pd.DataFrame, texts: pd.Index) -> Iterator[tuple[np.ndarray, int]]:
    """Sets of rows that stand out, each with how many of them must match their group before it counts."""
    for name in texts:
        codes, cells = _cells.distinct(frame[name])
        # In long text, or on most rows, the word is about something else.
        are_labels = cells.str.len().to_numpy(int) <= 60
        are_subtotals = (cells.str.contains(_SUBTOTAL).to_numpy(bool) & are_labels)[codes]
        yield are_subtotals, 0 if 3 * are_subtotals.sum() <= len(frame) else 1
        yield are_subtotals | (cells.str.contains(_SUMMARY).to_numpy(bool) & are_labels)[codes], 1
        # In any language, a label that stands alone between runs of others.
        changes = np.diff(codes, prepend=-1, append=-1) != 0
        yield changes[1:] & changes[:-1], 2
    for _, column in frame.iloc[:, :_COLUMNS_SEARCHED].items():
        yield column.isna().to_numpy(), 2


def _witnesses(frame: pd.DataFrame, target: str) -> list[np.ndarray]:
    """The target if it is numbers, or else the first few columns that are."""
    names = [target] if holds_numbers(frame[target]) else frame.columns[: _COLUMNS_SEARCHED * 2]
    columns = [frame[name] for name in names if holds_numbers(frame[name])][:_MOST_WITNESSES]
    return [_values(column) for column in columns]


def _values(column: pd.Series) -> np.ndarray:
    if _cells.has_number_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    cells = Numbers(column)
    return cells.values(cells.decimal)


def _sum_up(values: np.ndarray, are_marked: np.ndarray, n_proofs: int) -> bool:
    """Whether most marked values are the sum or the mean of the run of others above them, or most of that below."""
    # Many marks show the pattern within the first rows.
    end = _ROWS_TO_GLANCE_AT if are_marked[:_ROWS_TO_GLANCE_AT].sum() > 100 else None
    are_known = np.isfinite(values[:end])
    values, are_marked = values[:end][are_known], are_marked[:end][are_known]
    n_matches = max(_n_matches(values[::step], are_marked[::step]) for step in (1, -1)) if are_marked.any() else 0
    return n_matches >= max(n_proofs, are_marked.sum() / 2)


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
