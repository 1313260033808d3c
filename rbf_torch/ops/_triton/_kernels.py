"""Triton kernels. Each reduces the inner products of rows a and b a block at a time, in registers.

Matrices are contiguous. Every number is written by one program, without atomics, so results repeat exactly.
"""

# Triton reads annotations as types of its own, so pointers and sizes have none.
# ruff: noqa: ANN001, ANN202
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl


@triton.jit
def _products(a_rows, b_rows, in_a, in_b, WIDTH: tl.constexpr, STEP: tl.constexpr, PRECISION: tl.constexpr):
    """The block a·bᵀ, from pointers to the rows' starts. Rows outside the masks count as zeros."""
    # Lifting adds one or two columns. Outer products take them, to spare a whole step of padding.
    DOTTED: tl.constexpr = WIDTH - WIDTH % STEP if WIDTH % STEP <= 2 else WIDTH
    products = tl.zeros((a_rows.shape[0], b_rows.shape[0]), tl.float32)
    for start in range(0, DOTTED, STEP):
        columns = start + tl.arange(0, STEP)
        a = tl.load(a_rows[:, None] + columns[None, :], in_a[:, None] & (columns < DOTTED)[None, :], 0.0)
        b = tl.load(b_rows[None, :] + columns[:, None], in_b[None, :] & (columns < DOTTED)[:, None], 0.0)
        products = tl.dot(a, b, products, input_precision=PRECISION)
    for column in tl.static_range(DOTTED, WIDTH):
        products += tl.load(a_rows + column, in_a, 0.0)[:, None] * tl.load(b_rows + column, in_b, 0.0)[None, :]
    return products


# Left to itself, Triton would compile again for sizes that are 1 or multiples of 16.
@triton.jit(do_not_specialize=["n_a", "n_b", "n_groups", "n_steps"])
def largest_products(
    a,  # (B, n_a, WIDTH)
    b,  # (B, n_groups, n_b, WIDTH)
    values,  # (B, n_groups, n_a)
    indices,  # the same
    n_a,
    n_b,
    n_groups,
    n_steps,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_A: tl.constexpr,
    BLOCK_B: tl.constexpr,
):
    program, n_blocks = tl.program_id(0).to(tl.int64), tl.cdiv(n_a, BLOCK_A)
    group, rows = program // n_blocks, program % n_blocks * BLOCK_A + tl.arange(0, BLOCK_A)
    a_rows, in_a = a + (group // n_groups * n_a + rows) * WIDTH, rows < n_a
    best, best_index = tl.full((BLOCK_A,), -float("inf"), tl.float32), tl.zeros((BLOCK_A,), tl.int32)
    for step in range(n_steps):
        others = step * BLOCK_B + tl.arange(0, BLOCK_B)
        in_b = others < n_b
        products = _products(a_rows, b + (group * n_b + others) * WIDTH, in_a, in_b, WIDTH, STEP, PRECISION)
        value, index = tl.max(tl.where(in_b[None, :], products, -float("inf")), 1, return_indices=True)
        # A tie goes to the lowest index: tl.max takes the leftmost, and a later block must be strictly better.
        best_index = tl.where(value > best, step * BLOCK_B + index, best_index)
        best = tl.where(value > best, value, best)
    tl.store(values + group * n_a + rows, best, in_a)
    tl.store(indices + group * n_a + rows, best_index, in_a)


@triton.jit(do_not_specialize=["n_a", "n_b", "n_vectors", "n_steps"])
def exponentials_times(
    a,  # (n_a, WIDTH)
    b,  # (n_b, WIDTH)
    v,  # (n_b, n_vectors)
    sums,  # (shares, n_a, n_vectors) in float64: each share covers n_steps blocks of b
    n_a,
    n_b,
    n_vectors,
    n_steps,
    LOWEST_POWER: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_A: tl.constexpr,
    BLOCK_B: tl.constexpr,
    BLOCK_V: tl.constexpr,
):
    rows, share = tl.program_id(0).to(tl.int64) * BLOCK_A + tl.arange(0, BLOCK_A), tl.program_id(1).to(tl.int64)
    vectors = tl.program_id(2) * BLOCK_V + tl.arange(0, BLOCK_V)
    in_a, in_v = rows < n_a, vectors < n_vectors
    total = tl.zeros((BLOCK_A, BLOCK_V), tl.float64)
    for step in range(n_steps):
        others = (share * n_steps + step) * BLOCK_B + tl.arange(0, BLOCK_B)
        in_b = others < n_b
        power = _products(a + rows * WIDTH, b + others * WIDTH, in_a, in_b, WIDTH, STEP, PRECISION)
        z = tl.exp2(tl.clamp(power, LOWEST_POWER, 0.0, propagate_nan=tl.PropagateNan.ALL))
        if BLOCK_V == 1:
            part = tl.sum(z * tl.load(v + others, in_b, 0.0)[None, :], 1, keep_dims=True)
        else:
            weights = tl.load(v + others[:, None] * n_vectors + vectors[None, :], in_b[:, None] & in_v[None, :], 0.0)
            part = tl.dot(z, weights, input_precision=PRECISION)
        total += part.to(tl.float64)
    tl.store(sums + (share * n_a + rows[:, None]) * n_vectors + vectors[None, :], total, in_a[:, None] & in_v[None, :])
