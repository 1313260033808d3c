"""Wild cells: a few values, such as 999999, so far from the rest that they alone would set the column's scale."""

import numpy as np
import pandas as pd

from rbf_torch.errors import warn
from rbf_torch.tables import _cells
from rbf_torch.tables._numbers import is_constant

Limits = tuple[float | None, float | None]

NO_LIMITS: Limits = None, None
FAR = 20  # times as far from the median as every other value. A long tail has no such break in it
_FEW, _SMALL_SHARE, _MOST_MARKS = 10, 0.01, 2
_ROWS_TO_GLANCE_AT = 2_000


def limits_of(values: np.ndarray) -> Limits:
    """On each side that has wild values, a limit that lies half the others' range beyond the others."""
    if len(values) > 2 * _ROWS_TO_GLANCE_AT:
        # Leaving values out only widens a break, so most long columns need no sorting.
        glance = np.append(values[:: len(values) // _ROWS_TO_GLANCE_AT | 1], [values.min(), values.max()])
        if len(_breaks(distances := _distances(glance)[1])) == 0 and len(distances) > _FEW:
            return NO_LIMITS
    median, distances = _distances(values)
    for n_tame in _breaks(distances):
        wild = distances[n_tame:]
        n_distinct = 1 + np.count_nonzero(np.diff(wild))
        # Marks such as -999 may recur. Many different values that lie far off are a second group, and no mistake.
        is_few = len(wild) <= max(_FEW, _SMALL_SHARE * len(values)) or n_distinct <= _MOST_MARKS
        if not is_few or n_tame <= max(len(wild), 5 * n_distinct):
            continue
        tame = values[np.abs(values - median) < wild[0]]
        low, high = float(tame.min()), float(tame.max())
        if not is_constant(low, high, tame):
            margin = (high - low) / 2
            return low - margin if values.min() < low else None, high + margin if values.max() > high else None
    return NO_LIMITS


def are_beyond(values: np.ndarray, limits: Limits) -> np.ndarray:
    low, high = limits
    return (values < (-np.inf if low is None else low)) | (values > (np.inf if high is None else high))


def wild_cells(column: pd.Series, are_wild: np.ndarray) -> str:
    """The start of a sentence that names the first few."""
    positions = np.flatnonzero(are_wild)
    cells = dict.fromkeys(_shown(cell) for cell in column.iloc[positions[:3]])
    return f"Column {column.name!r} has {' or '.join(cells)} at {_cells.places(column, positions, 3)}"


def warn_of_wild(column: pd.Series, are_wild: np.ndarray, fate: str) -> None:
    warn(
        f"{wild_cells(column, are_wild)}, far from all its other values. {fate}. Correct the cell, make it a gap with "
        "--missing, or keep it with --as-is."
    )


def _shown(cell: float | pd.Timestamp) -> str:
    return f"{cell:%Y-%m-%d}" if isinstance(cell, pd.Timestamp) else f"{cell:.15g}"


def _distances(values: np.ndarray) -> tuple[float, np.ndarray]:
    """The median, and in ascending order how far the values that differ from it lie."""
    median = float(np.quantile(values, 0.5, method="lower"))
    return median, np.sort(np.abs(values[values != median] - median))


def _breaks(distances: np.ndarray) -> np.ndarray:
    """How many distances lie before each break, in their outer half."""
    breaks = 1 + np.flatnonzero(distances[1:] / FAR > distances[:-1])
    return breaks[2 * breaks > len(distances)]
