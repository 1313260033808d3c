"""k-means on batches and shards: a start from a sample, then one pass over the rows for each of Lloyd's steps."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from rbf_torch import distributed, memory, ops
from rbf_torch.data import Blocks, Sample, draw_sample, require_rereadable, sample_size
from rbf_torch.solvers.kmeans._in_memory import cluster_in_memory
from rbf_torch.solvers.kmeans._lloyd import Assignment, lloyd
from rbf_torch.solvers.kmeans._problem import Clustering, Settings, given_centers, require_distinct_rows
from rbf_torch.solvers.kmeans._spaces import Space, make_space

_LABEL_BYTES = 12  # the int32 of the steps, and the int64 of the result


def cluster_in_passes(
    x: Any, sample_weight: Any, settings: Settings, generator: torch.Generator | None, group: distributed.Group
) -> Clustering:
    with distributed.together(group):
        require_rereadable(x, "k-means reads the batches once for each step")
        blocks = Blocks(x, sample_weight)
    distributed.require_same(settings.shared(), group)

    # Given centres need a sample only for an origin, and to count distinct rows.
    size = sample_size(settings.k) if _starts_on_sample(settings) else 1024
    sample = draw_sample(blocks, size, settings.k, generator, group, partial(_as_compared, settings=settings))
    device = blocks.device or (settings.init if isinstance(settings.init, Tensor) else sample.rows).device
    with distributed.together(group):
        _require_room_for_labels(blocks.n_rows or 0, device)
        sample = sample.to(device)
    # A rank with no rows may be on the CPU, where there is no kernel.
    on_sample = settings if blocks.n_rows else replace(settings, fused=None)
    start, history = distributed.from_first_rank(lambda: _start(sample, on_sample, generator), group)
    max_iter = 0 if _starts_on_sample(settings) and sample.is_whole else settings.max_iter  # only labels are missing

    dtype, wide = sample.rows.dtype, ops.wide_dtype(device)

    def steps_in(precision: torch.dtype, fused: bool | None) -> tuple[Space, Totals, list[Tensor]]:
        with distributed.together(group):
            space = make_space(sample.rows[None].to(precision), None, settings.distance, fused)
        centers, passes = space.enter(start.to(device, precision)[None, None]), Passes(blocks, space, group)
        return space, *lloyd(passes, centers, max_iter, settings.tol, generator, needs_wider)

    def needs_wider(state: Totals) -> bool:
        return state.centers.dtype != wide and not state.is_precise

    with ops.without_autocast(device):
        space, state, steps = steps_in(dtype, settings.fused)
        if needs_wider(state):
            space, state, steps = steps_in(wide, None)
    history += torch.cat(steps).flatten().tolist()
    return Clustering(
        centers=space.leave(state.centers)[0, 0].to(dtype),
        labels=state.labels[0, 0].long(),
        inertia=state.inertia[0, 0].to(dtype, copy=True),
        n_iter=len(history) - 1,
        history=torch.tensor(history, dtype=wide, device=device).to(dtype),
    )


@dataclass(frozen=True)
class Totals(Assignment):
    """What a pass finds, with B = R = 1. The labels are of this rank's rows, and the rest is of all ranks."""

    sums: Tensor  # (1, 1, k, d) of each cluster's weighted rows
    rounding: Tensor  # about how far the search's distances are off, in sum

    @property
    def is_precise(self) -> bool:
        return float(self.rounding) <= 1e-3 * float(self.inertia) < torch.inf

    def updated(self, where: Tensor, other: Self) -> Self:
        return other if where else self  # with no copy of the labels


