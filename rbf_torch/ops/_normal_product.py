"""ZᵀW(Zv) for the Gaussian matrix Z: the product of the normal equations, which makes each tile once."""

import torch
from torch import Tensor

from rbf_torch.ops._blocks import Blocks
from rbf_torch.ops._devices import wide_dtype, without_autocast
from rbf_torch.ops._distances import LOG2_E, lifted
from rbf_torch.ops._fusing import kernels_for
from rbf_torch.ops._gaussian_products import gaussian_product, gaussian_transposed_product
from rbf_torch.ops._tiles import row_tiles

_WIDE = 32  # from here on the products outweigh the passes over a panel, and taller panels are faster
_PANELS_IN_A_SUM = 8  # before it moves to float64


@torch.no_grad()
def gaussian_normal_product(
    x: Tensor,
    mu: Tensor,
    gamma: Tensor,
    projection: Tensor | None,
    v: Tensor,
    offset: Tensor,
    weights: Tensor | None = None,
    *,
    fused: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """With t = weights·(Zv − offset) for v (M, k) and offset (k,): Zᵀt (M, k) and Σt (k,), summed in float64.

    >>> x = torch.tensor([[0.0], [1.0]])
    >>> gaussian_normal_product(x, x[:1], torch.ones(1, 1), None, torch.ones(1, 1), torch.zeros(1))
    (tensor([[1.1353]], dtype=torch.float64), tensor([1.3679], dtype=torch.float64))
    """
    wide = wide_dtype(mu.device)
    weights = mu.new_ones(len(x)) if weights is None else weights.to(mu.dtype)
    sums, totals = v.new_zeros(v.mT.shape, dtype=wide), v.new_zeros(v.shape[1], dtype=wide)
    vectors, offset = v.mT.to(mu.dtype).contiguous(), offset.to(mu.dtype)[:, None]
    with without_autocast(mu.device):
        for tile in row_tiles(len(x), x.shape[1] + len(vectors), mu.device):
            if kernels_for(fused, mu) is None:
                terms = _add_panels(
                    sums, *lifted(x[tile], mu, gamma * -LOG2_E, projection), vectors, offset, weights[tile]
                )
            else:
                terms = (gaussian_product(x[tile], mu, gamma, projection, v, fused=True).mT - offset) * weights[tile]
                sums += gaussian_transposed_product(x[tile], mu, gamma, projection, terms.mT, fused=True).mT
            totals += terms.sum(1, dtype=wide)
    return sums.mT, totals


def _add_panels(sums: Tensor, a: Tensor, b: Tensor, vectors: Tensor, offset: Tensor, weights: Tensor) -> Tensor:
    """Add tZ to the sums for Z = 2^(a·bᵀ), a few whole rows of it at a time, and return t (k, n)."""
    blocks, terms = Blocks(a, b), []
    height = max(blocks.side**2 // len(b), 256 if a.shape[1] + len(vectors) >= _WIDE else 32)
    panels = list(zip(a.split(height), weights.split(height), strict=True))
    recent = torch.zeros_like(vectors)
    for start in range(0, len(panels), _PANELS_IN_A_SUM):
        for part, part_weights in panels[start : start + _PANELS_IN_A_SUM]:
            z = blocks.exponentials(part, blocks.b)
            terms.append(torch.addmm(offset, vectors, z.mT, beta=-1).mul_(part_weights))
            recent.addmm_(terms[-1], z)
        sums += recent
        recent.zero_()
    return torch.cat(terms, 1)
