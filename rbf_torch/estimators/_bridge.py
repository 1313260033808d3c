"""What every estimator needs between scikit-learn's arrays and torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_random_state

from rbf_torch import checks, memory, ops
from rbf_torch.errors import InputError

_COPIES_IN_A_FIT = 6


class TorchEstimator(BaseEstimator):
    random_state: Any
    device: str | torch.device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))


@contextmanager
def isolated(device: str | torch.device) -> Iterator[torch.device]:
    """Work that neither depends on the caller's grad mode and autocast, nor moves torch's global random state."""
    checks.require_device(device)
    device = torch.device(device)
    # A new module draws its parameters from the global state, even where they are then overwritten.
    accelerators, kind = ([], "cuda") if device.type == "cpu" else ([device], device.type)
    with (
        torch.random.fork_rng(accelerators, device_type=kind),
        torch.inference_mode(False),
        torch.enable_grad(),
        ops.without_autocast(device),
    ):
        yield device


def dense(x: Any) -> np.ndarray:
    if not sparse.issparse(x):
        return x
    needed, free = _COPIES_IN_A_FIT * 8 * x.shape[0] * x.shape[1], memory.free_memory(torch.device("cpu"))
    if needed > free:
        raise InputError(
            f"Sparse X is made dense, which for shape {x.shape} needs {needed / 2**30:,.1f} GiB of memory, and "
            f"{free / 2**30:,.1f} GiB is free. Reduce its columns first, for instance with TruncatedSVD."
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
