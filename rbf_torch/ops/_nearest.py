"""The search for each row's nearest centre."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from rbf_torch.ops._fusing import kernels_for
from rbf_torch.ops._products import inner_products
from rbf_torch.ops._tiles import row_tiles


def largest_products(rows: Tensor, groups: Tensor, *, fused: bool | None = None) -> tuple[Tensor, Tensor]:
    """For each row and each group of k vectors, the largest inner product and its index.

    With suitable vectors, that is the nearest centre by squared or cosine distance. A tie goes to the
    lowest index.

    Args:
        rows: (B, N, d).
        groups: (B, R, k, d).
        fused: True asks for the Triton kernel.

    Returns:
        Values and indices, both (B, R, N).
    """
    if kernels := kernels_for(fused, rows):
        return kernels.largest_products(rows, groups)
    batch, n_groups, k, _ = groups.shape
    vectors = groups.flatten(1, 2)
    values = rows.new_empty(batch, n_groups, rows.shape[1])
    indices = torch.empty_like(values, dtype=torch.int64)
    for tile in row_tiles(rows.shape[1], batch * n_groups * k, rows.device):
        products = inner_products(vectors, rows[:, tile]).view(batch * n_groups, k, -1)
        value, index = _max_by_pooling(products) if rows.device.type == "cpu" else products.max(1)
        values[..., tile] = value.view(batch, n_groups, -1)
        indices[..., tile] = index.view(batch, n_groups, -1)
    return values, indices


def _max_by_pooling(products: Tensor) -> tuple[Tensor, Tensor]:
    """`max(1)`. On the CPU that is not vectorised, and channels-last max pooling is: about 5× faster."""
    runs, k, n_rows = products.shape
    # Pooling gives each output pixel to one thread, so the rows are laid out as a strip of pixels.
    pixels = math.gcd(n_rows, 1 << (torch.get_num_threads() - 1).bit_length())
    image = products.view(runs, k, pixels, -1).permute(0, 3, 1, 2)
    value, position = functional.max_pool2d(image, (k, 1), return_indices=True)
    index = position.permute(0, 2, 3, 1).reshape(runs, n_rows).div_(pixels, rounding_mode="trunc")
    return value.permute(0, 2, 3, 1).reshape(runs, n_rows), index
