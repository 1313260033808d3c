"""k-means: the function that callers see."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from rbf_torch import checks, distributed
from rbf_torch.data import device_of_rank, is_batches
from rbf_torch.solvers.kmeans._in_memory import cluster_in_memory
from rbf_torch.solvers.kmeans._in_passes import cluster_in_passes
from rbf_torch.solvers.kmeans._problem import Clustering, Settings
from rbf_torch.solvers.kmeans._spaces import Distance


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
    with distributed.working_on(device_of_rank(x, group)):
        with distributed.together(group):
            settings = Settings(k, init, n_init, max_iter, checks.as_number("tol", tol), distance, merge_rounds, fused)
        if group is None and not is_batches(x):
            return cluster_in_memory(x, sample_weight, settings, generator)
        return cluster_in_passes(x, sample_weight, settings, generator, group)
