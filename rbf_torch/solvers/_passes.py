"""Lloyd's algorithm with one pass over the rows for each step, and sums that are reduced across ranks.

It takes the steps of `_lloyd`, stops where that does, and draws the same rows for empty clusters.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch import distributed, ops
from rbf_torch.data import Blocks
from rbf_torch.solvers._lloyd import Assignment, assign, cluster_weights, exact_errors, winnable_errors
from rbf_torch.solvers._spaces import Space


@dataclass(frozen=True)
class Tally:
    """What a pass finds for some centres. All but the labels is of all ranks together."""

    centers: Tensor  # (1, 1, k, d)
    labels: Tensor  # (N,) of this rank's rows, in int32 to halve the only memory that grows with N
    sums: Tensor  # (k, d) of each cluster's weighted rows
    weights: Tensor  # (k,)
    inertia: float
    rounding: float  # about how far the search's distances are off, in sum
    n_moved: float  # rows whose label is not the earlier one

    @property
    def is_precise(self) -> bool:
        return self.rounding <= 1e-3 * self.inertia < torch.inf


class Passes:
    """The rows of a source that has been read once, in the coordinates of a space that all ranks share."""

    def __init__(
        self, source: Blocks, space: Space, generator: torch.Generator | None, group: distributed.Group
    ) -> None:
        self._source, self._space, self._generator, self._group = source, space, generator, group
        self._device, self._wide = space.points.device, ops.wide_dtype(space.points.device)

    def lloyd(self, centers: Tensor, max_iter: int, tol: float, *, may_give_up: bool) -> tuple[Tally, list[float]]:
        """The final tally, and the inertia at the start and after each step. It may give up once it is not precise."""
        state = self._tally(centers)
        history, running = [state.inertia], True
        while len(history) <= max_iter and running and (state.is_precise or not may_give_up):
            means = self._space.settle((state.sums / state.weights[:, None]).to(centers.dtype))
            step = self._filled(
                self._tally(torch.where(state.weights[:, None] > 0, means, state.centers), state), state
            )
            running = state.inertia - step.inertia > tol * state.inertia and step.n_moved > 0
            if step.inertia <= state.inertia:
                state = step
            history.append(state.inertia)
        return state, history

    def _assigned(self, centers: Tensor) -> Iterator[tuple[Space, Assignment]]:
        for block in self._source:
            rows, weights = block.x.to(centers.dtype), block.weights
            space = self._space.over(rows[None], None if weights is None else weights[None].to(rows))
            yield space, assign(space, centers)

    def _tally(self, centers: Tensor, earlier: Tally | None = None) -> Tally:
        k, width = centers.shape[2:]
        totals = torch.zeros(k * width + k + 3, dtype=self._wide, device=self._device)
        with distributed.together(self._group):
            labels, start = torch.empty(self._source.n_rows or 0, dtype=torch.int32, device=self._device), 0
            sums, weights, inertia, rounding, n_moved = totals.split([k * width, k, 1, 1, 1])
            for space, state in self._assigned(centers):
                block = slice(start, start + space.points.shape[1])
                labels[block], start = state.labels[0, 0], block.stop
                sums += ops.sum_by_label(space.points, state.labels, k, space.weights).flatten()
                weights += cluster_weights(space, state)[0, 0]
                inertia += space.total(exact_errors(space, state))[0]
                rounding += space.rounding_error()[0]
                if earlier is not None:
                    n_moved += (labels[block] != earlier.labels[block]).sum()
        sums, weights, numbers = distributed.summed(totals, self._group).split([k * width, k, 3])
        return Tally(centers, labels, sums.view(k, width), weights, *numbers.tolist())

    def _filled(self, state: Tally, earlier: Tally) -> Tally:
        """Move centres that have no rows onto rows drawn by their error, for as long as that helps."""
        while (empty := state.weights == 0).any() and (seeds := self._drawn_by_error(state.centers)) is not None:
            filled = self._tally(torch.where(empty[:, None], seeds, state.centers), earlier)
            if not filled.inertia < state.inertia:
                break
            state = filled
        return state

    def _drawn_by_error(self, centers: Tensor) -> Tensor | None:
        """k rows, as `ops.draw` would find them in the ranks' rows laid end to end. None if nothing is to be won."""
        k, cpu = centers.shape[2], torch.device("cpu")
        shares = distributed.from_first_rank(lambda: ops.uniform((k,), cpu, self._generator), self._group)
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
        for space, state in self._assigned(centers):
            yield space.points[0], winnable_errors(space, state)[0, 0].cumsum(0, dtype=self._wide)