class Passes:
    """Blocks that have been read once, as Lloyd's algorithm sees them. All ranks share the space's coordinates."""

    def __init__(self, blocks: Blocks, space: Space, group: distributed.Group) -> None:
        self._blocks, self._space, self._group = blocks, space, group
        self._device, self._wide = space.points.device, ops.wide_dtype(space.points.device)

    def assign(self, centers: Tensor) -> Totals:
        k, width = centers.shape[2:]
        lengths = [k * width, k, 1, 1]
        totals = torch.zeros(1, 1, sum(lengths), dtype=self._wide, device=self._device)
        with distributed.together(self._group):
            # int32 halves the only memory that grows with N.
            labels, start = torch.empty(1, 1, self._blocks.n_rows or 0, dtype=torch.int32, device=self._device), 0
            sums, sizes, inertia, rounding = totals.split(lengths, -1)
            for space, state in self._assigned_blocks(centers):
                stop = start + space.points.shape[1]
                labels[..., start:stop], start = state.labels, stop
                sums += space.sums(state).flatten(2)
                sizes += state.sizes
                inertia += space.total(space.exact_errors(state))
                rounding += space.rounding_error()
        sums, sizes, inertia, rounding = distributed.summed(totals, self._group).split(lengths, -1)
        return Totals(centers, labels, sizes, inertia[0].clone(), sums.view_as(centers), rounding)

    def means(self, state: Totals) -> Tensor:
        return self._space.means(state, state.sums)

    def any_moved(self, before: Totals, after: Totals) -> Tensor:
        moved_here = torch.full_like(before.inertia, not before.labels.equal(after.labels))
        return distributed.summed(moved_here, self._group) > 0

    def draw_by_error(self, state: Totals, generator: torch.Generator | None) -> Tensor | None:
        """The rows that `ops.draw` would find in the ranks' rows laid end to end."""
        centers = state.centers
        k, cpu = centers.shape[2], torch.device("cpu")
        shares = distributed.from_first_rank(lambda: ops.uniform((k,), cpu, generator), self._group)
        with distributed.together(self._group):
            own_total = float(sum(running[-1] for _, running in self._running_errors(centers)))
        bounds = [0.0, *itertools.accumulate(distributed.gathered(own_total, self._group))]
        if not 0 < bounds[-1] < torch.inf:
            return None
        rank, marks = distributed.rank_in(self._group), shares * bounds[-1]
        # A mark that falls in another rank's rows is never passed here.
        marks = torch.where(marks < bounds[rank + 1], marks - bounds[rank], -1).to(self._device, self._wide)
        seeds = torch.zeros_like(centers[0, 0])
        with distributed.together(self._group):
            for rows, running in self._running_errors(centers):
                found = rows[torch.searchsorted(running, marks, right=True).clamp_max_(len(rows) - 1)]
                seeds = torch.where(marks[:, None] >= 0, found, seeds)
                marks = marks - running[-1]
        return distributed.summed(seeds, self._group)

    def _running_errors(self, centers: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for space, state in self._assigned_blocks(centers):
            yield space.points[0], ops.running_sums(space.removable_errors(state)[0, 0].to(self._wide))

    def _assigned_blocks(self, centers: Tensor) -> Iterator[tuple[Space, Assignment]]:
        for block in self._blocks:
            x = block.x[None].to(centers.dtype)
            space = self._space.over(x, None if block.weights is None else block.weights[None].to(x))
            yield space, space.assign(centers)


def _starts_on_sample(settings: Settings) -> bool:
    return isinstance(settings.init, str) or settings.merge_rounds > 0


def _start(sample: Sample, settings: Settings, generator: torch.Generator | None) -> tuple[Tensor, list[float]]:
    """The centres on the CPU, and the inertia before them if the sample was all the rows."""
    weights = None if sample.weights is None else sample.weights[None]
    require_distinct_rows(_as_compared(sample.rows, settings)[None], weights, settings.k)
    if not _starts_on_sample(settings):
        return given_centers(settings.init, sample.rows[None], settings.k)[0, 0].cpu().clone(), []
    clustering = cluster_in_memory(sample.rows, sample.weights, settings, generator)
    return clustering.centers.cpu(), clustering.history.tolist()[:-1] if sample.is_whole else []


def _as_compared(rows: Tensor, settings: Settings) -> Tensor:
    """Under cosine, rows of one direction are not distinct."""
    return make_space(rows[None], None, "cosine").points[0] if settings.distance == "cosine" else rows


def _require_room_for_labels(n_rows: int, device: torch.device) -> None:
    def fix(room: int) -> str:
        return (
            f"Give each process at most {room // _LABEL_BYTES:,} rows, "
            "or take the centres from RBFLayer.initialize, which keeps no labels."
        )

    memory.require_room(f"Labelling {n_rows:,} rows", _LABEL_BYTES * n_rows, device, fix)
