"""From scikit-learn's arrays to rows in one form, whatever their order and whether they are repeated or weighted."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from rbf_torch import checks, memory
from rbf_torch.data import find_copies, sorted_labels
from rbf_torch.errors import InputError

_COPIES_IN_A_FIT = 6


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
    first, counts, totals = observed(x, y, weights)
    counts = np.ceil(counts * min(1, room_to_spread(len(first)) / counts.sum())).astype(np.int64)
    order = shuffled(counts)
    return x[first[order]], y[first[order]], (totals / counts)[order]


def observed(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, *, exact: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each distinct row, in sorted order: its first position, its number of observations, and its summed weight."""
    first, labels = sorted_labels(np.column_stack([x, y]))
    counts = np.bincount(labels, np.clip(weights, 1, 2**40)).astype(np.int64)
    if counts.max() > 1:
        rows = torch.tensor(x[first]), torch.tensor(y[first]).reshape(len(first), -1)
        copies = find_copies(*rows, counts=torch.tensor(counts), exact=exact)
        counts = counts if copies is None else copies.observations.numpy().clip(1)
    return first, counts, np.bincount(labels, weights)


def room_to_spread(n_rows: int) -> int:
    """The most rows that the weights of so many may be spread over."""
    return 2_000 + 4 * n_rows


def shuffled(counts: np.ndarray) -> np.ndarray:
    """Each position so many times. Of equally near neighbours the earlier wins, and sorted ones have the least y."""
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))


def as_labels(y: Any, estimator: str) -> np.ndarray:
    """A classifier's y, checked, as (N,)."""
    y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
    if y.ndim == 2 and y.shape[1] > 1:
        raise InputError(
            f"y has {y.shape[1]} columns, and {estimator} takes one label for each row. "
            f"For several, use sklearn.multioutput.MultiOutputClassifier({estimator}())."
        )
    y = column_or_1d(y, warn=True)
    check_classification_targets(y)
    return y


def classes_among(y: np.ndarray) -> np.ndarray:
    """Of the rows that have any weight."""
    if len(classes := np.unique(y)) < 2:
        raise InputError(f"y has one class of any weight, {classes[0]}. Add rows of another class.")
    return classes


def by_class(class_weight: Any, classes: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weights, times those of their rows' classes."""
    if class_weight == "balanced":
        totals = np.bincount(labels, weights)
        return weights * totals.mean() / np.where(totals > 0, totals, 1.0)[labels]
    if not isinstance(class_weight, dict | None):
        raise InputError(f"class_weight must be a dict from labels to weights, or 'balanced', not {class_weight!r}.")
    given, known = class_weight or {}, classes.tolist()
    # A fold may lack a class, so a stranger is a mistake only if it may have been meant for another.
    if (strangers := [label for label in given if label not in known]) and not all(label in given for label in known):
        raise InputError(f"class_weight names {strangers[0]!r}, which is not in y. Name some of {known!r:.200}.")
    for factor in given.values():
        checks.require_below("Each class_weight", factor)
    return weights * np.array([given.get(label, 1.0) for label in known])[labels]
