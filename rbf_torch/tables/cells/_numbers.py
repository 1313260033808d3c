"""Numbers as people type them. Only one such as 1,234 or 1.234 needs to be told its decimal mark."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rbf_torch.tables.cells._text import are_gaps, as_arrow, distinct, has_number_dtype, some_filled, spellings

NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_SIGN = r"(?:%|[A-Z]{0,2}\$|[€£¥₹₩₽₺₪¢]|EUR|USD|GBP|CHF|kr\.?|zł)"
_CURRENCIES = {"EUR": "€", "USD": "$", "US$": "$", "GBP": "£", "kr.": "kr"}
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_WITH_POINT = rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:[, '’]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})(?:\.\d*)?|\.\d+){_EXPONENT}"
_WITH_COMMA = rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:[. '’]\d{{3}})+)(?:,\d+)?|,\d+){_EXPONENT}"
_DIGITS = f"(?:{_WITH_POINT}|{_WITH_COMMA})"
_AMOUNT = rf"(?:{_SIGN} ?)?(?:{_DIGITS}|\({_DIGITS}\))(?: ?{_SIGN})?"
_TYPED = rf"[-+−–]? ?{_AMOUNT}|{_SIGN} ?[-+−–]{_DIGITS}|\({_AMOUNT}\)|{_AMOUNT}[-−]"
_MOST_ROUNDINGS = 8
_THOUSANDS = {".": ", '’", ",": ". '’"}
# Most cells need only these, which are quick to compile. They hold every cell that can be read in two ways.
_PLAIN = {
    ".": rf"{NUMBER}|[-+]?[1-9]\d{{0,2}},\d{{3}}",
    ",": rf"[-+]?(?:(?:\d+(?:,\d+)?|,\d+){_EXPONENT}|[1-9]\d{{0,2}}\.\d{{3}})",
}


def is_number(cell: str) -> bool:
    return re.fullmatch(_TYPED, unicodedata.normalize("NFKC", cell).strip()) is not None


class Numbers:
    """The distinct cells of a column, each read with a decimal point and with a decimal comma."""

    def __init__(self, column: pd.Series) -> None:
        self._codes, cells = distinct(column)
        self._gaps, texts = are_gaps(cells), as_arrow(cells)
        self._signs = np.full(len(texts), "", object)
        self._with_point, self._with_comma = (_read(texts, decimal, _PLAIN[decimal]) for decimal in ".,")
        others = np.isnan(self._with_point) & np.isnan(self._with_comma) & ~self._gaps
        if not others.any():
            return
        typed = texts.filter(others)
        if not pc.all(pc.string_is_ascii(typed)).as_py():
            typed = pc.utf8_normalize(typed, "NFKC")
        digits = pc.utf8_trim(pc.replace_substring_regex(typed, rf"{_SIGN}|[()]|[-−]$", ""), "-+−– ")
        signs = np.where(_matches(typed, _TYPED), np.where(_matches(typed, r"[^\d]*[-−–(].*|.*[-−]"), -1, 1), np.nan)
        found = pc.struct_field(pc.extract_regex(typed, f"(?P<sign>{_SIGN})"), 0)
        self._signs[others] = found.fill_null("").to_numpy(False)
        self._with_point[others] = signs * _read(digits, ".", _WITH_POINT)
        self._with_comma[others] = signs * _read(digits, ",", _WITH_COMMA)

    @property
    def decimal(self) -> str | None:
        """The mark that most cells prove, of those that can be read in one way only."""
        return None if self.lead == 0 else "." if self.lead > 0 else ","

    @property
    def lead(self) -> int:
        """How many more distinct cells prove a point than prove a comma."""
        return int(np.isnan(self._with_comma).sum() - np.isnan(self._with_point).sum())

    def are_ambiguous(self) -> np.ndarray:
        return ((self._with_point < self._with_comma) | (self._with_point > self._with_comma))[self._codes]

    def are_words(self) -> np.ndarray:
        return (np.isnan(self._with_point) & np.isnan(self._with_comma) & ~self._gaps)[self._codes]

    @property
    def signs(self) -> list[str]:
        """The percent and currency signs, with one spelling for each currency."""
        return sorted({_CURRENCIES.get(sign, sign) for sign in set(self._signs)} - {""})

    def are_percent(self) -> np.ndarray:
        return (self._signs == "%")[self._codes]

    def values(self, decimal: str | None) -> np.ndarray:
        """With NaN for gaps and for words."""
        first, second = (self._with_point, self._with_comma)[:: -1 if decimal == "," else 1]
        return np.where(np.isnan(first), second, first)[self._codes]


def holds_numbers(column: pd.Series) -> bool:
    """Whether the column is meant to be numbers, even if some cells are mistyped."""
    if has_number_dtype(column):
        return True
    sample = some_filled(column).tolist()
    if sum(is_number(str(cell)) for cell in sample[:: 1 + len(sample) // 100]) < min(len(sample), 50) / 10:
        return False
    cells = Numbers(column)
    values, words = cells.values(None), column[cells.are_words()]
    values = values[~np.isnan(values)]
    n_values = len(pd.unique(values))
    if len(words) == 0:
        # A single number beside gap marks, such as 1 and "-", is two categories.
        return n_values != 1
    if len(words) >= len(values):
        return n_values > 10 and words.nunique() == 1
    # Few values beside a word that recurs, such as 1, 2 and "3+", are categories too.
    return len(words) == 1 or (n_values > 10 and (words.nunique() <= 5 or len(words) <= len(values) / 9))


def unit_in(column: pd.Series) -> str | None:
    """The unit, if nearly every cell is a number with the same one behind it."""
    units = spellings(some_filled(column)).str.extract(r"^[-+]?\d[\d.,]*\s?([^\d\s.,]\D{0,9})$")[0]
    counts = units.value_counts()
    return counts.index[0] if len(counts) and counts.iloc[0] > 0.9 * len(units) else None


def mean_and_scale(values: np.ndarray) -> tuple[float, float]:
    """The mean and the standard deviation, without overflow for values near the limits of float64."""

    def moments(values: np.ndarray) -> tuple[float, float]:
        mean, blocks = values.mean(), np.array_split(values, 1 + len(values) // 2**15)
        return float(mean), float(np.sqrt(sum(np.square(block - mean).sum() for block in blocks) / len(values)))

    with np.errstate(all="ignore"):
        mean, scale = moments(values)
    if 1e-100 < scale < 1e100:
        return mean, scale
    size = float(np.abs(values).max())
    mean, scale = moments(values / size)
    return mean * size, scale * size


def is_constant(low: float, high: float, values: np.ndarray) -> bool:
    """Whether the values, which lie from low to high, differ by no more than rounding."""
    size, span = max(abs(low), abs(high)), float(high) - float(low)
    if span <= 1e-13 * size and (size < 1e13 or low == high):
        return True
    if span <= min(2e-6 * size, 1e-3):  # as through float32. A slow clock has many readings
        return len(pd.unique(values)) <= _MOST_ROUNDINGS
    # What is left where numbers cancel has only a few bits, unlike a measure in small units.
    return size < 1e-8 and np.allclose(bits := np.frexp(values)[0] * 2**16, bits.round(), rtol=0, atol=1e-7)


def _matches(texts: Any, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$").to_numpy(False)


def _read(texts: Any, decimal: str, pattern: str) -> np.ndarray:
    """With NaN for the texts that do not match."""
    values, are_numbers = np.full(len(texts), np.nan), _matches(texts, pattern)
    digits = texts.filter(are_numbers)
    for mark in _THOUSANDS[decimal]:
        digits = pc.replace_substring(digits, mark, "")
    values[are_numbers] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    return values
