"""Lengths of time, as seconds."""

import re

import numpy as np
import pandas as pd

from rbf_torch.tables.cells._text import GAPS, are_gaps, bad_cell, distinct, some_filled

_CLOCK = r"\d+:[0-5]\d:[0-5]\d(?:\.\d+)?"
# As pandas and Python print them, and ISO 8601 without years and months, whose lengths vary.
_DURATION = rf"-?\d+ days?(?:,? \+?{_CLOCK})?|-?{_CLOCK}|-?P(?:\d+D|(?:\d+D)?T(?:[\d.]+[HMS])+)"
_FEW = 10
_TIME_OF_DAY = r"(?:[01]?\d|2[0-4]):.*"


def holds_durations(column: pd.Series) -> bool:
    """Times that could all be read off a clock are times of day, and a few beside a word are categories."""
    if pd.api.types.is_timedelta64_dtype(column):
        return True
    if not _are_durations(column):
        return False
    cells = set(_sample(column))
    are_categories = len(cells) <= _FEW and not all(re.fullmatch(_DURATION, cell) for cell in cells)
    return not are_categories and not all(re.fullmatch(_TIME_OF_DAY, cell) for cell in cells)


def as_seconds(column: pd.Series) -> np.ndarray | None:
    """With NaN for gaps, or None if the column is not one of durations."""
    if pd.api.types.is_timedelta64_dtype(column):
        return (column / pd.Timedelta(seconds=1)).to_numpy(float, na_value=np.nan)
    if not _are_durations(column):
        return None
    codes, texts = distinct(column)
    spans = pd.to_timedelta(texts.where(texts.str.fullmatch(f"(?:{_DURATION})").to_numpy(bool)), errors="coerce")
    seconds = (spans / pd.Timedelta(seconds=1)).to_numpy(float)
    if (words := (np.isnan(seconds) & ~are_gaps(texts))[codes]).any():
        fix = f"Correct the cell, make it a gap with --missing, or fit with --type '{column.name}=text'."
        raise bad_cell(column, words, "durations", fix)
    return seconds[codes]


def _are_durations(column: pd.Series) -> bool:
    """Even if a few cells are mistyped. A glance at the first spares other columns the rest."""
    first = [str(cell).strip() for cell in column.iloc[:10].tolist()]
    if not any(re.fullmatch(_DURATION, cell) or cell.lower() in (*GAPS, "<na>") for cell in first):
        return False
    cells = _sample(column)
    return sum(re.fullmatch(_DURATION, cell) is not None for cell in cells) > 0.9 * len(cells)


def _sample(column: pd.Series) -> list[str]:
    return [str(cell).strip() for cell in some_filled(column).tolist()]
