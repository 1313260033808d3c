"""Where Lloyd's algorithm starts, and starts again to leave a local minimum. Centres are (B, R, k, d) in the space."""

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.solvers.kmeans._lloyd import Assignment
from rbf_torch.solvers.kmeans._spaces import Space

_TRIALS = 8  # candidates for each centre


def random_rows(space: Space, k: int, restarts: int, generator: torch.Generator | None) -> Tensor:
    """k different rows, chosen in proportion to their weights."""
    batch, n_rows, _ = space.points.shape
    # The first k to finish a race with exponential times are a weighted sample without replacement.
    times = ops.uniform((batch, restarts, n_rows), space.points.device, generator).log().neg()
    return space.rows(space.weighted(times.reciprocal()).topk(k).indices)


def uniform_in_box(space: Space, k: int, restarts: int, generator: torch.Generator | None) -> Tensor:
    """Points spread evenly over the box that holds the rows."""
    points = space.points
    low, high = points.amin(1)[:, None, None], points.amax(1)[:, None, None]
    share = ops.uniform((len(points), restarts, k, points.shape[2]), points.device, generator)
    return space.project(low + share.to(points.dtype) * (high - low))


def plus_plus(space: Space, k: int, restarts: int, generator: torch.Generator | None) -> Tensor:
    """Greedy k-means++, in O(log k) rounds that together cost about two Lloyd steps.

    Rounds grow with the number of centres, and shrink again at the end, when few clusters lack one.
    """
    batch, n_rows, _ = space.points.shape
    evenly = space.weighted(space.points.new_ones(batch, restarts, n_rows))
    chosen = [space.rows(ops.draw(evenly, 1, generator))]
    errors = torch.full_like(evenly, torch.inf)
    have, n_samples = 1, min(max(n_rows // 12, 512), 8192)
    while have < k:
        errors = torch.minimum(errors, space.nearest(chosen[-1])[0])
        count = max(1, min(have // 2, (k - have) // 2, 128))
        chosen.append(_best_candidates(space, errors, count, n_samples, generator))
        have += count
    return torch.cat(chosen, 2)


def _best_candidates(
    space: Space, errors: Tensor, count: int, n_samples: int, generator: torch.Generator | None
) -> Tensor:
    """Of rows drawn in proportion to their error, the `count` that would remove the most error."""
    n_candidates = max(_TRIALS * count, 32)
    drawn = ops.draw(space.weighted(errors), n_candidates + n_samples, generator)
    rows, errors = space.rows(drawn), errors.gather(2, drawn).clamp_min(torch.finfo(errors.dtype).tiny)
    candidates, own_errors = rows[:, :, :n_candidates], errors[:, :, :n_candidates]
    samples, sample_errors = rows[:, :, n_candidates:], errors[:, :, n_candidates:]

    # The samples are drawn by error too, so the shares of their errors that they lose add up to a candidate's gain.
    gains = torch.full_like(own_errors, n_samples)
    for tile in ops.row_tiles(n_samples, own_errors.numel(), errors.device):
        shares = space.pairwise(candidates, samples[:, :, tile]).div_(sample_errors[:, :, None, tile])
        gains -= shares.clamp_(0, 1).sum(-1)

    # A candidate loses its gain as a better one comes nearer to it than its present centre is.
    gains, order = gains.sort(dim=-1, descending=True, stable=True)
    candidates, own_errors = candidates.take_along_dim(order[..., None], 2), own_errors.gather(2, order)
    covered = (1 - space.pairwise(candidates, candidates).div_(own_errors[..., None])).tril_(-1).amax(-1)
    kept = (gains * (1 - covered.clamp_max(1)) ** 3).topk(count).indices
    return candidates.take_along_dim(kept[..., None], 2)


STARTS = {"k-means++": plus_plus, "kmeans++": plus_plus, "random": random_rows, "uniform": uniform_in_box}


def merge_and_reseed(space: Space, state: Assignment, n_pairs: int, generator: torch.Generator | None) -> Tensor:
    """Centres with up to `n_pairs` pairs merged, and one of each pair moved to a cluster of large error."""
    centers, k = state.centers, state.centers.shape[2]
    own = torch.arange(k, device=centers.device)
    gap, partner = _nearest_other(space, centers)
    weight = state.sizes.to(centers.dtype)
    partner_weight = weight.gather(2, partner)
    partner_share = partner_weight / (weight + partner_weight).clamp_min(torch.finfo(weight.dtype).tiny)

    # Centres that are each other's nearest form disjoint pairs. Ward's cost is what merging adds to the error.
    leads_pair = (partner.gather(2, partner) == own) & (own < partner)
    cost, kept = (weight * partner_share * gap).masked_fill(~leads_pair, torch.inf).topk(n_pairs, largest=False)
    is_kept = torch.zeros_like(leads_pair).scatter(2, kept, cost.isfinite())
    is_freed = is_kept.gather(2, partner) & (partner.gather(2, partner) == own)

    merged = space.project(centers.lerp(centers.take_along_dim(partner[..., None], 2), partner_share[..., None]))
    seeds = _rows_of_worst_clusters(space, state, n_pairs, generator)
    seed_of_center = seeds.take_along_dim((is_freed.cumsum(2) - 1).clamp_min(0)[..., None], 2)
    return torch.where(is_freed[..., None], seed_of_center, torch.where(is_kept[..., None], merged, centers))


def _nearest_other(space: Space, centers: Tensor) -> tuple[Tensor, Tensor]:
    own = torch.arange(centers.shape[2], device=centers.device)
    found = [
        space.pairwise(centers[:, :, tile], centers).masked_fill(own[tile, None] == own, torch.inf).min(-1)
        for tile in ops.row_tiles(len(own), centers.shape[:3].numel(), centers.device)
    ]
    return torch.cat([part.values for part in found], -1), torch.cat([part.indices for part in found], -1)


def _rows_of_worst_clusters(space: Space, state: Assignment, count: int, generator: torch.Generator | None) -> Tensor:
    """From each of the `count` clusters with the largest error, one row drawn by its error."""
    errors = space.weighted(space.nearest(state.centers)[0])
    totals = ops.sum_by_label(
        errors.flatten(0, 1)[..., None], state.labels.flatten(0, 1)[:, None], state.centers.shape[2]
    )
    worst = totals.view(state.centers.shape[:3]).topk(count).indices
    drawn = [ops.draw(errors * (state.labels == worst[..., rank, None]), 1, generator) for rank in range(count)]
    return space.rows(torch.cat(drawn, 2))
