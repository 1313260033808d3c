"""A way out of a local minimum: merge centres that crowd each other, and use the freed ones elsewhere."""

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.solvers._lloyd import Assignment, cluster_weights
from rbf_torch.solvers._spaces import Space


def merge_and_reseed(space: Space, state: Assignment, n_pairs: int, generator: torch.Generator | None) -> Tensor:
    """Centres with up to `n_pairs` pairs merged, and one of each pair moved to a cluster of large error."""
    centers, k = state.centers, state.centers.shape[2]
    own = torch.arange(k, device=centers.device)
    gap, partner = _nearest_other(space, centers)
    weight = cluster_weights(space, state).to(centers.dtype)
    partner_weight = weight.gather(2, partner)
    partner_share = partner_weight / (weight + partner_weight).clamp_min(torch.finfo(weight.dtype).tiny)

    # Centres that are each other's nearest form disjoint pairs. Ward's cost is what merging adds to the error.
    leads_pair = (partner.gather(2, partner) == own) & (own < partner)
    cost, kept = (weight * partner_share * gap).masked_fill(~leads_pair, torch.inf).topk(n_pairs, largest=False)
    is_kept = torch.zeros_like(leads_pair).scatter(2, kept, cost.isfinite())
    is_freed = is_kept.gather(2, partner) & (partner.gather(2, partner) == own)

    merged = space.settle(centers.lerp(centers.take_along_dim(partner[..., None], 2), partner_share[..., None]))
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
    errors = space.weighted(state.errors)
    totals = ops.sum_by_label(
        errors.flatten(0, 1)[..., None], state.labels.flatten(0, 1)[:, None], state.centers.shape[2]
    )
    worst = totals.view(state.centers.shape[:3]).topk(count).indices
    drawn = [ops.draw(errors * (state.labels == worst[..., rank, None]), 1, generator) for rank in range(count)]
    return space.rows(torch.cat(drawn, 2))
