"""Rows that differ only by rounding."""

import numpy as np
from torch import Tensor

from rbf_torch import ops
from rbf_torch.data._equal_rows import numbered

# How far rounding may have moved a number, in interquartile ranges: from the last digit of float64 to about the second.
_RADII = 2.0 ** np.arange(-50, -4)
_ROWS_FOR_SCALES = 128
_MOST_COLUMNS = 8  # more are projected, which keeps distances well enough
_FEWEST_TWINS = 10


def rounded_twins(x: Tensor, y: Tensor) -> np.ndarray | None:
    """Among distinct rows, the pairs (2, n) that differ only by rounding, in both x and y. None if there are none."""
    if len(x) < 2 * _FEWEST_TWINS:
        return None
    scaled_x = _scaled(x)
    points = np.concatenate([scaled_x, _scaled(y)])
    # Along a slanted line many twins come next to each other, so one sort clears most tables.
    gaps = abs(np.diff(points.take((np.cos(np.arange(len(points))) @ points).argsort(), 1))).max(0)
    if _rounding_radius(gaps, np.max([gaps[:-2], gaps[1:-1], gaps[2:]], 0), _FEWEST_TWINS) is None:
        return None

    from scipy.spatial import KDTree  # slow to load, and seldom needed

    distances, nearest = KDTree(points.T).query(points.T, 4, p=np.inf, distance_upper_bound=_RADII[-1])
    if (radius := _rounding_radius(distances[:, 1], distances[:, 3], 2 * _FEWEST_TWINS)) is None:
        return None
    rows, ranks = np.nonzero((distances <= radius) & (distances[:, 3:] > radius))
    twins = np.stack([rows, nearest[rows, ranks]])
    twins = twins[:, twins[0] != twins[1]]
    # Rounding moves each row by another amount. Equal steps were laid out, as for finite differences.
    steps = abs(scaled_x[:, twins[0]] - scaled_x[:, twins[1]]).max(0)
    n_of_a_size = np.unique(np.log(steps[steps > 0]).round(2), return_counts=True)[1]
    return twins if 4 * n_of_a_size.max(initial=0) < len(steps) else None


def joined(labels: np.ndarray, twins: np.ndarray) -> np.ndarray:
    """Labels (N,) under which the two rows of each pair in `twins` (2, n) are of one kind too."""
    from scipy import sparse

    # Not coo_array, whose 64-bit indices csgraph misreads in SciPy 1.11.
    links = sparse.coo_matrix((np.ones(twins.shape[1], bool), tuple(labels[twins])), shape=(len(labels),) * 2)
    return numbered(sparse.csgraph.connected_components(links, directed=False)[1][labels])[1]


def _scaled(x: Tensor) -> np.ndarray:
    """Columns (d, N) over the interquartile range of their distinct values, which no wild or common value sways."""
    values = np.sort(x[:: 1 + len(x) // _ROWS_FOR_SCALES].double().numpy().T)
    ranks = (np.diff(values, prepend=values[:, :1]) > 0).cumsum(1)
    quarter, columns = ranks[:, -1:] // 4, np.arange(len(values))
    low, high = (values[columns, (ranks < rank).sum(1)][:, None] for rank in (quarter, ranks[:, -1:] - quarter))
    factors = 1 / np.where(high > low, high - low, 1)
    if len(values) <= _MOST_COLUMNS:
        return np.multiply(x.double().numpy().T, factors, order="C")
    mixing = np.random.default_rng(0).normal(size=(_MOST_COLUMNS, len(values))) * factors.T / len(values) ** 0.5
    return np.hstack([mixing @ x[tile].double().numpy().T for tile in ops.row_tiles(len(x), len(values), x.device)])


def _rounding_radius(nearest: np.ndarray, third: np.ndarray, fewest: int) -> float | None:
    """A distance within which rows have a twin or two, but no third, and beyond which there is a gap.

    Rows that are merely close grow in number with the distance, and those of a tight cluster have a third.
    """
    n_near, n_crowded = (np.searchsorted(np.sort(d[d <= _RADII[-1]]), _RADII, "right") for d in (nearest, third))
    inner, outer = n_near[:-2], n_near[2:]  # within a radius, and within four times that
    n_twins = inner * ((inner >= fewest) & (outer <= 1.5 * inner) & (n_crowded[2:] <= 0.1 * inner))
    return float(_RADII[2:][n_twins >= 0.8 * n_twins.max()][0]) if n_twins.any() else None
