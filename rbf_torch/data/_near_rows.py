"""Which rows are equal, exactly or up to rounding."""

import numpy as np
import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.data._equal_rows import row_keys

_ROWS_FOR_SCALES = 1024
_MOST_COLUMNS = 16  # more are projected, which keeps distances well enough
_PATCHES, _ROWS_IN_A_PATCH = 4, 256
_FEWEST_CLUMPS, _MOST_VARIANTS = 10, 32


def equal_labels(x: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """For rows (N, d) on the CPU, the first row of each kind, and for each row the number of its kind."""
    if not x.numel():
        return _numbered(np.zeros(len(x)))
    keys = torch.empty(len(x), dtype=torch.int64)
    for tile in ops.row_tiles(len(x), 32 * x.shape[1], x.device):  # small enough for a core's cache
        keys[tile] = row_keys(x[tile] + 0, x[tile, :0], x.device)  # adding 0 turns -0 into +0
    if np.diff(np.sort(keys.numpy())).all():
        return np.arange(len(x)), np.arange(len(x))
    return _numbered(keys.numpy())


def near_labels(x: Tensor, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """`equal_labels`, where rows that differ only by rounding are of one kind.

    Rounding moves a row by at most `reach`, in units of the columns' interquartile ranges. 0 allows none.
    """
    first, labels = equal_labels(x)
    if not reach or len(first) < 2 * _FEWEST_CLUMPS:
        return first, labels
    points = _scaled(x if len(first) == len(x) else x[first])
    if (radius := _rounding_radius(points, reach)) is None:
        return first, labels

    from scipy import sparse, spatial  # slow to load, and seldom needed

    # A few neighbours for each row are enough to connect a clump, and bound the memory.
    nearest = spatial.KDTree(points.numpy()).query(points.numpy(), 8, distance_upper_bound=radius)[1]
    rows, places = np.nonzero(nearest < len(points))
    links = sparse.coo_array((np.ones(len(rows), bool), (rows, nearest[rows, places])), shape=(len(points),) * 2)
    return _numbered(sparse.csgraph.connected_components(links, directed=False)[1][labels])


def _numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, first, labels = np.unique(keys, return_index=True, return_inverse=True)
    return np.sort(first), first.argsort().argsort()[labels]


def _scaled(x: Tensor) -> Tensor:
    """Each column over the interquartile range of its distinct values, which no wild cell or common value sways."""
    values = x[:: 1 + len(x) // _ROWS_FOR_SCALES].double().sort(0).values
    ranks = (values.diff(dim=0, prepend=values[:1]) > 0).cumsum(0)
    low, high = (
        values.gather(0, (ranks < rank).sum(0, keepdim=True)) for rank in (ranks[-1] // 4, ranks[-1] - ranks[-1] // 4)
    )
    factors = torch.where(high > low, high - low, 1.0).reciprocal()
    if x.shape[1] <= _MOST_COLUMNS:
        return (x - low).mul_(factors)
    mixing = torch.randn(x.shape[1], _MOST_COLUMNS, generator=ops.seeded(0), dtype=torch.float64)
    mixing *= factors.mT / _MOST_COLUMNS**0.5
    return torch.cat([(x[tile] - low) @ mixing for tile in ops.row_tiles(len(x), x.shape[1], x.device)])


def _rounding_radius(points: Tensor, reach: float) -> float | None:
    """A distance that many pairs of rows are within, and hardly more pairs are within four times of.

    Pairs that are near by chance grow in number at least as fast as the distance, even along a line.
    """
    if len(points) > _PATCHES * _ROWS_IN_A_PATCH:  # unlike a random sample, a patch holds both rows of a pair
        anchors = points[torch.arange(_PATCHES) * len(points) // _PATCHES]
        nearness = 2 * anchors @ points.mT - torch.linalg.vector_norm(points, dim=1).square()
        points = points[nearness.topk(_ROWS_IN_A_PATCH, sorted=False).indices.unique()]
    rows, distances = _near_pairs(points, 4 * reach)
    pairs_within: dict[float, int] = {}
    for radius in (reach / 2**halvings for halvings in range(24)):
        outer, inner = (np.bincount(rows[distances <= r], minlength=len(points)) for r in (4 * radius, radius))
        rows, distances = rows[distances <= 2 * radius], distances[distances <= 2 * radius]
        in_clumps = inner[(inner > 0) & (inner == outer) & (inner <= _MOST_VARIANTS)]
        if (1 / (1 + in_clumps)).sum() >= _FEWEST_CLUMPS and outer.sum() <= 1.5 * inner.sum():
            pairs_within[radius] = inner.sum()
    most = max(pairs_within.values(), default=0)
    return min((4 * radius for radius, count in pairs_within.items() if count >= 0.8 * most), default=None)


def _near_pairs(points: Tensor, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """For each ordered pair of rows within reach, its first row and its distance."""
    rows, distances = [], []
    for start in range(0, len(points), _ROWS_IN_A_PATCH):
        tile = torch.cdist(
            points[start : start + _ROWS_IN_A_PATCH], points, compute_mode="donot_use_mm_for_euclid_dist"
        )
        tile.diagonal(start).fill_(torch.inf)
        rows.append(start + np.nonzero(is_near := tile.numpy() <= reach)[0])
        distances.append(tile.numpy()[is_near])
    return np.concatenate(rows), np.concatenate(distances)
