"""`Columns` in numpy."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from rbf_torch.nn.parts._columns import RARE_LEVEL, SOFT_LIMIT, Cells, Columns


class Arrays(NamedTuple):
    """`Cells`, or one row of them."""

    values: np.ndarray
    ranks: np.ndarray
    levels: np.ndarray

    def as_cells(self) -> Cells:
        return Cells(*(torch.from_numpy(np.atleast_2d(array)) for array in self))


class QuickColumns:
    def __init__(self, columns: Columns) -> None:
        own = {name: tensor.numpy() for name, tensor in columns.named_buffers(recurse=False)}
        self._numbers, self._middles, self._spreads = own["numbers"], own["typical"][own["numbers"]], own["spreads"]
        self._one_hot, self._widths = own["one_hot"], np.diff(own["ends"], prepend=0)
        self._firsts = own["ends"] - self._widths
        self._places = np.arange(1.0, len(self._one_hot) + 1) - self._firsts.repeat(self._widths)
        self._pairs, self._pair_middles = own["pairs"], own["pair_values"].mean(0)
        self._gapped, self._fills = own["gapped"], own["fills"]
        self._starts, self._sizes = own["starts"][:-1], np.diff(own["starts"])
        self._flags, self._flag_columns = own["flags"], own["flag_columns"]

        # The arithmetic of `ColumnWarp`, since a rank that was rounded otherwise could fall in another bin.
        knots, lengths = columns.ranks.knots, columns.ranks.knots.diff()
        rises = columns.ranks.log_rises.exp() * (lengths > 0)
        heights = functional.pad(rises.cumsum(1), (1, 0))
        heights = heights - (heights * columns.ranks.masses).sum(1, keepdim=True)
        lengths = lengths.where(lengths > 0, 1.0)
        self._pieces = torch.stack([knots[:, :-1], lengths, heights[:, :-1], rises]).flatten(1).numpy()
        # Values are bounded, so the ends of all columns' pieces fit one after another in a sorted list.
        self._shifts = 4 * SOFT_LIMIT * np.arange(len(knots))
        ends = functional.pad(knots[:, 1:-1], (0, 1), value=2 * SOFT_LIMIT).numpy()
        self._ends = (ends + self._shifts[:, None]).ravel()[:-1]

    def __call__(self, x: np.ndarray) -> Arrays:
        """For rows (N, d), or one row (d,)."""
        x = x.astype(self._middles.dtype, copy=False)
        scaled = (x.take(self._numbers, -1) - self._middles) / self._spreads
        values = (scaled / np.sqrt(1 + np.square(scaled / SOFT_LIMIT))).astype(self._pieces.dtype)
        start, length, height, rise = self._pieces.take(self._ends.searchsorted(values + self._shifts), 1)
        fraction = np.minimum(np.maximum((values - start) / length, 0), 1)
        ranks = (height + fraction.astype(float) * rise).astype(values.dtype)  # rounded once, as by `addcmul`
        return Arrays(values, ranks, self._levels(x))

    def features(self, row: Arrays) -> np.ndarray:
        """`Columns.features` of one row."""
        flags = row.levels.take(self._flag_columns) == self._flags
        return np.concatenate([(row.ranks - 0.5) * 12**0.5, row.values, 1.5 * flags], dtype=row.values.dtype)

    def _levels(self, x: np.ndarray) -> np.ndarray:
        levels = [x[..., :0]]
        if len(self._one_hot):
            hot = x.take(self._one_hot, -1)
            rare = np.maximum(hot.take(self._firsts, -1) / -RARE_LEVEL, 0)
            np.maximum(hot, 0, out=hot)
            hot *= self._places
            levels.append(np.add.reduceat(hot, self._firsts, -1) + rare + (rare > 0.5) * self._widths)
        if len(self._pairs):
            levels.append(1 + (x.take(self._pairs, -1) > self._pair_middles))
        if len(self._gapped):
            levels.append(1 + (np.abs(x.take(self._gapped, -1) - self._fills) < 1e-6))
        own = np.rint(np.concatenate(levels, -1))
        return self._starts + np.where(own < self._sizes, own, 0).astype(np.int64)
