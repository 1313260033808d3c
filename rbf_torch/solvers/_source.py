"""A caller's rows or batches as checked blocks of one size, however small or large the batches are."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rbf_torch import checks, ops
from rbf_torch.errors import InputError

Block = tuple[Tensor, Tensor | None]  # rows (n, d), and their weights

_MOST_ROWS = 2**18


class RowSource:
    """The rows of one rank, which may have none. Each pass must bring as many as the first.

    Args:
        x: Rows (N, d), or an iterable of batches x, (x,), (x, y) or (x, y, sample_weight).
        sample_weight: (N,), for rows.
        width: If it is given, x may have any shape (..., width), and a weight counts for all the rows of its item.

    Attributes:
        n_rows: Known after the first pass.
        width, dtype, device: Those of the blocks, which are the first batch's.
    """

    def __init__(self, x: Any, sample_weight: Any = None, width: int | None = None) -> None:
        self._may_change = checks.is_batches(x)
        if not self._may_change:
            x = [(checks.as_tensor("x", x), None, sample_weight)]
        elif sample_weight is not None:
            raise InputError("With batches, weights go into each batch: (x, y, sample_weight). y may be None.")
        self._batches, self._flattens = x, width is not None
        self.width = width
        self.n_rows: int | None = None
        self.dtype: torch.dtype | None = None
        self.device: torch.device | None = None

    def __iter__(self) -> Iterator[Block]:
        seen = 0
        for rows, weights in self._blocks():
            if self.n_rows is not None and seen + len(rows) > self.n_rows:
                checks.require_same_pass(self.n_rows, seen + len(rows))
            if self._may_change or self.n_rows is None:  # a check waits for the GPU, and one tensor needs only one
                checks.require_finite("x", rows, first_row=seen)
                if weights is not None:
                    checks.as_weights(weights, (len(rows),), first_row=seen)
            yield rows, weights
            seen += len(rows)
        if self.n_rows is not None:
            checks.require_same_pass(self.n_rows, seen)
        self.n_rows = seen

    def _blocks(self) -> Iterator[Block]:
        """Each batch is copied at once, as a source may fill the same tensor again."""
        block: Tensor | None = None
        block_weights, filled = None, 0
        for rows, weights in self._parts():
            while len(rows):
                if block is None:
                    height = ops.row_tiles(_MOST_ROWS, 4 * rows.shape[1], self.device or rows.device)[0].stop
                    block = torch.empty(height, rows.shape[1], dtype=self.dtype, device=self.device)
                taken = min(len(rows), len(block) - filled)
                block[filled : filled + taken], rows = rows[:taken], rows[taken:]
                if weights is not None:
                    block_weights = block.new_ones(len(block)) if block_weights is None else block_weights
                    block_weights[filled : filled + taken], weights = weights[:taken], weights[taken:]
                filled += taken
                if filled == len(block):
                    yield block, block_weights
                    block, block_weights, filled = None, None, 0
        if block is not None:
            yield block[:filled], None if block_weights is None else block_weights[:filled]

    def _parts(self) -> Iterator[Block]:
        for batch in self._batches:
            x, _, weights = checks.parts_of_batch(batch)
            x = checks.as_tensor("x", x).detach()
            if x.shape[:1] == (0,):
                self.device = self.device or x.device
                continue
            self._require_shape(x)
            if self.dtype is None:
                self.width, self.dtype, self.device = x.shape[-1], checks.as_floats("x", x[:0]).dtype, x.device
            if weights is not None:
                weights = checks.as_tensor("sample_weight", weights).detach()
                if weights.shape != x.shape[:1]:
                    checks.as_weights(weights, (len(x),))
                weights = weights.repeat_interleave(x.shape[1:-1].numel()) if x.ndim > 2 else weights
            yield x.flatten(end_dim=-2), weights

    def _require_shape(self, x: Tensor) -> None:
        has_rows = x.ndim == 2 or (x.ndim > 2 and self._flattens)
        if not has_rows or x.shape[-1] == 0 or self.width not in (None, x.shape[-1]):
            raise InputError(
                f"Each batch's or shard's x must have shape (rows, {self.width or 'columns'}), not {tuple(x.shape)}. "
                "Give all the same columns, and put a single row or column in a matrix."
            )
