"""The Gaussian layer and its head as one operation, with a backward pass written for training."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rbf_torch.ops._devices import without_autocast
from rbf_torch.ops._distances import LOG2_E, floored_exp2_, lifted
from rbf_torch.ops._products import inner_products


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
        outputs = z @ weight.mT
        context.save_for_backward(rows, coefficients, weight, z, outputs if normalize else None)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        rows, coefficients, weight, z, normalized_outputs = context.saved_tensors
        needs_rows, needs_coefficients, needs_weight, _ = context.needs_input_grad
        with without_autocast(z.device):
            of_weight = upstream.mT @ z if needs_weight else None
            if not (needs_rows or needs_coefficients):
                return None, None, of_weight, None
            scaled = upstream / LOG2_E
            if len(weight) == 1 and normalized_outputs is None:
                # The powers' gradient is z with its rows and columns scaled, so the scales can go outside.
                of_rows = (z @ (coefficients * weight.mT)).mul_(scaled) if needs_rows else None
                return of_rows, ((rows * scaled).mT @ z).mul_(weight).mT, of_weight, None
            of_power = scaled @ weight
            if normalized_outputs is not None:
                of_power -= (scaled * normalized_outputs).sum(1, keepdim=True)
            of_power *= z
            return of_power @ coefficients if needs_rows else None, (rows.mT @ of_power).mT, of_weight, None
