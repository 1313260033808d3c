"""Training batches from a source that memory need not hold, with the same number of steps on every rank."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from rbf_torch import checks, distributed, ops
from rbf_torch.data import require_rereadable, require_same_pass
from rbf_torch.errors import InputError
from rbf_torch.training._shuffle import Folder, as_bytes, from_bytes, recut, require_disk, shuffled
from rbf_torch.training._survey import Batch, Layout, Survey, layout_of, tensor_batches


@dataclass(frozen=True)
class _Plan:
    rank: int
    rows_of_ranks: list[int]
    n_steps: int
    layout: Layout
    filler: Tensor  # some rows as bytes, for a rank that has too few for a step


class StreamedBatches:
    """The rows of a source of batches, shuffled anew in each epoch through a temporary file, in even batches.

    `RBFModule` does this by itself to a source that it finds to be ordered, or unevenly sharded. Under DDP each
    rank's source is its own shard, which may be empty. All ranks then take the same number of steps, a larger shard
    in larger batches, and weights make each row count the same.

    Args:
        source: Batches (x, y) or (x, y, sample_weight) of tensors or arrays, in any order. It is read once to
            count them, and once in each epoch.
        batch_size: About the most rows in a batch, as a mean over the ranks. None keeps the number of batches.
        seed: Fixes the shuffles.
        buffer_bytes: The rows held at a time. The peak is about four times this. Fewer rows need no file.
        folder: Where the file goes, which is as large as this rank's rows. None is the system's temporary folder.

    >>> source = [(torch.zeros(6, 2), torch.zeros(6)), (torch.ones(4, 2), torch.ones(4))]
    >>> [len(x) for x, y in StreamedBatches(source, batch_size=4)]
    [3, 3, 4]
    """

    batch_sampler = None  # Lightning reads this from whatever has a sampler

    def __init__(
        self,
        source: Iterable[Any],
        *,
        batch_size: int | None = None,
        seed: int = 0,
        buffer_bytes: int = 2**26,
        folder: Folder = None,
    ) -> None:
        require_rereadable(source, "The batches are read once in each epoch")
        if hasattr(source, "shape") or not isinstance(source, Iterable):
            raise InputError("source must be an iterable of batches (x, y). For tensors, use TensorBatches(x, y).")
        if batch_size is not None:
            checks.require_count("batch_size", batch_size)
        checks.require_count("buffer_bytes", buffer_bytes)
        self._source, self._batch_size, self._seed = source, batch_size, seed
        self._buffer_bytes, self._folder = buffer_bytes, folder
        self._known_plan: _Plan | None = None
        self._epoch = 0

    @property
    def n_rows(self) -> int:
        """Of all ranks together."""
        return sum(self._plan.rows_of_ranks)

    @property
    def sampler(self) -> Self:
        """Lightning calls `sampler.set_epoch`, which gives a resumed run the batches it would have had."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return self._plan.n_steps

    def __iter__(self) -> Iterator[Batch]:
        plan, epoch = self._plan, self._epoch
        self._epoch += 1
        counts = plan.rows_of_ranks
        is_even = len(counts) == 1 or (max(counts) - min(counts) <= 1 and min(counts) >= 2 * plan.n_steps)
        for rows in self._rows_of_steps(epoch):
            yield from_bytes(rows, plan.layout) if is_even else self._weighted(rows)

    def _sample(self, n_rows: int) -> Iterator[Batch]:
        """This rank's part of a uniform sample of at least so many rows of all ranks."""
        steps = itertools.islice(self._rows_of_steps(-1), math.ceil(len(self) * n_rows / self.n_rows))
        return (from_bytes(rows, self._plan.layout) for rows in steps if len(rows))

    def _join(self, group: distributed.Group, survey: Survey | None = None) -> _Plan:
        """Agree with the other ranks on the steps of an epoch."""
        with distributed.together(group):
            survey = (survey or Survey(self._source)).read()
            require_disk(survey.n_bytes, self._buffer_bytes, self._folder)
        found = distributed.gathered((survey.n_rows, survey.n_batches, survey.is_regular, survey.first), group)
        counts, n_batches, are_regular, firsts = map(list, zip(*found, strict=True))
        if sum(counts) == 0:
            raise InputError("The training batches have no rows. Give them at least one.")
        if not all(are_regular) or len({layout_of(first) for first in firsts if first}) > 1:
            raise InputError(
                "Rows of different batches are mixed, to shuffle them or to even out the ranks' steps, but they "
                "differ in shape, in dtype or in having weights. Pad or convert them to one form."
            )
        in_all = sum(n_batches) if self._batch_size is None else sum(counts) / self._batch_size
        first = firsts[counts.index(max(counts))]
        self._known_plan = _Plan(
            distributed.rank_in(group), counts, math.ceil(in_all / len(counts)), layout_of(first), as_bytes(first)
        )
        return self._known_plan

    @property
    def _plan(self) -> _Plan:
        return self._known_plan or self._join(None)

    def _rows_of_steps(self, epoch: int) -> Iterator[Tensor]:
        plan = self._plan
        n_rows, width = plan.rows_of_ranks[plan.rank], plan.filler.shape[1]
        generator = ops.seeded(self._seed, plan.rank, epoch)
        parts = shuffled(self._source_as_bytes(), n_rows, width, self._buffer_bytes, generator, self._folder)
        bounds = (n_rows * step // plan.n_steps for step in range(plan.n_steps + 1))
        return recut(parts, (stop - start for start, stop in itertools.pairwise(bounds)), width)

    def _source_as_bytes(self) -> Iterator[Tensor]:
        n_rows, seen = self._plan.rows_of_ranks[self._plan.rank], 0
        for batch in tensor_batches(self._source):
            if (seen := seen + len(batch[0])) > n_rows:
                break
            if layout_of(batch) != self._plan.layout:
                raise InputError("The batches' rows changed in shape or dtype after the first pass. Keep one form.")
            yield as_bytes(batch)
        require_same_pass(n_rows, seen)

    def _weighted(self, rows: Tensor) -> Batch:
        """DDP takes the mean of the ranks' mean losses. With these weights, that is the mean over all their rows."""
        plan, n_own = self._plan, len(rows)
        if n_own < 2:  # every rank must take each step, and a batch norm needs two rows
            rows = torch.cat([rows, plan.filler])
        x, y, *given = from_bytes(rows, plan.layout)
        weights = torch.zeros(len(rows), dtype=torch.promote_types(x.dtype, torch.float32), device=x.device)
        weights[:n_own] = len(rows) * len(plan.rows_of_ranks) * plan.n_steps / self.n_rows
        return x, y, weights * given[0] if given else weights


class CountedBatches:
    """The batches of a source as they come, with the length that a schedule needs."""

    def __init__(self, source: Iterable[Any], n_batches: int, n_rows: int, *, is_alone: bool) -> None:
        self._source, self._n_batches, self._is_alone = source, n_batches, is_alone
        self.n_rows = n_rows  # of all ranks together

    @property
    def sampler(self) -> Any:
        return getattr(self._source, "sampler", None)

    @property
    def batch_sampler(self) -> Any:
        return getattr(self._source, "batch_sampler", None)

    def __len__(self) -> int:
        return self._n_batches

    def __iter__(self) -> Iterator[Batch]:
        seen = 0
        for batch in tensor_batches(self._source):
            seen += 1
            yield batch
        # A shorter epoch harms only other ranks, which would wait for the missing steps.
        if seen < (1 if self._is_alone else self._n_batches):
            raise InputError(
                f"The source had {self._n_batches:,} batches in the first pass, and {seen:,} in a later one. "
                "It is read in each epoch, so __iter__ must start anew and bring the same rows."
            )

    def _sample(self, n_rows: int) -> Iterator[Batch]:
        """Batches from all along this rank's source, for about so many rows of all ranks."""
        n_wanted = min(math.ceil(len(self) * n_rows / self.n_rows), len(self))
        wanted = {len(self) * (2 * index + 1) // (2 * n_wanted) for index in range(n_wanted)}
        return (batch for index, batch in enumerate(self) if index in wanted)
