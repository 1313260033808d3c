"""Rows that memory need not hold. Each `iter` of anything here is one pass over them, from the beginning."""

from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rbf_torch import checks, ops
from rbf_torch.data._batches import Batch, is_batches, parse_batch, require_same_pass
from rbf_torch.data._equal_rows import row_keys
from rbf_torch.data._rows import Rows
from rbf_torch.errors import InputError

_MOST_ROWS_IN_A_BLOCK = 2**18
_MOST_REMEMBERED = 2**20  # with so many distinct rows for each centre, copies cannot make a head learn noise


class Source:
    """A caller's batches as `Rows`. Empty batches are skipped, and each pass must bring as many rows as the first.

    Args:
        batches: Those of this process, which may be none.
        as_rows: Checks and converts a batch. It also gets the number of the batch's first row, for its messages.
        needs_y: Refuse a batch without targets.

    Attributes:
        n_rows: None until a pass has ended.
        device: That of the first batch, even an empty one, if it was a tensor.

    >>> source = Source([torch.ones(3, 2), torch.ones(0, 2)], lambda batch, first_row: Rows.unlabelled(batch.x))
    >>> [len(rows) for rows in source], source.n_rows
    ([3], 3)
    """

    def __init__(self, batches: Iterable[Any], as_rows: Callable[[Batch, int], Rows], *, needs_y: bool = False) -> None:
        self._batches, self._as_rows, self._needs_y = batches, as_rows, needs_y
        self.n_rows: int | None = None
        self.device: torch.device | None = None

    @property
    def can_reread(self) -> bool:
        return not isinstance(self._batches, Iterator)

    def __iter__(self) -> Iterator[Rows]:
        seen = 0
        for given in self._batches:
            batch = parse_batch(given, needs_y=self._needs_y)
            if self.device is None and isinstance(batch.x, Tensor):
                self.device = batch.x.device
            if checks.count_rows(batch.x) == 0:
                continue
            rows = self._as_rows(batch, seen)
            seen += len(rows)
            if self.n_rows is not None and seen > self.n_rows:
                break
            yield rows
        if self.n_rows is not None:
            require_same_pass(self.n_rows, seen)
        self.n_rows = seen


class Blocks:
    """A `Source` of inputs and weights, recut into blocks of one size, however small or large its batches are.

    Args:
        x: Rows (N, d), or an iterable of batches.
        sample_weight: (N,), for rows.
        width: If it is given, x may have any shape (..., width), and a weight counts for all the rows of its item.
    """

    def __init__(self, x: Any, sample_weight: Any = None, width: int | None = None) -> None:
        self._may_change = is_batches(x)
        if not self._may_change:
            x = [(checks.as_tensor("x", x), None, sample_weight)]
        elif sample_weight is not None:
            raise InputError("With batches, weights go into each batch: (x, y, sample_weight). y may be None.")
        self._source = Source(x, self._flattened)
        self._width, self._flattens = width, width is not None
        self._template: Tensor | None = None  # none of the first batch's rows, in the blocks' dtype

    @property
    def n_rows(self) -> int | None:
        return self._source.n_rows

    @property
    def device(self) -> torch.device | None:
        return self._source.device if self._template is None else self._template.device

    def __iter__(self) -> Iterator[Rows]:
        # A check waits for the GPU, so it is made for a block and not a batch, and one tensor needs only one.
        needs_checks, seen = self._may_change or self.n_rows is None, 0
        for block in self._recut():
            if needs_checks:
                checks.require_finite("x", block.x, first_row=seen)
                if block.weights is not None:
                    checks.as_weights(block.weights, (len(block),), first_row=seen)
            yield block
            seen += len(block)

    def _recut(self) -> Iterator[Rows]:
        """Each batch is copied at once, as a source may fill the same tensor again."""
        block: Tensor | None = None
        block_weights, filled = None, 0
        for rows in self._source:
            x, weights = rows.x, rows.weights
            if self._template is None:
                self._template = checks.as_floats("x", x.new_empty(0, x.shape[1]))
            while len(x):
                if block is None:
                    height = ops.row_tiles(_MOST_ROWS_IN_A_BLOCK, 4 * x.shape[1], self._template.device)[0].stop
                    block = self._template.new_empty(height, x.shape[1])
                taken = min(len(x), len(block) - filled)
                block[filled : filled + taken], x = x[:taken], x[taken:]
                if weights is not None:
                    block_weights = block.new_ones(len(block)) if block_weights is None else block_weights
                    block_weights[filled : filled + taken], weights = weights[:taken], weights[taken:]
                filled += taken
                if filled == len(block):
                    yield Rows.unlabelled(block, block_weights)
                    block, block_weights, filled = None, None, 0
        if block is not None:
            yield Rows.unlabelled(block, block_weights)[:filled]

    def _flattened(self, batch: Batch, first_row: int) -> Rows:
        x, weights = checks.as_tensor("x", batch.x).detach(), None
        has_rows = x.ndim == 2 or (x.ndim > 2 and self._flattens)
        if not has_rows or x.shape[-1] == 0 or self._width not in (None, x.shape[-1]):
            raise InputError(
                f"Each batch's or shard's x must have shape (rows, {self._width or 'columns'}), not {tuple(x.shape)}. "
                "Give all the same columns, and put a single row or column in a matrix."
            )
        self._width = x.shape[-1]
        if batch.weights is not None:
            weights = checks.as_tensor("sample_weight", batch.weights).detach()
            if weights.shape != x.shape[:1]:
                checks.as_weights(weights, (len(x),))
            weights = weights.repeat_interleave(x.shape[1:-1].numel()) if x.ndim > 2 else weights
        return Rows.unlabelled(x.flatten(end_dim=-2), weights)


@dataclass(frozen=True)
class Mapped:
    """Batches that are changed as they are read. Unlike `map`, it can be read again."""

    batches: Iterable[Any]
    change: Callable[..., Any]  # takes a batch's parts, and returns a batch

    def __iter__(self) -> Iterator[Any]:
        return (self.change(*batch) for batch in self.batches)


@dataclass(frozen=True)
class WithoutCopies:
    """Batches (x, y) without the rows that came before in the same pass."""

    batches: Iterable[tuple[Tensor, Tensor]]
    recurring: Set[int] = frozenset()  # `row_keys` of the x at which equal rows all count

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        seen, cpu = set[int](), torch.device("cpu")
        for x, y in self.batches:
            if len(seen) > _MOST_REMEMBERED or not len(x):
                yield x, y
                continue
            kept, targets = [], y.reshape(len(x), -1)
            keys = zip(row_keys(x, targets, cpu).tolist(), row_keys(x, targets[:, :0], cpu).tolist(), strict=True)
            for row, (key, key_of_x) in enumerate(keys):
                if key not in seen or key_of_x in self.recurring:
                    kept.append(row)
                    seen.add(key)
            if kept:
                yield x[kept], y[kept]
