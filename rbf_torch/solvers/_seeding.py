"""Starting centres for k-means. Each start returns (B, R, k, d), in the space's coordinates."""

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.solvers._spaces import Space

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
    return space.settle(low + share.to(points.dtype) * (high - low))


def plus_plus(space: Space, k: int, restarts: int, generator: torch.Generator | None) -> Tensor:
    """Greedy k-means++, in O(log k) rounds that together cost about two Lloyd steps.

    Rounds grow with the number of centres, and shrink again at the end, when few clusters lack one.
    """
    batch, n_rows, _ = space.points.shape
    evenly = space.weighted(space.points.new_ones(batch, restarts, n_rows))
    chosen = [space.rows(ops.draw(evenly, 1, generator))]
    errors = torch.full_like(evenly, torch.inf)
    have, n_judges = 1, min(max(n_rows // 12, 512), 8192)
    while have < k:
        errors = torch.minimum(errors, space.nearest(chosen[-1])[0])
        count = max(1, min(have // 2, (k - have) // 2, 128))
        chosen.append(_best_candidates(space, errors, count, n_judges, generator))
        have += count
    return torch.cat(chosen, 2)


def _best_candidates(
    space: Space, errors: Tensor, count: int, n_judges: int, generator: torch.Generator | None
) -> Tensor:
    """Of rows drawn in proportion to their error, the `count` that would remove the most error."""
    n_candidates = max(_TRIALS * count, 32)
    drawn = ops.draw(space.weighted(errors), n_candidates + n_judges, generator)
    rows, errors = space.rows(drawn), errors.gather(2, drawn).clamp_min(torch.finfo(errors.dtype).tiny)
    candidates, own_errors = rows[:, :, :n_candidates], errors[:, :, :n_candidates]
    judges, judge_errors = rows[:, :, n_candidates:], errors[:, :, n_candidates:]

    # Judges are drawn by error too, so the shares of their errors that they lose add up to a candidate's gain.
    gains = torch.full_like(own_errors, n_judges)
    for tile in ops.row_tiles(n_judges, own_errors.numel(), errors.device):
        shares = space.pairwise(candidates, judges[:, :, tile]).div_(judge_errors[:, :, None, tile])
        gains -= shares.clamp_(0, 1).sum(-1)

    # A candidate loses its gain as a better one comes nearer to it than its present centre is.
    gains, order = gains.sort(dim=-1, descending=True, stable=True)
    candidates, own_errors = candidates.take_along_dim(order[..., None], 2), own_errors.gather(2, order)
    covered = (1 - space.pairwise(candidates, candidates).div_(own_errors[..., None])).tril_(-1).amax(-1)
    kept = (gains * (1 - covered.clamp_max(1)) ** 3).topk(count).indices
    return candidates.take_along_dim(kept[..., None], 2)


STARTS = {"k-means++": plus_plus, "kmeans++": plus_plus, "random": random_rows, "uniform": uniform_in_box}
