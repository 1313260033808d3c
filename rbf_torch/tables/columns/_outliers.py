"""Wild cells: a few values, such as 999999, so far from the rest that they alone would set the column's scale."""

import numpy as np
import pandas as pd

from rbf_torch.errors import warn
from rbf_torch.tables.cells import is_constant, places

Limits = tuple[float | None, float | None]

NO_LIMITS: Limits = None, None
FAR = 20  # times as far from the median as every other value. A long tail has no such break in it
_NEAR, _SHORT_TAIL = 5, 6  # a smaller break does after many values that all lie within so many typical distances
OUTLANDISH = 100  # standard deviations from what a model saw
_MANY_VALUES = 20
_FEW, SMALL_SHARE, _LARGEST_SHARE = 10, 0.05, 0.25
_ROWS_TO_GLANCE_AT = 2_000


@np.errstate(over="ignore")
def limits_of(values: np.ndarray) -> Limits:
    """On each side that has wild values, a limit that lies half the others' range beyond the others."""
    if len(values) > 2 * _ROWS_TO_GLANCE_AT:
        # Leaving values out only widens a break, so most long columns need no sorting.
        glance = np.append(values[:: len(values) // _ROWS_TO_GLANCE_AT | 1], [values.min(), values.max()])
        if len(_breaks(distances := _distances(glance)[1])) == 0 and len(distances) > _FEW:
            return NO_LIMITS
    median, distances = _distances(values)
    for n_tame in _breaks(distances):
        is_tame = np.abs(values - median) < distances[n_tame]
        tame, wild = values[is_tame], values[~is_tame]
        low, high = float(tame.min()), float(tame.max())
        if _are_mistakes(wild, median, distances[:n_tame], len(values)) and not is_constant(low, high, tame):
            margin = (high - low) / 2
            return low - margin if wild.min() < low else None, high + margin if wild.max() > high else None
    return NO_LIMITS


def are_beyond(values: np.ndarray, limits: Limits) -> np.ndarray:
    low, high = limits
    return (values < (-np.inf if low is None else low)) | (values > (np.inf if high is None else high))


def wild_cells(column: pd.Series, are_wild: np.ndarray) -> str:
    """The start of a sentence that names the first few."""
    positions = np.flatnonzero(are_wild)
    cells = dict.fromkeys(_shown(cell) for cell in column.iloc[positions[:3]])
    return f"Column {column.name!r} has {' or '.join(cells)} at {places(column, positions, 3)}"


def warn_of_wild(column: pd.Series, are_wild: np.ndarray, fate: str) -> None:
    warn(
        f"{wild_cells(column, are_wild)}, far from all its other values. {fate}. Correct the cell, make it a gap with "
        "--missing, or keep it with --as-is."
    )


def _shown(cell: object) -> str:
    if isinstance(cell, pd.Timestamp):
        return str(cell.date())
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell)


def _distances(values: np.ndarray) -> tuple[float, np.ndarray]:
    """The median, and in ascending order how far the values that differ from it lie."""
    median = float(np.quantile(values, 0.5, method="lower"))
    return median, np.sort(np.abs(values[values != median] - median))


def _breaks(distances: np.ndarray) -> np.ndarray:
    """How many distances lie before each break, in their outer half."""
    breaks = 1 + np.flatnonzero(distances[1:] / _NEAR > distances[:-1])
    breaks = breaks[2 * breaks > len(distances)]
    if len(breaks) == 0:
        return breaks
    last, n_values = distances[breaks - 1], np.cumsum(np.diff(distances, prepend=0) > 0)[breaks - 1]
    has_short_tail = (last / _SHORT_TAIL <= distances[breaks // 2]) & (n_values >= _MANY_VALUES)
    return breaks[has_short_tail | (distances[breaks] / FAR > last)]


def _are_mistakes(wild: np.ndarray, median: float, tame_distances: np.ndarray, n_rows: int) -> bool:
    """A limit merges the values beyond it. Many that differ are a second group, or the large steps of a scale."""
    if len(tame_distances) <= 5 * len(np.unique(wild)):  # most rows hold one value, so these are the column's news
        return False
    sides = wild[wild < median], wild[wild > median]
    # On each side one mark, such as -999, may recur.
    n_merged = sum(len(side) - np.unique(side, return_counts=True)[1].max() for side in sides if len(side))
    share = SMALL_SHARE if len(np.unique(tame_distances)) >= _MANY_VALUES else 0
    return len(wild) <= _LARGEST_SHARE * n_rows and n_merged <= max(min(_FEW, n_rows / 40), share * n_rows)
