"""The one reading of what a caller hands over as a batch: x, (x,), (x, y) or (x, y, sample_weight)."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

from torch import Tensor

from rbf_torch import checks
from rbf_torch.errors import InputError


class Batch(NamedTuple):
    """A batch's parts as they came, with None for what it lacks."""

    x: Any
    y: Any = None
    weights: Any = None


class BadBatch(InputError):
    """A batch of another form than ours, which a caller's own code may still understand."""


def parse_batch(batch: Any, *, needs_y: bool = False) -> Batch:
    """The parts of a batch. Their values are not looked at.

    >>> parse_batch(("inputs", "targets"))
    Batch(x='inputs', y='targets', weights=None)
    """
    parts = batch if isinstance(batch, list | tuple) else [batch]
    if needs_y and len(parts) not in (2, 3):
        raise BadBatch("Each batch must be a tuple (x, y) or (x, y, sample_weight).")
    if not 1 <= len(parts) <= 3:
        raise BadBatch(
            f"Each batch must be an array x, or a tuple (x,), (x, y) or (x, y, sample_weight), not {len(parts)} items."
        )
    return Batch(*parts)


def tensor_batch(batch: Any) -> tuple[Tensor, ...]:
    """(x, y) or (x, y, sample_weight) as tensors with the same number of rows, of any shapes and dtypes."""
    x, y, weights = parse_batch(batch, needs_y=True)
    parts = {"x": x, "y": y} if weights is None else {"x": x, "y": y, "sample_weight": weights}
    if not all(getattr(part, "shape", ()) for part in parts.values()):
        raise BadBatch("Each batch must be a tuple of tensors or arrays, (x, y) or (x, y, sample_weight).")
    tensors = tuple(checks.as_tensor(name, part) for name, part in parts.items())
    if len({len(tensor) for tensor in tensors}) > 1:
        raise BadBatch(f"A batch's tensors have {[len(tensor) for tensor in tensors]} rows. Give each the same number.")
    return tensors


def is_batches(x: Any) -> bool:
    """Whether x is an iterable of batches. Arrays, nested lists of numbers and lists of vectors are rows."""
    is_array = hasattr(x, "__array__") or (hasattr(x, "shape") and hasattr(x, "ndim"))
    if is_array or not isinstance(x, Iterable) or isinstance(x, str | Mapping | Set):
        return False
    return not isinstance(x, Sequence) or len(x) == 0 or is_batch(x[0])


def is_batch(item: Any) -> bool:
    """Whether it is an array of several rows, or a tuple that starts with one."""
    first = item[0] if isinstance(item, list | tuple) and item else item
    return len(getattr(first, "shape", ())) >= 2


def require_rereadable(batches: Any, reason: str) -> None:
    if isinstance(batches, Iterator):
        raise InputError(
            f"{reason}, and an iterator can be read once. "
            "Pass a list, a DataLoader, or any object whose __iter__ starts from the beginning."
        )


def require_same_pass(n_first: int, n_later: int) -> None:
    """`n_later` is the rows of a whole later pass, or those so far if they are already too many."""
    if n_later != n_first:
        raise InputError(
            f"The batches had {n_first:,} rows in the first pass, and {'more' if n_later > n_first else f'{n_later:,}'}"
            " in a later one. They are read several times, so __iter__ must start anew and bring the same rows."
        )
