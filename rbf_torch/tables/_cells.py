"""What the cells of one column mean: numbers, words or gaps."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from rbf_torch.errors import InputError

GAPS = frozenset({"", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"})  # among numbers, in any case
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_WHOLE_NUMBER = re.compile(r"\+?(-?(?:0|[1-9]\d*))(?:\.0*)?")
_DECORATED_NUMBER = r"[-+−(]?[$€£¥]?\s?[-+−]?(?:\d+|\d{1,3}(?:[.,'’\s]\d{3})+)(?:[.,]\d+)?\s?[%$€£¥]?[-)]?"


def spellings(column: pd.Series) -> pd.Series:
    """The cells as text without outer spaces. A missing cell is ""."""
    return _by_distinct(column, lambda cell: str(cell).strip())


def category_keys(column: pd.Series) -> pd.Series:
    """Text in which one category has one spelling, whether it came from a file or from pandas."""
    return _by_distinct(column, category_key)


def category_key(cell: Any) -> str:
    text = " ".join(str(cell).split())
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    return text.capitalize() if text.lower() in ("true", "false") else text


def is_gap(column: pd.Series) -> pd.Series:
    return spellings(column).str.lower().isin(GAPS)


def parse_numbers(column: pd.Series) -> pd.Series:
    """The cells as float64, with NaN for any that is not a plain number."""
    if _has_number_dtype(column):
        return column.astype("float64")
    return pd.to_numeric(spellings(column), errors="coerce").astype("float64")


def holds_numbers(column: pd.Series) -> bool:
    """Whether the column is meant to be numbers, even if some cells are mistyped or decorated."""
    if _has_number_dtype(column):
        return True
    cells = spellings(column[~is_gap(column)])
    numeric = parse_numbers(cells).notna() | cells.str.fullmatch(_DECORATED_NUMBER)
    words, n_values = cells[~numeric], cells[numeric].nunique()
    if len(words) == 0:
        # A single number beside gap marks, such as 1 and "-", is two categories.
        return n_values != 1
    if len(words) >= len(cells) / 2:
        return False
    # Few values beside a word that recurs, such as 1, 2 and "3+", are categories too.
    return len(words) == 1 or (n_values > 10 and (words.nunique() <= 5 or len(words) <= len(cells) / 10))


def numbers(column: pd.Series) -> np.ndarray:
    """The cells as float64, with NaN for gaps. Any other cell is an error that names its row."""
    values = parse_numbers(column).to_numpy()
    unreadable = ~np.isfinite(values)
    unreadable[unreadable] = ~is_gap(column[unreadable]).to_numpy()
    if unreadable.any():
        row = int(unreadable.argmax())
        cell = str(column.iloc[row]).strip()
        fix = (
            "Write numbers plainly, as in 1234.5, with a decimal point and no units or thousands separators."
            if re.fullmatch(_DECORATED_NUMBER, cell)
            else "Correct the cell, or empty it to mark a gap."
        )
        raise InputError(
            f"Column {column.name!r} holds numbers, but row {column.index[row] + 1} (not counting the header) "
            f"has {cell[:40]!r}. {fix}"
        )
    return values


def mean_and_scale(values: np.ndarray) -> tuple[float, float]:
    """The mean and the standard deviation, without overflow for values near the limits of float64."""
    size = np.abs(values).max()
    return float((values / size).mean() * size), float((values / size).std() * size)


def _has_number_dtype(column: pd.Series) -> bool:
    return pd.api.types.is_any_real_numeric_dtype(column)


def _by_distinct(column: pd.Series, to_text: Callable[[Any], str]) -> pd.Series:
    codes, distinct = pd.factorize(column)  # a missing cell gets -1, which picks the last text
    texts = np.array([*map(to_text, distinct), ""], dtype=object)
    return pd.Series(texts[codes], index=column.index, name=column.name, dtype=object)
