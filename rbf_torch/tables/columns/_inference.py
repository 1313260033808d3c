"""What a column means to the model: numbers, dates, categories, or nothing."""

import re

import numpy as np
import pandas as pd

from rbf_torch.errors import InputError
from rbf_torch.tables.cells import (
    GAPS,
    MOST_CATEGORIES,
    as_days,
    as_numbers,
    category_key,
    counted,
    holds_compact_dates,
    holds_dates,
    holds_durations,
    holds_numbers,
    is_constant,
    mean_and_scale,
    unit_in,
    warn_of_merged,
)
from rbf_torch.tables.columns._features import (
    PERIODS,
    DateColumn,
    Feature,
    NumberColumn,
    TextColumn,
    size_quartiles,
    some_of,
)
from rbf_torch.tables.columns._outliers import NO_LIMITS, are_beyond, limits_of, warn_of_wild

UNIQUE_TEXT = "mostly unique text"
_CATEGORIES_WITH_INPUTS = 100
_FEWEST_ROWS_TO_SEE_A_COUNTER = 30
_NAME_OF_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|no|nr|key|uuid)\.?$|^id[\W_]|^(index|row|#)$)|[a-z](Id|ID)$")
_NAME_OF_TIME = re.compile(r"(?i)^[tx]\d*$|year|month|week|day|date|hour|minute|second|time|step|age|period|epoch")


def kind_of(column: pd.Series) -> str:
    if holds_numbers(column):
        return "date" if holds_compact_dates(column) else "number"
    return "number" if holds_durations(column) else "date" if holds_dates(column) else "text"


def feature_for(column: pd.Series, kind: str, *, is_given: bool, share: float, as_is: bool) -> Feature | str:
    """How to encode a converted column, or the reason to leave it out. A kind that `is_given` is no identifier."""
    name = str(column.name)
    if kind in ("text", "exact"):
        return _text_feature(column, is_given, exact=kind == "exact")
    values = as_numbers(column) if kind == "number" else as_days(column)
    gaps = np.isnan(values)
    known = values[~gaps] if gaps.any() else values
    if len(known) == 0:
        return "empty"
    low, high = known.min(), known.max()
    if low == high or (kind == "number" and not (as_is or is_given) and is_constant(low, high, known)):
        # Where a value is given or not, that is the column's news.
        is_flag = len(known) < len(values) and kind == "number"
        return _text_feature(column.where(gaps, known[0]), is_given, exact=False) if is_flag else "constant"
    if kind == "number" and not is_given and (reason := _why_identifier(name, known, share)):
        return reason
    fill = float(np.median(known if len(known) < len(values) else some_of(known)))
    # A date for "no end", such as 9999-12-31, may fill most rows.
    limits = NO_LIMITS if as_is else limits_of(known if kind == "number" else pd.unique(known))
    if limits != NO_LIMITS:
        fate = "It counts as just beyond the others, so that it does not set the column's scale"
        warn_of_wild(column, are_beyond(values, limits), fate)
        values, known = np.clip(values, *limits), known[~are_beyond(known, limits)]
    scaling = fill, *mean_and_scale(np.where(gaps, fill, values) if gaps.any() else values)
    if kind == "date":
        return DateColumn(name, *scaling, _cycles(known), *limits)
    return NumberColumn(name, *scaling, size_quartiles(known), *limits)


def _why_identifier(name: str, values: np.ndarray, share: float) -> str | None:
    """The values are that share of the column's."""
    if (values[:100] % 1).any():
        return None
    # pandas and R write their row numbers under an empty name.
    is_unnamed, is_named = re.fullmatch(r"Unnamed: 0(\.\d+)?", name), _NAME_OF_IDENTIFIER.search(name)
    is_dense = len(values) >= _FEWEST_ROWS_TO_SEE_A_COUNTER and 0.75 < np.ptp(values) * share / len(values) < 2
    if not (is_unnamed or is_named or (is_dense and not _NAME_OF_TIME.search(name))) or (values % 1).any():
        return None
    if not (is_unnamed or is_named) and share == 1 and np.diff(np.sort(values)).min() > 1:
        return None  # steps of 2 were laid out, and count nothing
    if is_unnamed and (np.diff(values) == 1).mean() > 0.5:  # they start again where tables were joined
        return "row numbers"
    if len(pd.unique(values)) < len(values) * (0.9 if is_named else 1):
        return None
    return "row numbers" if is_unnamed else "an identifier" if is_named else "a counter"


def _cycles(days: np.ndarray) -> list[str]:
    """Those that the dates go through at least twice, or that times without a date lie in."""
    is_clock = days.min() >= 0 and days.max() < 1
    places = {"year": days // 1 % PERIODS["year"] // 5, "week": days // 1 % 7, "day": (days % 1).round(4)}
    # Months' first days fall on any weekday, which then says nothing.
    is_fine = {"year": True, "week": np.diff(np.unique(days // 1)).min(initial=28) < 28, "day": True}
    return [
        cycle
        for cycle, period in PERIODS.items()
        if (np.ptp(days) >= 1.9 * period or (is_clock and cycle == "day"))
        if is_fine[cycle] and len(pd.unique(places[cycle])) > (2 if cycle == "year" else 1)
    ]


def _text_feature(column: pd.Series, is_given: bool, *, exact: bool) -> TextColumn | str:
    if column.nunique() > MOST_CATEGORIES:
        if is_given:
            raise InputError(
                f"Column {column.name!r} has over {MOST_CATEGORIES:,} categories, which is the limit. "
                "Group them, or leave it out with --drop."
            )
        return f"over {MOST_CATEGORIES:,} distinct texts"
    counts = counted(column, exact=exact)
    if len(counts) == 1:
        return "empty" if "" in counts else "constant"
    filled = [count for text, count in counts.items() if text.lower() not in GAPS]
    if not is_given and (len(counts) == len(column) or len(filled) > max(sum(filled) / 2, 10)):
        unit = unit_in(column)
        return f"numbers with the unit {unit!r}, which has to be taken out of the cells" if unit else UNIQUE_TEXT
    keys = {category_key(text): count for text, count in counts.items()}
    commonest = sorted(keys, key=lambda key: (-keys[key], key))[:_CATEGORIES_WITH_INPUTS]
    if not exact:
        warn_of_merged(column, commonest)
    return TextColumn(str(column.name), sorted(commonest), has_others=len(commonest) < len(counts))
