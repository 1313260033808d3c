"""The Gaussian exp(−r²) of rows and centres, alone or with a head's weights, with gradients."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rbf_torch.ops._devices import without_autocast
from rbf_torch.ops._distances import lifted, scaled_distances
from rbf_torch.ops._linalg import inner_products
from rbf_torch.ops._products import product

LOG2_E = math.log2(math.e)
# Denormal numbers are up to 58× slower. These floors leave room for a gradient to multiply an activation.
LOWEST_POWER_OF_TWO = {torch.float32: -80.0, torch.float64: -480.0}
_UNDERFLOW_OF_FLOAT64 = -1075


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
    power = scaled_distances(x, mu, gamma * to_base_two, projection)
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


def gaussian_sum(
    x: Tensor, mu: Tensor, gamma: Tensor, projection: Tensor | None, weight: Tensor, *, normalize: bool = False
) -> Tensor:
    """`gaussian(x, ...) @ weight.T` for rows x (N, d) and weights (out, M). It has first derivatives only.

    Autograd would make three more N × M matrices on the way back. This makes one, or none for a single output.
    """
    with without_autocast(mu.device):
        rows, coefficients = lifted(x, mu, gamma * -LOG2_E, projection)
        return _WeightedExponentials.apply(rows, coefficients, weight, normalize)


class _WeightedExponentials(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, coefficients: Tensor, weight: Tensor, normalize: bool) -> Tensor:
        power = inner_products(rows, coefficients)
        z = floored_exp2_(power.sub_(power.amax(1, keepdim=True)) if normalize else power)
        if normalize:
            z /= z.sum(1, keepdim=True)
        outputs = product(z, weight.mT)
        context.save_for_backward(rows, coefficients, weight, z, outputs if normalize else None)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        rows, coefficients, weight, z, normalized_outputs = context.saved_tensors
        needs_rows, needs_coefficients, needs_weight, _ = context.needs_input_grad
        with without_autocast(z.device):
            of_weight = product(upstream.mT, z) if needs_weight else None
            if not (needs_rows or needs_coefficients):
                return None, None, of_weight, None
            scaled = upstream / LOG2_E
            if len(weight) == 1 and normalized_outputs is None:
                # The powers' gradient is z with its rows and columns scaled, so the scales can go outside.
                of_rows = product(z, coefficients * weight.mT).mul_(scaled) if needs_rows else None
                return of_rows, product((rows * scaled).mT, z).mul_(weight).mT, of_weight, None
            of_power = product(scaled, weight)
            if normalized_outputs is not None:
                of_power -= (scaled * normalized_outputs).sum(1, keepdim=True)
            of_power *= z
            of_rows = product(of_power, coefficients) if needs_rows else None
            return of_rows, product(rows.mT, of_power).mT, of_weight, None
