"""Dates and times of day in their usual spellings, as days since 1970."""

import numbers
import re

import numpy as np
import pandas as pd

from rbf_torch.tables.cells._text import are_gaps, distinct, some_filled

_EPOCH = np.datetime64("1970-01-01", "us")
_DAY = np.timedelta64(86_400, "s")
_CLOCK = r"\d\d?(?::\d\d(?::\d\d(?:\.\d+)?)?|\.\d\d\.\d\d)(?: ?[AaPp][Mm])?"
_ZONE = r"(?: ?(?:Z|UTC|GMT|[-+]\d\d:?\d\d))?"
_WEEKDAY = r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_MONTH = r"(?i)(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|ust|t?ember|ober|[eyt])?"
# A year of two digits needs slashes or full places beside it, or a version such as 1.2.10 would be a date.
_NUMERIC = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}[-/]\d\d|(?:\d\d?(?:[-/]|\. ?))?\d\d?(?:[-/]|\. ?)\d{4}|\d\d?/\d\d?/\d\d"
_DATE = rf"{_NUMERIC}|\d\d[-.]\d\d[-.]\d\d|[12]\d{{7}}|.*[A-Za-z]{{3}}.*"
_RESPELLED = [
    (r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日号일] ?(?:\(.{1,3}\))? ?", r"\1/\2/\3 "),
    (r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월]$", r"\1/\2/1"),
    (r"(\d\d?)[時时시] ?(\d\d)[分분]$", r"\1:\2"),
    (r"^([12]\d{7})T?(\d\d)(\d\d)(\d\d)$", r"\1 \2:\3:\4"),
    (r"(^[12]\d{7})\.0$| $", r"\1"),  # beside a gap, whole numbers have become floats
]
_SERIAL_1970 = 25_569  # spreadsheets count days from 30 December 1899
_CLEAR_FORMATS = ["%Y %m %d", "%Y %m", "%m %Y"]
_CLEAR_FORMATS += ["%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%b %Y"]
_ORDERED_FORMATS = {"dmy": ["%d %m %Y", "%d %m %y"], "mdy": ["%m %d %Y", "%m %d %y"], "ymd": ["%y %m %d"]}
_CLOCK_FORMATS = [f"%Y-%m-%d {clock}" for clock in ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p")]
_HINT = re.compile(rf"{_MONTH}\W*\d|\d[-/.:年년] ?\d|\d{{8}}")
_FEW = 10
_YEAR_2050, _CENTURY = 29_220, 36_525  # days. A year of two digits is from 1950 to 2049


class Dates:
    """The distinct cells of a column, read in each order of day, month and year. A time alone is on day 0.

    Only a column that `is_known` to hold dates may have a spreadsheet's serial numbers, as any number could be one.
    """

    def __init__(self, column: pd.Series, *, is_clock: bool = False, is_known: bool = False) -> None:
        if is_clock and pd.api.types.is_timedelta64_dtype(column):
            column = column + pd.Timestamp(0)
        if pd.api.types.is_datetime64_any_dtype(column):
            self._codes, self._gaps = np.arange(len(column)), column.isna().to_numpy()
            self._days = dict.fromkeys(_ORDERED_FORMATS, _as_days(column, None))
            return
        self._codes, texts = distinct(column)
        self._gaps = are_gaps(texts)
        iso = _as_days(texts.where(texts.str.match(r"\d{4}-\d\d-\d\d").to_numpy(bool)), "ISO8601")
        if is_known and np.isnan(iso[~self._gaps]).any():
            iso = np.where(np.isnan(iso), _serial_days(texts, is_clock), iso)
        self._days = {order: iso.copy() for order in _ORDERED_FORMATS}
        if (others := np.isnan(iso) & ~self._gaps).any():
            for order, days in _spelled(texts[others], is_clock).items():
                self._days[order][others] = days

    @property
    def orders(self) -> list[str]:
        """Those that read most cells, or none if the order changes nothing."""
        read = {order: np.isfinite(days).sum() for order, days in self._days.items()}
        best = [order for order, count in read.items() if count == max(read.values())]
        if not any(self.are_ambiguous([best[0], other]).any() for other in self._days):
            return [] if len(best) == len(read) else best[:1]
        # 31/01/24 could be in 2031 too, but then the days would be years, and spread the dates wider.
        spans = {order: np.nanmax(self._days[order]) - np.nanmin(self._days[order]) for order in best}
        best = [order for order in best if order != "ymd" or len(best) == 1 or spans[order] < spans[best[0]]]
        return best if self.are_ambiguous(best).any() else best[:1]

    def are_ambiguous(self, orders: list[str]) -> np.ndarray:
        return (np.ptp([self._days[order] for order in orders], axis=0) > 0)[self._codes]

    def are_words(self, order: str | None) -> np.ndarray:
        return np.isnan(self.days(order)) & ~self._gaps[self._codes]

    def days(self, order: str | None) -> np.ndarray:
        """With NaN for gaps and for words."""
        return self._days[order or "dmy"][self._codes]


def holds_dates(column: pd.Series) -> bool:
    """Whether the column is meant to be dates or times, even if some cells are mistyped."""
    if pd.api.types.is_datetime64_any_dtype(column):
        return True
    sample = some_filled(column)
    if sum(_HINT.search(str(cell)[:40]) is not None for cell in sample.tolist()) <= len(sample) / 2:
        return False
    dates = Dates(sample)
    # Cells that only the other order reads are dates too, and are reported as that.
    words = np.all([dates.are_words(order) for order in _ORDERED_FORMATS], axis=0)
    if words.any() and sample.nunique() <= min(_FEW, len(sample) / 3):  # categories, such as 08:00, 16:00 and night
        return False
    return sample[words].nunique() <= max(1, sample.nunique() / 10) and words.mean() < 0.5


def holds_compact_dates(column: pd.Series) -> bool:
    """Whether a column of numbers is dates such as 20240131. Of other numbers in that range, one in 27 is one."""
    if len(column) == 0 or (isinstance(first := column.iloc[0], numbers.Real) and abs(float(first) - 2e7) > 1e6):
        return False  # as nearly all columns show at a glance
    cells = some_filled(column).tolist()
    if len(set(cells)) < 2 or not all(re.fullmatch(r"(19|20)\d{6}(\.0)?", str(cell).strip()) for cell in cells):
        return False
    return bool(Dates(pd.Series(cells, dtype=object)).are_words(None).mean() <= 0.02)  # which are then reported


def as_moments(days: np.ndarray) -> np.ndarray:
    return _EPOCH + np.round(days * 86_400e6).astype("timedelta64[us]")


def days_of(moments: np.ndarray) -> np.ndarray:
    return (moments.astype("datetime64[us]", copy=False) - _EPOCH) / _DAY


def _serial_days(texts: pd.Series, is_clock: bool) -> np.ndarray:
    """Smaller numbers are more likely years, and larger ones digits of a date. The last is 31 December 9999."""
    are_serial = texts.str.fullmatch(r"(0|[3-9]\d{3}|[1-9]\d{4}|2958465)([.,]\d+)?").to_numpy(bool)
    serials = np.full(len(texts), np.nan)
    serials[are_serial] = texts[are_serial].str.replace(",", ".").astype(float)
    if is_clock or (serials % 1 > 0)[serials < 1].any():
        return np.where(serials < 1, serials, np.nan)
    return np.where(serials < 1, np.nan, serials - _SERIAL_1970)


def _spelled(texts: pd.Series, is_clock: bool) -> dict[str, np.ndarray]:
    texts = texts.str.normalize("NFKC").str.replace(_WEEKDAY, "", regex=True)
    for pattern, plain in _RESPELLED:
        texts = texts.str.replace(pattern, plain, regex=True)
    dates = texts.str.replace(rf"(?:,? +|T){_CLOCK}{_ZONE}$", "", regex=True)
    clocks = texts.str.replace(rf"^.*?(?:,? +|T)({_CLOCK}{_ZONE})$", r"\1", regex=True).where(dates != texts, "0:00")
    times = _times(clocks)

    # Days recur, so each is parsed once.
    codes, dates = distinct(dates)
    dates = dates.where(dates.str.fullmatch(f"(?:{_DATE})").to_numpy(bool), "")
    for pattern, plain in [
        (r"(\d)(?:st|nd|rd|th)\b", r"\1"),
        (r"^([A-Za-z]{3})-(\d\d)$", r"1 \1 \2"),  # as Excel shows a month
        (_MONTH, r" \1 "),
        (r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3"),
        (r"[-/., ]+", " "),
        ("^ ", ""),
    ]:
        dates = dates.str.replace(pattern, plain, regex=True)
    clear = _by_first_format(dates, _CLEAR_FORMATS)
    days = {
        order: np.where(np.isnan(clear), _by_first_format(dates, formats), clear)[codes] + times
        for order, formats in _ORDERED_FORMATS.items()
    }
    alone = _times(texts)
    # 10.11.12 is a date or a time, so the rest of the column decides.
    are_times = np.isfinite(alone).sum() > max(np.isfinite(days[order]).sum() for order in ("dmy", "mdy"))
    return dict.fromkeys(days, alone) if are_times or is_clock else days


def _times(clocks: pd.Series) -> np.ndarray:
    codes, clocks = distinct(clocks.where(clocks.str.fullmatch(_CLOCK + _ZONE).to_numpy(bool)))
    clocks = ("1970-01-01 " + clocks.str.replace(r"^(\d+)\.(\d+)\.", r"\1:\2:", regex=True)).where(clocks != "", "")
    return _by_first_format(clocks, [*_CLOCK_FORMATS, "mixed"])[codes]  # the last takes the rest, and is slow


def _by_first_format(texts: pd.Series, formats: list[str]) -> np.ndarray:
    days = np.full(len(texts), np.nan)
    for spelling in formats:
        left = np.isnan(days) & (texts != "").to_numpy(bool)
        if not left.any():
            break
        found = _as_days(texts[left], spelling)
        days[left] = found - _CENTURY * (found >= _YEAR_2050) * ("%y" in spelling)
    return days


def _as_days(cells: pd.Series, spelling: str | None) -> np.ndarray:
    moments = pd.to_datetime(cells, format=spelling, errors="coerce", utc=True, cache=False)
    return days_of(moments.dt.tz_localize(None).to_numpy("datetime64[us]"))
