"""The Gaussian matrix Z times a few vectors, without ever holding Z: Zv, Zᵀw and ZᵀW(Zv)."""

from collections.abc import Iterator

import torch
from torch import Tensor

from rbf_torch.errors import InputError
from rbf_torch.ops._blocks import add_normal_product, exponentials_times, symmetric_exponentials_times
from rbf_torch.ops._devices import row_tiles, wide_dtype, without_autocast
from rbf_torch.ops._distances import lifted
from rbf_torch.ops._gaussian import LOG2_E
from rbf_torch.ops._triton import kernels_for


@torch.no_grad()
def gaussian_product(
    x: Tensor, mu: Tensor, gamma: Tensor, projection: Tensor | None, v: Tensor, *, fused: bool | None = None
) -> Tensor:
    """`gaussian(x, mu, gamma, projection) @ v` for rows x (N, d) and v (M, k), as (N, k), without gradients.

    Each tile is computed in mu's dtype, and the tiles are summed in float64. The result has the wider of mu's
    and v's dtypes. If x is mu, symmetry halves the work. `fused=True` asks for the Triton kernel.

    >>> x = torch.tensor([[0.0], [1.0]])
    >>> gaussian_product(x, x, torch.ones(1, 1), None, torch.tensor([[1.0], [2.0]]))
    tensor([[1.7358],
            [2.3679]])
    """
    _require_vectors("v", v, len(mu), "centre")
    kernels = kernels_for(fused, mu)
    multiply = exponentials_times if kernels is None else kernels.exponentials_times
    outputs = v.new_empty(len(x), v.shape[1], dtype=torch.promote_types(mu.dtype, v.dtype))
    with without_autocast(mu.device):
        v = v.to(mu.dtype)
        if kernels is None and _is_symmetric(x, mu, gamma):
            return outputs.copy_(symmetric_exponentials_times(*lifted(x, mu, gamma * -LOG2_E, projection), v))
        for tile, rows, coefficients in _lifted_tiles(x, mu, gamma, projection, v.shape[1]):
            outputs[tile] = multiply(rows, coefficients, v)
    return outputs


@torch.no_grad()
def gaussian_transposed_product(
    x: Tensor, mu: Tensor, gamma: Tensor, projection: Tensor | None, w: Tensor, *, fused: bool | None = None
) -> Tensor:
    """`gaussian(x, mu, gamma, projection).T @ w` for w (N, k), as (M, k). The rest is as in `gaussian_product`.

    >>> x = torch.tensor([[0.0], [1.0]])
    >>> gaussian_transposed_product(x, x[:1], torch.ones(1, 1), None, torch.tensor([[1.0], [2.0]]))
    tensor([[1.7358]])
    """
    _require_vectors("w", w, len(x), "row")
    kernels = kernels_for(fused, mu)
    multiply = exponentials_times if kernels is None else kernels.exponentials_times
    sums = w.new_zeros(len(mu), w.shape[1], dtype=wide_dtype(mu.device))
    with without_autocast(mu.device):
        for tile, rows, coefficients in _lifted_tiles(x, mu, gamma, projection, w.shape[1]):
            sums += multiply(coefficients, rows, w[tile].to(mu.dtype))
    return sums.to(torch.promote_types(mu.dtype, w.dtype))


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
                terms = add_normal_product(
                    sums, *lifted(x[tile], mu, gamma * -LOG2_E, projection), vectors, offset, weights[tile]
                )
            else:
                terms = (gaussian_product(x[tile], mu, gamma, projection, v, fused=True).mT - offset) * weights[tile]
                sums += gaussian_transposed_product(x[tile], mu, gamma, projection, terms.mT, fused=True).mT
            totals += terms.sum(1, dtype=wide)
    return sums.mT, totals


def _require_vectors(name: str, vectors: Tensor, length: int, item: str) -> None:
    if vectors.ndim != 2 or len(vectors) != length:
        raise InputError(f"{name} must have shape ({length}, k), one line for each {item}, not {tuple(vectors.shape)}.")


def _lifted_tiles(
    x: Tensor, mu: Tensor, gamma: Tensor, projection: Tensor | None, n_vectors: int
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Rows and coefficients whose products are log₂ of the Gaussians, so that no copy of all of x is made."""
    for tile in row_tiles(len(x), x.shape[1] + n_vectors, mu.device):
        yield tile, *lifted(x[tile], mu, gamma * -LOG2_E, projection)


def _is_symmetric(x: Tensor, mu: Tensor, gamma: Tensor) -> bool:
    """Whether the rows are the centres, which share their widths. Comparing values would stall a GPU."""
    return len(gamma) == 1 and (x is mu or (x.device.type == "cpu" and torch.equal(x, mu)))
