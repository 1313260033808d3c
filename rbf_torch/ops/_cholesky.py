"""A Cholesky factor that takes the place of its matrix."""

import torch
from torch import Tensor

_PANEL = 256


def cholesky_(matrix: Tensor) -> bool:
    """Overwrite the lower triangle with L, where LLᵀ is the matrix. False if that is not positive definite.

    torch's own needs a second matrix, and on the CPU runs at half the speed of the products that do the work here.
    """
    failures = torch.zeros((), dtype=torch.int32, device=matrix.device)  # read at the end, so that no panel waits
    for start in range(0, len(matrix), _PANEL):
        stop = start + _PANEL
        panel = matrix[start:, start:stop]
        panel.addmm_(matrix[start:, :start], matrix[start:stop, :start].mT, alpha=-1)
        corner, failure = torch.linalg.cholesky_ex(panel[:_PANEL])
        failures |= failure
        panel[:_PANEL] = corner
        panel[_PANEL:] = torch.linalg.solve_triangular(corner.mT, panel[_PANEL:], upper=True, left=False)
    return not failures


def cholesky_solved(factor: Tensor, rows: Tensor) -> Tensor:
    """rows (k, M) times (LLᵀ)⁻¹. For a few rows, products with panels are far faster than one triangular solve."""
    solved = rows.to(factor.dtype, copy=True)
    starts = range(0, len(factor), _PANEL)
    for start in starts:
        own = slice(start, start + _PANEL)
        known = solved[:, own] - solved[:, :start] @ factor[own, :start].mT
        solved[:, own] = torch.linalg.solve_triangular(factor[own, own].mT, known, upper=True, left=False)
    for start in reversed(starts):
        own = slice(start, start + _PANEL)
        solved[:, own] = torch.linalg.solve_triangular(factor[own, own], solved[:, own], upper=False, left=False)
        solved[:, :start] -= solved[:, own] @ factor[own, :start]
    return solved.to(rows.dtype)
