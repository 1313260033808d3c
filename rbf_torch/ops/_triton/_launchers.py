"""Block sizes, grids and outputs for the Triton kernels. Importing this imports Triton."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from rbf_torch.ops._gaussian import LOWEST_POWER_OF_TWO
from rbf_torch.ops._triton import _kernels

IS_INTERPRETED = not isinstance(_kernels.largest_products, triton.JITFunction)
# Enough to fill a large GPU several times. It is fixed, so the order of a sum depends on the shapes alone.
_PROGRAMS = 1024
_LEAST_STEPS = 8  # blocks for a program, so that starting it and storing its sums cost little


def largest_products(rows: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """`ops.largest_products` in one kernel."""
    (batch, n_groups, k, width), n_rows = groups.shape, rows.shape[1]
    values = rows.new_empty(batch, n_groups, n_rows)
    indices = torch.empty_like(values, dtype=torch.int64)
    settings = _settings(width)
    grid = (batch * n_groups * triton.cdiv(n_rows, settings["BLOCK_A"]),)
    tensors = rows.contiguous(), groups.contiguous(), values, indices
    n_steps = triton.cdiv(k, settings["BLOCK_B"])
    _launch(_kernels.largest_products, grid, tensors, (n_rows, k, n_groups), n_steps, settings)
    return values, indices


def exponentials_times(a: Tensor, b: Tensor, v: Tensor) -> Tensor:
    """2^(a·bᵀ) @ v for a (n, D), b (m, D) and v (m, k), in float64. Swapping a and b gives the transpose."""
    n_vectors = v.shape[1]
    settings = _settings(a.shape[1]) | {"BLOCK_V": 1 if n_vectors == 1 else 16}
    settings["LOWEST_POWER"] = LOWEST_POWER_OF_TWO[torch.float32]
    a_blocks, v_blocks = triton.cdiv(len(a), settings["BLOCK_A"]), triton.cdiv(n_vectors, settings["BLOCK_V"])
    b_blocks = triton.cdiv(len(b), settings["BLOCK_B"])
    # A short a would leave most of the GPU idle, so then b is shared out too.
    n_steps = max(triton.cdiv(b_blocks, triton.cdiv(_PROGRAMS, max(a_blocks * v_blocks, 1))), _LEAST_STEPS)
    sums = a.new_empty(triton.cdiv(b_blocks, n_steps), len(a), n_vectors, dtype=torch.float64)
    tensors = a.contiguous(), b.contiguous(), v.contiguous(), sums
    grid = a_blocks, len(sums), v_blocks
    _launch(_kernels.exponentials_times, grid, tensors, (len(a), len(b), n_vectors), n_steps, settings)
    return sums.sum(0)


def _settings(width: int) -> dict[str, Any]:
    return {
        "WIDTH": width,
        "STEP": 16,  # the least that tl.dot takes, which pads narrow rows least
        "PRECISION": "tf32x3",  # plain tf32 keeps 10 bits, too few for a difference of large products
        "BLOCK_A": 64,
        "BLOCK_B": 32,  # 64 spills on sm_80 for widths from 19 to 31
        "num_warps": 4,
        "maxnreg": 255,  # or ptxas may choose to spill, to fit more programs on a core
        "enable_fp_fusion": True,  # Triton 3.9 warns that its default will change
    }


def _launch(
    kernel: Any,
    grid: tuple[int, ...],
    tensors: tuple[Tensor, ...],
    sizes: tuple[int, ...],
    n_steps: int,
    settings: dict[str, Any],
) -> None:
    if 0 in grid:
        return
    # Triton launches on the current GPU, whichever holds the tensors.
    with torch.cuda.device_of(tensors[0]):
        # With numpy 2.4 the interpreter can only loop to a constant. A `while` would not be pipelined on a GPU.
        kernel[grid](*tensors, *sizes, tl.constexpr(n_steps) if IS_INTERPRETED else n_steps, **settings)
