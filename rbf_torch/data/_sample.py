"""A uniform sample of all the rows of all ranks, from one pass and in memory that does not grow with them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from rbf_torch import checks, distributed, memory, ops
from rbf_torch.data._equal_rows import distinct_rows
from rbf_torch.data._rows import Rows
from rbf_torch.errors import InputError


@dataclass(frozen=True)
class Sample:
    rows: Tensor  # (n, d) in the order of the source, and the same on every rank
    weights: Tensor | None  # (n,), all above 0
    is_whole: bool  # no row of positive weight was left out

    def to(self, device: torch.device) -> "Sample":
        weights = None if self.weights is None else ops.moved(self.weights, device)
        return Sample(ops.moved(self.rows, device), weights, self.is_whole)


def sample_size(k: int) -> int:
    """Rows that are enough to place k centres."""
    return max(64 * k, 32_768)


def draw_sample(
    blocks: Iterable[Rows],
    size: int,
    n_distinct: int,
    generator: torch.Generator | None,
    group: distributed.Group,
    identity: Callable[[Tensor], Tensor] | None = None,
) -> Sample:
    """`size` rows on the CPU, and more if the sample needs them to hold `n_distinct` rows of different `identity`.

    The generator is left as it was, so a source that fits in the sample gets the draws that a tensor would.
    """

    def distinct_of(rows: Tensor) -> Tensor:
        return rows[distinct_rows(rows[:, :-1] if identity is None else identity(rows[:, :-1]), n_distinct)]

    with distributed.together(group):
        state = (torch.default_generator if generator is None else generator).clone_state()
        seed = int(torch.randint(2**62, (), generator=state, device=state.device))
        reservoir = _Reservoir(size, ops.seeded(seed, distributed.rank_in(group)))
        distinct, n_rows, row_bytes, is_weighted = None, 0, 0, False
        for block in blocks:
            rows, weights = block.x, block.weights
            n_rows, is_weighted = n_rows + len(rows), is_weighted or weights is not None
            # The weight travels as a last column.
            rows = torch.cat([rows, (rows.new_ones(len(rows)) if weights is None else weights)[:, None]], 1)
            rows = rows if weights is None else rows[weights > 0]
            row_bytes = rows.shape[1] * rows.element_size()
            if reservoir.n_seen < size:  # only reading tells whether there are rows enough to fill it
                _require_room(min(reservoir.n_seen + len(rows), size), reservoir.n_seen, row_bytes, n_distinct)
            reservoir.add(rows)
            if distinct is None or len(distinct) < n_distinct:
                distinct = rows if distinct is None else torch.cat([distinct, rows])
                if len(distinct) >= n_distinct:  # comparing them after each block would take quadratic time
                    distinct = distinct_of(distinct)
        reservoir.trim()
    distributed.require_same({"the number of columns": None if distinct is None else distinct.shape[1] - 1}, group)

    keys, counts, n_positive, sizes_of_rows, weighted = zip(
        *distributed.gathered((reservoir.keys, n_rows, reservoir.n_seen, row_bytes, is_weighted), group), strict=True
    )
    if sum(counts) == 0:
        raise InputError("x has no rows. Give it at least one.")
    checks.require_some_weight(sum(n_positive))
    with distributed.together(group):  # each rank gets the whole sample
        _require_room(min(sum(n_positive), size), len(reservoir.keys), max(sizes_of_rows), n_distinct)
    rows = _joined(reservoir.rows_below(_threshold(torch.cat(keys), size)), group)
    is_whole = len(rows) == sum(n_positive)
    if not is_whole and len(distinct_of(rows)) < n_distinct:
        rows = torch.cat([rows, _joined(None if distinct is None else distinct_of(distinct), group)])
    return Sample(rows[:, :-1].contiguous(), rows[:, -1].contiguous() if any(weighted) else None, is_whole)


class _Reservoir:
    """Each row gets a random key, and those with the smallest keys are kept. So the samples of ranks can be joined."""

    def __init__(self, size: int, generator: torch.Generator) -> None:
        self._size, self._generator, self._threshold = size, generator, math.inf
        self._parts: list[Tensor] = []
        self.keys, self.n_seen = torch.empty(0, dtype=torch.float64, device="cpu"), 0

    def add(self, rows: Tensor) -> None:
        keys = ops.uniform((len(rows),), self.keys.device, self._generator)
        kept = (keys <= self._threshold).nonzero()[:, 0]
        self.keys = torch.cat([self.keys, keys[kept]])
        self._parts.append(rows[kept.to(rows.device)].cpu())
        self.n_seen += len(rows)
        if len(self.keys) > 1.25 * self._size:
            self.trim()

    def trim(self) -> None:
        if self._parts:
            self._threshold = _threshold(self.keys, self._size)
            kept = (self.keys <= self._threshold).split([len(part) for part in self._parts])
            self._parts = [part[mask] for part, mask in zip(self._parts, kept, strict=True)]
            self._parts, self.keys = [torch.cat(self._parts)], self.keys[torch.cat(kept)]

    def rows_below(self, threshold: float) -> Tensor | None:
        return self._parts[0][self.keys <= threshold] if self._parts else None


def _require_room(n_rows: int, n_held: int, row_bytes: int, k: int) -> None:
    copies = 3  # alive at once, as the sample is trimmed and joined
    fix = partial(memory.fewer_centers, lambda fewer: copies * sample_size(fewer) * row_bytes, k)
    work = f"A sample of {n_rows:,} rows or more, to start {k:,} centres from,"
    memory.require_room(work, copies * n_rows * row_bytes, torch.device("cpu"), fix, held=n_held * row_bytes)


def _threshold(keys: Tensor, size: int) -> float:
    """The largest of the `size` smallest keys."""
    return keys.kthvalue(size).values.item() if len(keys) > size else math.inf


def _joined(rows: Tensor | None, group: distributed.Group) -> Tensor:
    """Every rank's rows, in the widest of their dtypes."""
    return torch.cat(
        [part for part in distributed.gathered(None if rows is None else rows.cpu(), group) if part is not None]
    )
