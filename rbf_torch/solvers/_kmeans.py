"""k-means: checks its input, joins a start with Lloyd's steps, and keeps the best restart."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rbf_torch import checks, distributed, ops
from rbf_torch.data import Blocks, distinct_rows, draw_sample, is_batches, require_rereadable, sample_size
from rbf_torch.errors import InputError
from rbf_torch.solvers._kmeans_memory import require_room_for_labels, require_room_to_cluster
from rbf_torch.solvers._lloyd import Assignment, exact_errors, lloyd
from rbf_torch.solvers._merging import merge_and_reseed
from rbf_torch.solvers._passes import Passes
from rbf_torch.solvers._seeding import STARTS
from rbf_torch.solvers._spaces import Distance, Space, make_space
from rbf_torch.solvers._subspace import principal_axes

_WORTH_PROJECTING = 384  # columns, and centres


@dataclass(frozen=True)
class Clustering:
    centers: Tensor  # (..., k, d)
    labels: Tensor  # (..., N)
    inertia: Tensor  # (...,) weighted sum of squared (or chosen) distances to the nearest centre
    n_iter: int  # Lloyd steps of the longest run, with those after merges
    history: Tensor  # (..., n_iter + 1) the inertia at the start, and the best so far after each step


@dataclass(frozen=True)
class _Settings:
    k: int
    init: str | Tensor
    n_init: int
    max_iter: int
    tol: float
    distance: Distance
    merge_rounds: int
    fused: bool | None

    def check(self) -> None:
        checks.require_count("k", self.k)
        checks.require_count("n_init", self.n_init)
        checks.require_count("max_iter", self.max_iter, 0)
        checks.require_count("merge_rounds", self.merge_rounds, 0)
        if not self.tol >= 0:
            raise InputError(f"tol must be 0 or more, not {self.tol}.")
        if isinstance(self.init, str):
            checks.require_choice("init", self.init, STARTS)
        if not callable(self.distance):
            checks.require_choice("distance", self.distance, ["euclidean", "cosine"])

    def described(self) -> dict[str, Any]:
        """What the ranks must agree on."""
        return {
            **{name: getattr(self, name) for name in ("k", "max_iter", "tol", "merge_rounds")},
            "init": self.init if isinstance(self.init, str) else "centres",
            "distance": self.distance if isinstance(self.distance, str) else "a function",
        }


@torch.no_grad()
def kmeans(
    x: Tensor | Iterable[Any],
    k: int,
    *,
    init: str | Tensor = "k-means++",
    n_init: int = 1,
    max_iter: int = 100,
    tol: float = 0.0,
    distance: Distance = "euclidean",
    merge_rounds: int = 0,
    sample_weight: Tensor | None = None,
    generator: torch.Generator | None = None,
    group: distributed.Group = None,
    fused: bool | None = None,
) -> Clustering:
    """Find k centres that minimise Σ_n w_n · min_m ‖x_n − μ_m‖², on the device of x.

    The error never rises from one step to the next, and empty clusters are re-seeded. A row that is
    equally near to several centres goes to the first of them.

    With batches or a group, each step is one pass over all the rows, and only the labels grow with N. Given
    centres lead to the result that one tensor would. A named start, restarts and merges run on a uniform sample
    (64 rows for each centre, and at least 32,768), and the passes go on from the sample's centres.

    Args:
        x: Rows (N, d), B data sets (B, N, d) that are clustered independently, or a source of batches x, (x, y)
            or (x, y, sample_weight) that can be read again, such as a list or a `DataLoader`.
        k: The number of centres, at most the number of distinct rows.
        init: "k-means++", "random" (rows), "uniform" (in the bounding box), or centres (k, d) or (B, k, d).
        n_init: Restarts, run together. The one with the least error is returned.
        max_iter: The most Lloyd steps. 0 returns the start.
        tol: Stop when a step removes no more than this share of the error, or moves no row.
        distance: "euclidean" (squared), "cosine" (1 − cos), or a function like `torch.cdist` that maps
            (..., n, d) and (..., m, d) to (..., n, m). With a function, centres are still means.
        merge_rounds: Tries to leave a local minimum. Each merges nearest centres, re-seeds the freed ones
            where the error is largest, runs up to `max_iter` more steps, and is kept if the error fell.
        sample_weight: (N,) or (B, N).
        generator: The source of randomness, on any device. With a group, rank 0's start and draws are used.
        group: A `torch.distributed` process group whose ranks each call this with their own rows, perhaps none.
            All get the same result, with the labels of their own rows. None is this process alone.
        fused: True asks for the Triton kernel, which needs float32 on CUDA.

    >>> x = torch.tensor([[0.0], [2.0], [10.0], [12.0]])
    >>> result = kmeans(x, 2, generator=torch.Generator().manual_seed(0))
    >>> sorted(result.centers.flatten().tolist()), result.inertia.item()
    ([1.0, 11.0], 4.0)
    >>> kmeans([x[:3], x[3:]], 2, init=x[:2]).labels
    tensor([0, 0, 1, 1])
    """
    settings = _Settings(k, init, n_init, max_iter, checks.as_number("tol", tol), distance, merge_rounds, fused)
    if group is None and not is_batches(x):
        settings.check()
        return _in_memory(x, sample_weight, settings, generator)
    with distributed.together(group):
        settings.check()
        require_rereadable(x, "k-means reads the batches once for each step")
        source = Blocks(x, sample_weight)
    distributed.require_same(settings.described(), group)
    return _in_passes(source, settings, generator, group)


def _in_memory(x: Any, sample_weight: Any, settings: _Settings, generator: torch.Generator | None) -> Clustering:
    k, init, n_init, distance = settings.k, settings.init, settings.n_init, settings.distance
    x = checks.as_floats("x", x)
    data_sets, weights = _as_data_sets(x, sample_weight)
    require_room_to_cluster(data_sets, min(k, data_sets.shape[1]), n_init)

    with ops.without_autocast(x.device):
        space = make_space(data_sets, weights, distance, settings.fused)
        _require_distinct_rows(space.points if distance == "cosine" else data_sets, weights, k)
        if isinstance(init, str):
            start = STARTS[init](space, k, n_init, generator)
        else:
            start = space.enter(_given_centers(init, data_sets, k).expand(-1, n_init, -1, -1))

        state, history = _descend(space, start, settings, generator)
        inertia = space.total(exact_errors(space, state))
        wide = ops.wide_dtype(x.device)
        if x.dtype != wide and not (inertia.isfinite() & (space.rounding_error() <= 1e-3 * inertia)).all():
            # float32 cannot rank the centres: clusters are too tight for how far apart they lie, or it overflows.
            start = space.leave(start).to(wide)
            space = make_space(data_sets.to(wide), weights, distance)
            state, history = _descend(space, space.enter(start), settings, generator)
            inertia = space.total(exact_errors(space, state))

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


def _in_passes(
    source: Blocks, settings: _Settings, generator: torch.Generator | None, group: distributed.Group
) -> Clustering:
    k, distance = settings.k, settings.distance
    starts_on_sample = isinstance(settings.init, str) or settings.merge_rounds > 0
    identity = (lambda rows: make_space(rows[None], None, distance).points[0]) if distance == "cosine" else None
    # Given centres need a sample only for an origin, and to count distinct rows.
    sample = draw_sample(source, sample_size(k) if starts_on_sample else 1024, k, generator, group, identity)
    device = source.device or (settings.init if isinstance(settings.init, Tensor) else sample.rows).device
    with distributed.together(group):
        require_room_for_labels(source.n_rows or 0, device)
        rows, weights = sample.rows.to(device), None if sample.weights is None else sample.weights.to(device)

    def start_and_history() -> tuple[Tensor, list[float]]:
        _require_distinct_rows(
            (identity(rows) if identity else rows)[None], None if weights is None else weights[None], k
        )
        if not starts_on_sample:
            return _given_centers(settings.init, rows[None], k)[0, 0].cpu().clone(), []
        # A rank with no rows may be on the CPU, where there is no kernel.
        clustering = _in_memory(rows, weights, settings if source.n_rows else replace(settings, fused=None), generator)
        return clustering.centers.cpu(), clustering.history.tolist()[:-1] if sample.is_whole else []

    start, history = distributed.from_first_rank(start_and_history, group)
    max_iter = 0 if starts_on_sample and sample.is_whole else settings.max_iter  # then only the labels are missing
    wide = ops.wide_dtype(rows.device)
    with ops.without_autocast(rows.device):
        for dtype, fused in ((rows.dtype, settings.fused), (wide, None)):
            with distributed.together(group):
                space = make_space(rows[None].to(dtype), None, distance, fused)
            centers = space.enter(start.to(device, dtype)[None, None])
            passes = Passes(source, space, generator, group)
            state, steps = passes.lloyd(centers, max_iter, settings.tol, may_give_up=dtype != wide)
            if dtype == wide or state.is_precise:
                break
    return Clustering(
        centers=space.leave(state.centers)[0, 0].to(rows.dtype),
        labels=state.labels.long(),
        inertia=torch.tensor(state.inertia, dtype=wide, device=device).to(rows.dtype),
        n_iter=len(history + steps) - 1,
        history=torch.tensor(history + steps, dtype=wide, device=device).to(rows.dtype),
    )


@torch.no_grad()
def quick_centers(
    x: Tensor,
    k: int,
    *,
    init: str | Tensor = "k-means++",
    sample_weight: Tensor | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Centres for an RBF layer, from a few k-means steps on a sample of x (N, d).

    After a greedy start, a ridge head gains nothing from steps that remove under 3% of the error. Wide rows
    that lie near a subspace, as images do, are clustered there, and the centres are the means of the whole rows.
    """
    enough = sample_size(k)
    if len(x) > enough:
        sample = ops.permutation(len(x), x.device, generator)[:enough]
        if len(distinct_rows(x, k, sample)) == k:
            x, sample_weight = x[sample], None if sample_weight is None else sample_weight[sample]
    quick = partial(kmeans, k=k, max_iter=10, tol=0.03, sample_weight=sample_weight, generator=generator)
    axes = principal_axes(x, generator) if min(k, x.shape[1]) >= _WORTH_PROJECTING and len(x) >= 8 * k else None
    if axes is None or len(distinct_rows(projected := axes.project(x), k)) < k:
        return quick(x, init=init).centers
    clustering = quick(projected, init=init if isinstance(init, str) else axes.project(init.to(x)))
    labels, weights = (
        clustering.labels[None, None],
        x.new_ones(1, len(x)) if sample_weight is None else sample_weight[None].to(x),
    )
    totals = ops.sum_by_label(weights[..., None], labels, k)[0, 0]
    means = (ops.sum_by_label(x[None], labels, k, None if sample_weight is None else weights)[0, 0] / totals).to(
        x.dtype
    )
    return torch.where(totals > 0, means, axes.restore(clustering.centers))


