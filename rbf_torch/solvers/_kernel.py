"""Square systems in a kernel matrix K, for networks whose centres are the training rows."""

import torch
from torch import Tensor

from rbf_torch.solvers._ridge import alpha_path, shifted_inverse


class KernelPath:
    """β = (K + λW⁻¹)⁻¹(y − b) for any λ, from one eigendecomposition. K may be indefinite.

    With a bias, Σβ = 0. Arguments are float64: K (N, N), which is overwritten, y (N, out) and weights (N,).
    """

    def __init__(self, kernel: Tensor, y: Tensor, weights: Tensor | None, bias: bool) -> None:
        weights = torch.ones_like(y[:, 0]) if weights is None else weights
        self.total_weight, self._roots = float(weights.sum()), weights.sqrt()
        shares = weights * (bias / self.total_weight)
        self.z_mean, self.y_mean = shares @ kernel, shares @ y
        self._size = float(weights @ kernel.diagonal().abs())
        kernel -= self.z_mean
        kernel -= (self.z_mean - shares @ self.z_mean)[:, None]
        self.eigenvalues, vectors = torch.linalg.eigh(kernel.mul_(self._roots).mul_(self._roots[:, None]))
        # The bias owns the constant direction, so that is taken out of the vectors.
        constant = shares.sqrt()
        self.vectors = vectors - constant[:, None] * (constant[None] @ vectors)
        targets = (y - self.y_mean) * self._roots[:, None]
        self._moments, self.y_squares = self.vectors.mT @ targets, targets.square().sum()

    def alphas(self, dtype: torch.dtype) -> Tensor:
        return alpha_path(self.eigenvalues, self._moments.square().sum(1), self._size, self.y_squares, dtype)

    def solve(self, alphas: Tensor) -> tuple[Tensor, Tensor]:
        """β (N, A, out) and b (A, out) for each of A values of λ."""
        beta = self._scaled_beta(alphas) * self._roots[:, None, None]
        return beta, self.y_mean - torch.tensordot(self.z_mean, beta, 1)

    def leave_one_out_errors(self, alphas: Tensor) -> Tensor:
        """For each λ, the weighted mean squared error at each row of the model that is fitted without it."""
        alphas = alphas.clamp_min(1e-13 * float(self.eigenvalues.abs().max()))
        diagonal = self.vectors.square() @ shifted_inverse(self.eigenvalues, alphas)
        residuals = self._scaled_beta(alphas) / torch.where(diagonal == 0, 1.0, diagonal)[..., None]
        return residuals.square_().mean(-1).sum(0) / self.total_weight

    def _scaled_beta(self, alphas: Tensor) -> Tensor:
        inverse = shifted_inverse(self.eigenvalues, alphas)
        return torch.tensordot(self.vectors, inverse[:, :, None] * self._moments[:, None], 1)


def solve_bordered(kernel: Tensor, border: Tensor, y: Tensor) -> tuple[Tensor, Tensor, float]:
    """β and c with Kβ + Pc = y and Pᵀβ = 0, and an estimate of the system's condition number.

    A singular system gets its minimum-norm solution.
    """
    n_rows, n_terms = border.shape
    scale = float(kernel.abs().max()) or 1.0  # so that the condition number does not depend on K's units
    system = kernel.new_zeros(n_rows + n_terms, n_rows + n_terms)
    system[:n_rows, :n_rows] = kernel
    system[:n_rows, n_rows:], system[n_rows:, :n_rows] = scale * border, scale * border.mT
    targets = torch.cat([y, y.new_zeros(n_terms, y.shape[1])])

    factors, pivots, _ = torch.linalg.lu_factor_ex(system)
    # Two steps of inverse iteration, from a vector with no pattern, come near the smallest eigenvalue.
    probe = torch.linalg.lu_solve(factors, pivots, torch.arange(len(system)).to(system).square().cos()[:, None])
    growth = torch.linalg.lu_solve(factors, pivots, probe / probe.norm()).norm()
    condition = float((growth * torch.linalg.matrix_norm(system, 1)).nan_to_num(torch.inf))
    solution = torch.linalg.lu_solve(factors, pivots, targets)
    if condition * torch.finfo(system.dtype).eps > 1:
        solution = torch.linalg.pinv(system, hermitian=True) @ targets
    return solution[:n_rows], scale * solution[n_rows:], condition
