"""Scaled squared distances r² = Σ_j γ_mj (x_j − μ_mj)², and their Gaussian, from one matrix product."""

import math

import torch
from torch import Tensor

from rbf_torch.ops._devices import wide_dtype, without_autocast
from rbf_torch.ops._products import inner_products

LOG2_E = math.log2(math.e)
# Denormal numbers are up to 58× slower. These floors leave room for a gradient to multiply an activation.
LOWEST_POWER_OF_TWO = {torch.float32: -80.0, torch.float64: -480.0}
_UNDERFLOW_OF_FLOAT64 = -1075


def squared_distances(x: Tensor, mu: Tensor, gamma: Tensor | None = None, projection: Tensor | None = None) -> Tensor:
    """r² between rows x (..., d) and centres mu (M, d), as (..., M).

    Args:
        gamma: Widths of shape (1 or M, 1 or d), or None for the plain squared distance.
        projection: A (d, d) map applied to both sides first.
    """
    r2 = _scaled_distances(x, mu, mu.new_ones(1, 1) if gamma is None else gamma, projection)
    # A floor just above 0 keeps the gradient of a square root finite at a centre.
    r2.detach().clamp_min_(torch.finfo(r2.dtype).eps ** 2)
    return r2


def precise_squared_distances(x: Tensor, mu: Tensor, gamma: Tensor, projection: Tensor | None = None) -> Tensor:
    """`squared_distances` for a square root: in float64, and exactly 0 wherever it is within rounding of that."""
    wide = wide_dtype(mu.device)
    with without_autocast(mu.device):
        rows, coefficients = lifted(x, mu.to(wide), gamma.to(wide), None if projection is None else projection.to(wide))
        r2 = inner_products(rows, coefficients)
    rounding = (4 + math.sqrt(mu.shape[1])) * 4 * torch.finfo(wide).eps * coefficients.detach()[:, -1]
    r2.detach().masked_fill_(r2 <= rounding, 0.0)
    return r2


def gaussian(
    x: Tensor,
    mu: Tensor,
    gamma: Tensor,
    projection: Tensor | None = None,
    *,
    normalize: bool = False,
    keep_ratios: bool = False,
) -> Tensor:
    """exp(−r²), with the arguments of `squared_distances`.

    With `normalize`, each row sums to 1. With `keep_ratios`, a row near the floor is scaled up as a whole, and
    is still next to nothing. A sum of it then has the sign of the plain formula in float64, even if that is 0.
    """
    # The ONNX exporter rounds a Python number to float32, even in a float64 model.
    to_base_two = gamma.new_tensor(-LOG2_E) if torch.compiler.is_exporting() else -LOG2_E
    power = _scaled_distances(x, mu, gamma * to_base_two, projection)
    # A shift comes before the floor, which would otherwise make all far centres equal.
    if normalize:
        z = floored_exp2_(power - power.detach().amax(-1, keepdim=True))
        return z / z.sum(-1, keepdim=True)
    if keep_ratios:
        largest, lowest = power.detach().amax(-1, keepdim=True), LOWEST_POWER_OF_TWO[power.dtype] / 2
        is_far = largest < lowest
        power.detach().sub_(largest * is_far).add_(lowest * is_far)
        return floored_exp2_(power) * (largest > _UNDERFLOW_OF_FLOAT64)
    return floored_exp2_(power)


def gaussian_of_squared(r2: Tensor, gamma: float) -> Tensor:
    """exp(−γ·r²), for trying several widths on one set of distances."""
    return floored_exp2_(r2 * (-gamma * LOG2_E))


def floored_exp2_(power: Tensor) -> Tensor:
    # Hidden from autograd: a recorded clamp would cost a pass, and zero the curvature at a centre.
    # hardtanh_ is clamp_ with a rule for vmap.
    torch.nn.functional.hardtanh_(power.detach(), LOWEST_POWER_OF_TWO[power.dtype], 0.0)
    return power.exp2_()


def _scaled_distances(x: Tensor, mu: Tensor, gamma: Tensor, projection: Tensor | None) -> Tensor:
    with without_autocast(mu.device):
        return inner_products(*lifted(x, mu, gamma, projection))


def lifted(x: Tensor, mu: Tensor, gamma: Tensor, projection: Tensor | None) -> tuple[Tensor, Tensor]:
    """Rows [x, x², 1], and coefficients for each centre, whose products are γx² − 2γμx + γμ²."""
    # Distances don't change under a shift, and floats keep more digits near the origin.
    origin = mu.detach().mean(0)
    x, mu = (x - origin).to(mu.dtype), mu - origin
    if projection is not None:
        x, mu = x @ projection.mT, mu @ projection.mT

    if gamma.shape[1] == 1:
        squares, of_squares = (x * x).sum(-1, keepdim=True), gamma.expand(len(mu), 1)
    elif gamma.shape[0] == 1:
        squares, of_squares = (x * x * gamma[0]).sum(-1, keepdim=True), torch.ones_like(mu[:, :1])
    else:
        squares, of_squares = x * x, gamma

    scaled_mu = gamma * mu
    rows = torch.cat([x, squares, torch.ones_like(x.narrow(-1, 0, 1))], -1)
    return rows, torch.cat([-2 * scaled_mu, of_squares, (scaled_mu * mu).sum(-1, keepdim=True)], -1)
