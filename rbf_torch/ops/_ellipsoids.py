"""Squared distances under an oriented ellipsoid for each centre."""

import torch
from torch import Tensor

from rbf_torch.ops._devices import wide_dtype, without_autocast
from rbf_torch.ops._distances import scaled_distances
from rbf_torch.ops._linalg import inner_products


def ellipsoid_distances(
    x: Tensor, mu: Tensor, gamma: Tensor, projection: Tensor | None, axes: Tensor, *, precise: bool = False
) -> Tensor:
    """r² (..., M) = ‖A_m·u‖² for u = √γ_m ⊙ (x − μ_m), where the axes A are (M, rank, d).

    With fewer axes than dimensions, ‖u‖² is added, so that the ellipsoid is closed. `precise` is for a square root,
    as in `precise_squared_distances`.
    """
    dtype = wide_dtype(mu.device) if precise else mu.dtype
    mu, gamma, axes, eps = mu.to(dtype), gamma.to(dtype), axes.to(dtype), torch.finfo(dtype).eps
    with without_autocast(mu.device):
        is_full, scaled_axes = axes.shape[1] == axes.shape[2], axes * gamma.sqrt()[:, None]
        origin = mu.detach().mean(0)
        x, mu = (x - origin).to(mu.dtype), mu - origin
        if projection is not None:
            x, mu = inner_products(x, projection.to(dtype)), inner_products(mu, projection.to(dtype))
        r2 = _by_lifting(x, mu, scaled_axes) if is_full else _along_axes(x, mu, scaled_axes)
        if not is_full:
            r2 = r2 + scaled_distances(x, mu, gamma, None)
    if precise:
        sizes = ((scaled_axes.square().sum(1) + (0 if is_full else gamma)) * mu * mu).sum(1).detach()
        r2.detach().masked_fill_(r2 <= 4 * (4 + mu.shape[1]) * eps * sizes, 0.0)
    else:
        r2.detach().clamp_min_(eps**2)
    return r2


def _by_lifting(x: Tensor, mu: Tensor, axes: Tensor) -> Tensor:
    """xᵀPx − 2μᵀPx + μᵀPμ for P = AᵀA, as one product of rows [x ⊗ x, x, 1]. No batch × M × d tensor is made."""
    metric = inner_products(axes.mT, axes.mT)
    scaled_mu = (metric * mu[:, None]).sum(2)
    rows = torch.cat([(x[..., None] * x[..., None, :]).flatten(-2), x, torch.ones_like(x.narrow(-1, 0, 1))], -1)
    return inner_products(rows, torch.cat([metric.flatten(1), -2 * scaled_mu, (scaled_mu * mu).sum(1, True)], 1))


def _along_axes(x: Tensor, mu: Tensor, axes: Tensor) -> Tensor:
    """The centres go last, where the CPU vectorises the sum over a few axes."""
    coefficients = torch.cat([axes, -(axes * mu[:, None]).sum(2, True)], 2).transpose(0, 1)
    along = inner_products(torch.cat([x, torch.ones_like(x.narrow(-1, 0, 1))], -1), coefficients.flatten(0, 1))
    return (along * along).unflatten(-1, coefficients.shape[:2]).sum(-2)