def random_centers(x: Tensor, k: int, generator: torch.Generator | None = None) -> Tensor:
    """k distinct rows of x (N, d)."""
    _require_distinct_rows(x[None], None, k)
    return x[distinct_rows(x, k, ops.permutation(len(x), x.device, generator))]


def _descend(
    space: Space, start: Tensor, settings: _Settings, generator: torch.Generator | None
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


def _require_distinct_rows(data_sets: Tensor, weights: Tensor | None, k: int) -> None:
    for index in range(len(data_sets)):
        found = len(distinct_rows(data_sets[index], k, None if weights is None else weights[index].nonzero()[:, 0]))
        if found < k:
            name = "x" if len(data_sets) == 1 else f"data set {index} of x"
            counted = "distinct rows" if weights is None else "distinct rows of positive weight"
            raise InputError(f"Cannot place {k} centres: {name} has only {found} {counted}. Use at most {found}.")


def _given_centers(init: Any, data_sets: Tensor, k: int) -> Tensor:
    centers = checks.as_floats("init", init).to(data_sets)
    shape = (len(data_sets), k, data_sets.shape[2])
    if centers.shape not in (shape, shape[1:]):
        raise InputError(f"init must hold k centres, in shape {shape[1:]} or {shape}, not {tuple(centers.shape)}.")
    checks.require_finite("init", centers)
    return centers.expand(shape)[:, None]
