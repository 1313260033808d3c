"""One form for a table, whatever the order of its rows, and whether they are repeated or weighted."""

import numpy as np

_MOST_LEVELS = 10  # of a column that counts as categories
_FEW_COMBINATIONS = 64
_DISPUTED_SHARE = 0.25  # of the rows, above which the table's other repeats count as observations too
_SPARE_ROWS, _MOST_GROWTH = 2_000, 4  # bound the rows that large weights are spread over


def merged(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of x (N, d) in sorted order, and their summed weights."""
    first, labels = _groups(x)
    return x[first], np.bincount(labels, weights)


def observations(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """x, y and weights with a row for each thing that validation may leave out by itself. Weights must be positive.

    Copies of a row become one, or each would vouch for the others and validation would reward learning the noise.
    Rows that are equal by chance stay apart, or leaving one out would take all the evidence for its target along.
    """
    first, labels = _groups(np.column_stack([x, y]))
    x, y, totals = x[first], y[first], np.bincount(labels, weights)
    counts = np.bincount(labels, np.clip(weights, 1, 2**40)).astype(np.int64)
    if counts.max() > 1:
        counts = _independent_counts(x, y.reshape(len(y), -1), counts)
    # Shuffled, since of equally near neighbours the earlier wins, and sorted ones would have the least y.
    order = np.random.default_rng(0).permutation(np.repeat(np.arange(len(x)), counts))
    return x[order], y[order], (totals / counts)[order]


def _independent_counts(x: np.ndarray, y: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """How many observations each distinct pair of x and y stands for, given how often it occurs."""
    first, labels = _groups(x)
    is_disputed = np.bincount(labels)[labels] > 1  # the same x comes with another y, so it was observed anew
    if not is_disputed.any():
        by_chance = np.full(len(x), _is_crowded(x))
    else:
        counts = counts // np.gcd.reduce(counts)  # a whole table may have been copied
        is_widespread = counts[is_disputed].sum() > _DISPUTED_SHARE * counts.sum() or _is_crowded(x[first])
        # Only classes and other coarse targets can agree by chance.
        by_chance = (is_disputed | is_widespread) & (len(_groups(y)[0]) <= max(len(y) / 2, 2))
    counts = np.where(by_chance, counts, 1)
    return np.ceil(counts * min(1, (_SPARE_ROWS + _MOST_GROWTH * len(x)) / counts.sum())).astype(np.int64)


def _is_crowded(x: np.ndarray) -> bool:
    """Whether distinct rows are categories in so few combinations that new rows will repeat them."""
    combinations = 1
    for column in x.T:
        levels = len(np.unique(column))
        combinations *= levels
        if levels > _MOST_LEVELS or (len(x) > _FEW_COMBINATIONS and combinations > 2 * len(x)):
            return False
    return True


def _groups(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of each distinct row in sorted order, and for each row the number of its group."""
    # These bytes sort as the numbers do, and far faster than np.unique(axis=0). Adding 0 turns -0 into +0.
    bits = np.add(rows, 0.0, dtype=np.float64, order="C").view(np.int64)
    bits ^= (bits >> 63) | np.iinfo(np.int64).min
    keys = bits.astype(">i8").view(f"V{8 * bits.shape[1]}")[:, 0]
    _, first, labels = np.unique(keys, return_index=True, return_inverse=True)
    return first, labels
