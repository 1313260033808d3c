"""A Cholesky factor that takes the place of its matrix."""

import torch
from torch import Tensor

_PANEL = 256


def cholesky_(matrix: Tensor) -> bool:
    """Overwrite the lower triangle with L, where LLᵀ is the matrix. False if that is not positive definite.

    torch's own needs a second matrix.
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
    """rows (k, M) times (LLᵀ)⁻¹. `torch.cholesky_solve` would copy the factor on each call."""
    half = torch.linalg.solve_triangular(factor, rows.mT.to(factor.dtype), upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True).mT.to(rows.dtype)
