"""k-means on rows that are held whole: a start, Lloyd's steps, rounds of merges, and the best of the restarts."""

from typing import Any

import torch
from torch import Tensor

from rbf_torch import checks, memory, ops
from rbf_torch.solvers.kmeans._lloyd import Assignment, lloyd
from rbf_torch.solvers.kmeans._problem import Clustering, Settings, given_centers, require_distinct_rows
from rbf_torch.solvers.kmeans._spaces import Space, make_space
from rbf_torch.solvers.kmeans._starts import STARTS, merge_and_reseed


def cluster_in_memory(x: Any, sample_weight: Any, settings: Settings, generator: torch.Generator | None) -> Clustering:
    k, init, n_init, distance = settings.k, settings.init, settings.n_init, settings.distance
    x = checks.as_floats("x", x)
    data_sets, weights = _as_data_sets(x, sample_weight)
    _require_room(data_sets, min(k, data_sets.shape[1]), n_init)

    with ops.without_autocast(x.device):
        space = make_space(data_sets, weights, distance, settings.fused)
        require_distinct_rows(space.points if distance == "cosine" else data_sets, weights, k)
        if isinstance(init, str):
            start = STARTS[init](space, k, n_init, generator)
        else:
            start = space.enter(given_centers(init, data_sets, k).expand(-1, n_init, -1, -1))

        state, history = _lloyd_with_merges(space, start, settings, generator)
        inertia = space.total(space.exact_errors(state))
        wide = ops.wide_dtype(x.device)
        if x.dtype != wide and not (inertia.isfinite() & (space.rounding_error() <= 1e-3 * inertia)).all():
            # float32 cannot rank the centres: clusters are too tight for how far apart they lie, or it overflows.
            start = space.leave(start).to(wide)
            space = make_space(data_sets.to(wide), weights, distance)
            state, history = _lloyd_with_merges(space, space.enter(start), settings, generator)
            inertia = space.total(space.exact_errors(state))

    data_set, restart = torch.arange(len(data_sets), device=x.device), inertia.argmin(1)

    def best(of_runs: Tensor) -> Tensor:
        return of_runs[data_set, restart].reshape((*x.shape[:-2], *of_runs.shape[2:]))

    return Clustering(
        centers=best(space.leave(state.centers)).to(x.dtype),
        labels=best(state.labels),
        inertia=best(inertia).to(x.dtype),
        n_iter=len(history) - 1,
        history=best(torch.stack(history, -1)).to(x.dtype),
    )


def _lloyd_with_merges(
    space: Space, start: Tensor, settings: Settings, generator: torch.Generator | None
) -> tuple[Assignment, list[Tensor]]:
    max_iter, tol = settings.max_iter, settings.tol
    state, history = lloyd(space, start, max_iter, tol, generator)
    k = start.shape[2]
    n_pairs = max(1, k // 16)
    for _ in range(settings.merge_rounds if k > 1 else 0):
        trial, steps = lloyd(space, merge_and_reseed(space, state, n_pairs, generator), max_iter, tol, generator)
        history += [torch.minimum(state.inertia, inertia) for inertia in steps[1:]]
        better = trial.inertia < state.inertia
        state = state.updated(better, trial)
        if not better.all():
            n_pairs = max(1, n_pairs // 2)
    return state, history


def _as_data_sets(x: Tensor, sample_weight: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Rows as (B, N, d), and weights as (B, N)."""
    if x.ndim == 3 and x.numel() > 0:
        checks.require_finite("x", x)
        data_sets = x
    else:
        data_sets = checks.as_rows("x", x)[None]
    if sample_weight is None:
        return data_sets, None
    weights = checks.as_weights(sample_weight, tuple(x.shape[:-1])).to(x).reshape(data_sets.shape[:2])
    checks.require_some_weight(weights.sum(1))
    return data_sets, weights


def _require_room(data_sets: Tensor, k: int, n_init: int) -> None:
    (n_sets, n_rows, width), size = data_sets.shape, data_sets.element_size()

    def needed(n_sets: int = n_sets, n_rows: int = n_rows, k: int = k, n_init: int = n_init) -> int:
        # A shifted copy of the rows. Each restart holds three states of its labels and centres, and their errors.
        return n_sets * (n_rows * (width + 1) * size + n_init * (n_rows * (16 + 6 * size) + k * width * (8 + 3 * size)))

    def fix(room: int) -> str:
        if restarts := memory.most_that_fit(lambda count: needed(n_init=count), n_init, room):
            return f"Use n_init={restarts}."
        if at_a_time := memory.most_that_fit(lambda count: needed(n_sets=count), n_sets, room):
            return f"Cluster at most {at_a_time:,} data set(s) in a call."
        if needed(1, 0, k, 1) > room:
            return memory.fewer_centers(lambda count: needed(1, 0, count, 1), k, room)
        return "Pass the rows in batches, such as x.split(4096), which needs no copy of them."

    work = f"k-means on {n_sets * n_rows:,} rows of {width:,} columns, with k={k:,} and n_init={n_init},"
    memory.require_room(work, needed(), data_sets.device, fix)
