"""One look at a source of training batches: how long it is, and whether its rows are in some order."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from rbf_torch import checks
from rbf_torch.errors import InputError

Batch = tuple[Tensor, ...]
Layout = tuple[tuple[torch.dtype, tuple[int, ...]], ...]  # of one row, in each of a batch's tensors

_NEIGHBOURS = 32  # rows whose mean is compared with the mean of all
_MOST_COLUMNS = 64


class BadBatch(InputError):
    """A batch that is not (x, y) or (x, y, sample_weight). A subclass's own training step may still take it."""


def tensor_batches(source: Iterable[Any]) -> Iterator[Batch]:
    """The batches that have rows, as tuples of tensors."""
    for batch in source:
        if len((tensors := _as_tensors(batch))[0]):
            yield tensors


def layout_of(batch: Batch) -> Layout:
    return tuple((tensor.dtype, tuple(tensor.shape[1:])) for tensor in batch)


class Survey:
    """What has been read of a source so far.

    Attributes:
        first: A copy of some rows of the first batch, on the CPU.
        is_regular: All rows have the layout of those, so rows of different batches can be mixed.
        is_ready: All batches came as tensors, and had rows.
    """

    def __init__(self, source: Iterable[Any]) -> None:
        self._source = source
        self._batches: Iterator[Any] | None = None
        self._drifts = _Drift(), _Drift()
        self.first: Batch | None = None
        self.n_rows = self.n_batches = self.n_bytes = 0
        self.has_ended, self.is_regular, self.is_ready = False, True, True

    @property
    def is_ordered(self) -> bool:
        """Rows that are read together are more alike than chance explains, or y has not changed yet."""
        return any(drift.is_clear() for drift in self._drifts) or (self._drifts[1].is_flat() and not self.has_ended)

    def read(self, is_enough: Callable[["Survey"], bool] = lambda _: False) -> "Survey":
        """Go on to the end, or until it is enough. A loader's draws from the global generator are undone."""
        with torch.random.fork_rng(devices=[]):
            self._batches = iter(self._source) if self._batches is None else self._batches
            while not (self.has_ended or is_enough(self)):
                try:
                    batch = next(self._batches)
                except StopIteration:
                    self.has_ended = True
                else:
                    self._add(batch)
        return self

    def _add(self, given: Any) -> None:
        batch = _as_tensors(given)
        self.is_ready &= len(batch[0]) > 0 and all(isinstance(part, Tensor) for part in given)
        if len(batch[0]) == 0:
            return
        self.first = self.first or tuple(tensor[:64].detach().to("cpu", copy=True) for tensor in batch)
        self.is_regular &= layout_of(batch) == layout_of(self.first)
        self.n_rows, self.n_batches = self.n_rows + len(batch[0]), self.n_batches + 1
        self.n_bytes += sum(tensor.nbytes for tensor in batch)
        for drift, tensor in zip(self._drifts, batch, strict=False):
            drift.add(tensor)


class _Drift:
    """An analysis of variance: in random order, the mean of g neighbours has 1 / g of a column's variance."""

    def __init__(self) -> None:
        self._waiting: list[Tensor] = []
        self._origin: Any = None  # the first row, so that a constant column is exactly 0
        self._n_waiting = self._n_groups = 0
        self._sums: Any = 0  # of the values, of their squares, and of the groups' squared means

    def add(self, tensor: Tensor) -> None:
        rows = tensor.detach().reshape(len(tensor), -1)
        rows = rows[:, :: 1 + rows.shape[1] // (_MOST_COLUMNS + 1)].to("cpu", copy=True).double()
        self._origin = rows[0].clone() if self._origin is None else self._origin
        if rows.shape[1] == len(self._origin):
            self._waiting.append(rows)
            self._n_waiting += len(rows)
            if self._n_waiting >= 8192:
                self._sum_up()

    def is_clear(self) -> bool:
        if (variances := self._variances()) is None:
            return False
        of_rows, of_groups = variances
        # The ratio is 1 ± √(2 / (groups − 1)) by chance. The margin passes an order that explains under 1%.
        return bool((_NEIGHBOURS * of_groups > (1.25 + 6 * math.sqrt(2 / (self._n_groups - 1))) * of_rows).any())

    def is_flat(self) -> bool:
        return (variances := self._variances()) is not None and not variances[0].any()

    def _variances(self) -> tuple[Tensor, Tensor] | None:
        self._sum_up()
        if self._n_groups < 2:
            return None
        mean, of_rows, of_groups = self._sums / self._n_groups
        return of_rows - mean**2, (of_groups - mean**2) * self._n_groups / (self._n_groups - 1)

    def _sum_up(self) -> None:
        if n_groups := self._n_waiting // _NEIGHBOURS:
            rows, rest = torch.cat(self._waiting).tensor_split([n_groups * _NEIGHBOURS])
            groups = (rows - self._origin).unflatten(0, (n_groups, _NEIGHBOURS))
            means = groups.mean(1)
            self._sums = self._sums + torch.stack([means, groups.square().mean(1), means.square()]).sum(1)
            self._waiting, self._n_waiting, self._n_groups = [rest], len(rest), self._n_groups + n_groups


def _as_tensors(batch: Any) -> Batch:
    if isinstance(batch, list | tuple) and len(batch) == 3 and batch[2] is None:
        batch = batch[:2]
    if not (isinstance(batch, list | tuple) and len(batch) in (2, 3) and all(getattr(p, "shape", ()) for p in batch)):
        raise BadBatch("Each batch must be a tuple of tensors or arrays, (x, y) or (x, y, sample_weight).")
    tensors = tuple(
        checks.as_tensor(name, part) for name, part in zip(("x", "y", "sample_weight"), batch, strict=False)
    )
    if len({len(tensor) for tensor in tensors}) > 1:
        raise BadBatch(f"A batch's tensors have {[len(tensor) for tensor in tensors]} rows. Give each the same number.")
    return tensors
