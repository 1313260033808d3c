"""One pass over a source of training batches: how long it is, and whether its rows are in some order."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import torch
from torch import Tensor

from rbf_torch.data import parse_batch, tensor_batch

Tensors = tuple[Tensor, ...]  # x, y and perhaps weights
Layout = tuple[tuple[torch.dtype, tuple[int, ...]], ...]  # of one row, in each of a batch's tensors

_MOST_COLUMNS = 64


def tensor_batches(source: Iterable[Any]) -> Iterator[Tensors]:
    """The batches that have rows."""
    return (batch for batch in map(tensor_batch, source) if len(batch[0]))


def layout_of(batch: Tensors) -> Layout:
    return tuple((tensor.dtype, tuple(tensor.shape[1:])) for tensor in batch)


class Survey:
    """What has been read of a source so far.

    Attributes:
        n_batches: Those that had rows.
        first: A copy of some rows of the first batch, on the CPU.
        is_regular: All rows have the layout of those, so rows of different batches can be mixed.
        is_ready: All batches came as tensors, and had rows.
        has_dicts: Some batch was a dict.
    """

    def __init__(self, source: Iterable[Any]) -> None:
        self._source = source
        self._batches: Iterator[Any] | None = None
        self._x, self._y = _SerialCorrelation(), _SerialCorrelation()
        self.first: Tensors | None = None
        self.n_rows = self.n_batches = self.n_bytes = 0
        self.has_ended, self.is_regular, self.is_ready, self.has_dicts = False, True, True, False

    @property
    def is_sorted(self) -> bool:
        """Each row resembles the one before it, or y has not changed yet."""
        return self._x.is_clear() or self._y.is_clear() or (self._y.is_constant() and not self.has_ended)

    def read(self, is_enough: Callable[["Survey"], bool] = lambda _: False) -> Self:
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
        batch = tensor_batch(given)
        parts = parse_batch(given)[: len(batch)] if isinstance(given, Mapping) else given
        self.is_ready &= len(batch[0]) > 0 and all(isinstance(part, Tensor) for part in parts)
        self.has_dicts |= isinstance(given, Mapping)
        if len(batch[0]) == 0:
            return
        self.first = self.first or tuple(tensor[:64].detach().to("cpu", copy=True) for tensor in batch)
        self.is_regular &= layout_of(batch) == layout_of(self.first)
        self.n_rows, self.n_batches = self.n_rows + len(batch[0]), self.n_batches + 1
        self.n_bytes += sum(tensor.nbytes for tensor in batch)
        self._x.add(batch[0])
        self._y.add(batch[1])


class _SerialCorrelation:
    """Of each column with its value in the row before. In random order it is 0 ± 1/√N."""

    def __init__(self) -> None:
        self._origin: Any = None  # the first row, so that a constant column is exactly 0
        self._last: Any = None
        self._sums: Any = torch.zeros(3, 1)  # of the values, of their squares, and of the squared differences
        self._n_rows = 0

    def add(self, tensor: Tensor) -> None:
        rows = tensor.detach().reshape(len(tensor), -1)
        rows = rows[:, :: 1 + rows.shape[1] // (_MOST_COLUMNS + 1)].cpu().double()
        if self._origin is None:
            self._origin, self._last = rows[:1].clone(), torch.zeros_like(rows[:1])
        if rows.shape[1] == self._origin.shape[1]:
            rows = rows - self._origin
            self._sums = self._sums + torch.stack([rows, rows**2, rows.diff(dim=0, prepend=self._last) ** 2]).sum(1)
            self._last, self._n_rows = rows[-1:], self._n_rows + len(rows)

    def is_clear(self) -> bool:
        (total, squares, differences), n_rows = self._sums, max(self._n_rows, 1)
        correlation = 1 - differences / (2 * (squares - total**2 / n_rows))
        return bool((correlation > 0.01 + 4 / math.sqrt(n_rows)).any())

    def is_constant(self) -> bool:
        return not self._sums.any()
