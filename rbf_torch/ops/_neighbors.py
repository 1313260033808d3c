"""The exact k nearest centres of each row."""

import math

import torch
from torch import Tensor

from rbf_torch.ops._devices import wide_dtype, without_autocast
from rbf_torch.ops._products import inner_products
from rbf_torch.ops._tiles import row_tiles

_SPARE_CANDIDATES = 3
_CENTERS_IN_A_BLOCK = 2**14


@torch.no_grad()
def nearest_rows(x: Tensor, centers: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Squared distances and indices (n, k) of the centres (M, d) nearest to each row of x (n, d), nearest first.

    Of centres at the same distance the one with the lower index comes first, on any device and for any tiles.
    A fast product shortlists a few more than k, and their distances are then found term by term. A row whose
    shortlist might be wrong, through ties or rounding, is done again with a longer one.
    """
    wide, count, dtype = wide_dtype(centers.device), k + _SPARE_CANDIDATES, torch.float32
    r2 = torch.empty(len(x), k, dtype=wide, device=x.device)
    indices = torch.empty_like(r2, dtype=torch.int64)
    open_rows = torch.arange(len(x), device=x.device)
    with without_autocast(centers.device):
        while len(open_rows):
            screen = _Screen(centers, dtype)
            is_sure = torch.empty_like(open_rows, dtype=torch.bool)
            # Many columns want many rows in a tile, or reading the centres costs more than multiplying them.
            width = min(len(centers), _CENTERS_IN_A_BLOCK) // min(max(centers.shape[1] // 128, 1), 4)
            for tile in row_tiles(len(open_rows), max(width, count), x.device):
                rows = open_rows[tile]
                r2[rows], indices[rows], is_sure[tile] = screen.nearest(x[rows], k, min(count, len(centers)))
            open_rows, count, dtype = open_rows[~is_sure], 4 * count, wide
    return r2, indices


class _Screen:
    def __init__(self, centers: Tensor, dtype: torch.dtype) -> None:
        self._centers, self._origin = centers, centers.mean(0)
        # Times [x, 1], a row of this gives (|x|² − r²) / 2.
        self._vectors = centers.new_empty(len(centers), centers.shape[1] + 1, dtype=dtype)
        shifted = self._vectors[:, :-1]
        for tile in row_tiles(len(centers), centers.shape[1], centers.device):
            shifted[tile] = centers[tile].to(torch.promote_types(centers.dtype, dtype)) - self._origin
        self._vectors[:, -1] = torch.linalg.vector_norm(shifted, dim=1).square() / -2

    def nearest(self, x: Tensor, k: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The best k of `count` candidates, and whether no other centre can be as near."""
        wide = wide_dtype(x.device)
        x = x.to(wide)
        shifted = x - self._origin
        scores, candidates = self._shortlist(torch.cat([shifted, x.new_ones(len(x), 1)], 1), count)
        candidates = candidates.sort().values
        exact = torch.empty_like(candidates, dtype=wide)
        for tile in row_tiles(count, 4 * x.numel(), x.device):
            exact[:, tile] = (self._centers[candidates[:, tile]] - x[:, None]).square_().sum(-1)
        r2, order = (part[:, :k] for part in exact.sort(stable=True))

        norms = torch.linalg.vector_norm(shifted, dim=1)
        rounding = (math.sqrt(x.shape[1]) + 4) * torch.finfo(scores.dtype).eps * (2 * norms + r2[:, -1].sqrt()) ** 2
        is_sure = (norms**2 - 2 * scores.amin(1) > r2[:, -1] + rounding) & scores.isfinite().all(1)
        return r2, candidates.gather(1, order), is_sure | (count == len(self._centers))

    def _shortlist(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        rows, found = rows.to(self._vectors.dtype), []
        for start in range(0, len(self._vectors), _CENTERS_IN_A_BLOCK):
            scores, indices = _largest(inner_products(self._vectors[start : start + _CENTERS_IN_A_BLOCK], rows), count)
            found.append((scores, indices + start))
        scores, places = torch.cat([scores for scores, _ in found], 1).topk(count, sorted=False)
        return scores, torch.cat([indices for _, indices in found], 1).gather(1, places)


def _largest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For scores (M, n), at least the `count` largest of each column and their places, as (n, count).

    `topk` is not vectorised and `amax` is. The largest values lie in the groups with the largest maxima.
    """
    n_centers, n_rows = scores.shape
    size = math.isqrt(n_centers // count)
    places = torch.arange(n_centers, device=scores.device).expand(n_rows, -1)
    if size < 2:
        return scores.mT, places
    grouped = n_centers - n_centers % size
    groups = scores[:grouped].view(-1, size, n_rows).amax(1).mT.contiguous().topk(count, sorted=False).indices
    members = torch.cat([(size * groups[:, :, None] + places[0, :size]).flatten(1), places[:, grouped:]], 1)
    values, best = scores.mT.gather(1, members).topk(count, sorted=False)
    return values, members.gather(1, best)
