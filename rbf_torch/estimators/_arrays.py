"""From scikit-learn's arrays to rows in one form, whatever their order and whether they are repeated or weighted."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import check_array

from rbf_torch import checks, memory
from rbf_torch.data import find_copies, sorted_labels

_COPIES_IN_A_FIT = 6
_SPARE_ROWS, _MOST_GROWTH = 2_000, 4  # bound the rows that large weights are spread over


def dense(x: Any) -> np.ndarray:
    if not sparse.issparse(x):
        return x
    memory.require_room(
        f"Sparse X is made dense, which for shape {x.shape}",
        _COPIES_IN_A_FIT * 8 * x.shape[0] * x.shape[1],
        torch.device("cpu"),
        "Reduce its columns first, for instance with TruncatedSVD.",
    )
    return x.toarray()


def as_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Checked float64 weights (n_rows,), from None, a number or anything like an array."""
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, 1 if sample_weight is None else sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    checks.require_some_weight(checks.as_weights(weights, (n_rows,)).sum())
    return weights


def weighted_rows(sample_weight: Any, *arrays: np.ndarray) -> list[np.ndarray]:
    """The arrays and then the weights, at the rows whose weight is positive."""
    weights = as_weights(sample_weight, len(arrays[0]))
    return [array if weights.all() else array[weights > 0] for array in (*arrays, weights)]


def as_tensor_or_none(weights: np.ndarray) -> torch.Tensor | None:
    """None for weights that are all 1, which takes the faster paths."""
    return None if (weights == 1).all() else checks.as_tensor("sample_weight", weights)


def merged_rows(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of x (N, d) in sorted order, and their summed weights."""
    first, labels = sorted_labels(x)
    return x[first], np.bincount(labels, weights)


def observations(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """x, y and weights with a row for each thing that validation may leave out by itself. Weights must be positive.

    A weight counts as so many rows. Copies become one row with their summed weight, and rows that are equal by
    chance stay apart.
    """
    first, labels = sorted_labels(np.column_stack([x, y]))
    x, y, totals = x[first], y[first], np.bincount(labels, weights)
    counts = np.bincount(labels, np.clip(weights, 1, 2**40)).astype(np.int64)
    if counts.max() > 1:
        copies = find_copies(torch.tensor(x), torch.tensor(y).reshape(len(y), -1), counts=torch.tensor(counts))
        counts = counts if copies is None else copies.observations.numpy().clip(1)
        counts = np.ceil(counts * min(1, (_SPARE_ROWS + _MOST_GROWTH * len(x)) / counts.sum())).astype(np.int64)
    # Shuffled, since of equally near neighbours the earlier wins, and sorted ones would have the least y.
    order = np.random.default_rng(0).permutation(np.repeat(np.arange(len(x)), counts))
    return x[order], y[order], (totals / counts)[order]
