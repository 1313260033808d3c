"""Ridge regression from streamed sums: min Σ w_n ‖z_n β + b − y_n‖² + λ‖β‖², for many λ at once."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch import checks, distributed, ops
from rbf_torch.errors import InputError

_EPSILON = torch.finfo(torch.float64).eps
_ROWS_IN_A_MESSAGE = 64
_ALPHAS_PER_DECADE = 4
_TOLERATED_ROUNDING = 1e-4  # of the targets' spread


def shows_rounding(beta_squares: Tensor, z_squares: float, y_squares: Tensor, dtype: torch.dtype) -> Tensor:
    """A small λ can make β so large that the rounding of the activations shows in the predictions."""
    rounding = torch.finfo(torch.promote_types(dtype, torch.float32)).eps  # half precision would leave no λ
    return rounding**2 * z_squares * beta_squares > _TOLERATED_ROUNDING**2 * y_squares


def alpha_path(eigenvalues: Tensor, sizes: Tensor, z_squares: float, y_squares: Tensor, dtype: torch.dtype) -> Tensor:
    """Values of λ for a system with ‖β‖² = Σ sizes / (eigenvalues + λ)², and columns whose squares sum to z_squares."""
    # Activations that hardly vary leave only rounding in the eigenvalues, which must not set the scale.
    largest = max(float(eigenvalues.abs().max()), _EPSILON * z_squares, 1e-100)
    top = math.ceil(_ALPHAS_PER_DECADE * math.log10(largest))
    steps = torch.arange(-12 * _ALPHAS_PER_DECADE, 2 * _ALPHAS_PER_DECADE + 1, device=eigenvalues.device)
    alphas = 10 ** ((top + steps).double() / _ALPHAS_PER_DECADE)

    beta_squares = sizes @ shifted_inverse(eigenvalues.abs(), alphas).square()
    too_noisy = shows_rounding(beta_squares, z_squares, y_squares, dtype)
    return alphas[int(too_noisy[:-1].sum()) :]


def shifted_inverse(eigenvalues: Tensor, alphas: Tensor) -> Tensor:
    """1 / (s + λ) as (M, A). Directions lost in rounding get 0, so λ = 0 gives the minimum-norm β."""
    shifted = eigenvalues[:, None] + alphas
    noise = _EPSILON * max(len(shifted), 16) * eigenvalues.abs().max()
    return torch.where(shifted.abs() > noise, shifted.reciprocal(), 0.0)


@dataclass(frozen=True)
class RidgePath:
    """The factorisation ZᵀWZ = V·diag(s)·Vᵀ, which solves for any λ. With a bias, Z and y are centred.

    Under a penalty βᵀKβ, V is instead such that VᵀZᵀWZV = diag(s) and VᵀKV = I.
    """

    eigenvalues: Tensor  # s, (M,) ascending
    vectors: Tensor  # V, (M, M)
    moments: Tensor  # VᵀZᵀWy, (M, out)
    z_mean: Tensor  # (M,), zero without a bias
    y_mean: Tensor  # (out,), zero without a bias
    y_squares: Tensor  # Σ w·y² over rows and outputs
    total_weight: float
    effective_rows: float  # (Σw)² / Σw², which is N for even weights
    bias: bool

    def alphas(self, dtype: torch.dtype) -> Tensor:
        """An ascending path of λ, from the least that a model in this dtype can carry to a flat model."""
        z_squares = float(self.eigenvalues.mean() + self.total_weight * self.z_mean.square().mean())
        sizes = self.moments.square().sum(1) * self.vectors.square().sum(0)
        return alpha_path(self.eigenvalues, sizes, z_squares, self.y_squares, dtype)

    def solve(self, alphas: Tensor) -> tuple[Tensor, Tensor]:
        """β (M, A, out) and b (A, out) for each of A values of λ."""
        beta = torch.tensordot(self.vectors, self._rotated_beta(alphas), 1)
        return beta, self.y_mean - torch.tensordot(self.z_mean, beta, 1)

    def objectives(self, alphas: Tensor) -> Tensor:
        """The least value of Σ w‖zβ + b − y‖² + λ‖β‖² for each λ. It is never quite 0."""
        least = self.y_squares - self.moments.square().sum(1) @ self._inverse(alphas)
        return least.clamp_min(_EPSILON * self.y_squares + 1e-300)

    def log_determinants(self, alphas: Tensor) -> Tensor:
        """log det(I + ZᵀWZ / λ) for each positive λ."""
        return (self.eigenvalues[:, None] / alphas).log1p().sum(0)

    def inverse_matrix(self, alpha: Tensor) -> Tensor:
        """(ZᵀWZ + λI)⁻¹, of shape (M, M)."""
        return (self.vectors * self._inverse(alpha[None]).mT) @ self.vectors.mT

    def generalized_errors(self, alphas: Tensor) -> Tensor:
        """Generalised cross-validation: the mean squared error if leverage went by weight alone."""
        inverse = self._inverse(self._scorable(alphas))
        kept = self.eigenvalues[:, None] * inverse
        explained = self.moments.square().sum(1) @ (inverse * (2 - kept))
        residual = (self.y_squares - explained).clamp_min(_EPSILON * self.y_squares)
        slack = (1 - (kept.sum(0) + self.bias) / self.effective_rows).clamp_min(_EPSILON)
        return residual / (self.total_weight * len(self.y_mean) * slack.square())

    def leave_one_out(self, z: Tensor, y: Tensor, weights: Tensor | None, alphas: Tensor) -> Tensor:
        """For rows of the fit, the predictions (n, A, out) of the models fitted without each of them."""
        alphas = self._scorable(alphas)
        rotated = (z.to(self.z_mean.device) - self.z_mean) @ self.vectors
        y = y.to(self.y_mean.device, torch.float64)[:, None]
        residuals = (y - self.y_mean) - torch.tensordot(rotated, self._rotated_beta(alphas), 1)
        leverage = rotated.square_() @ self._inverse(alphas) + self.bias / self.total_weight
        if weights is not None:
            leverage *= weights.to(leverage.device)[:, None]
        return y - residuals / (1 - leverage).clamp_min(_EPSILON)[..., None]

    def _scorable(self, alphas: Tensor) -> Tensor:
        """Where a fit passes through every row, cross-validation at λ = 0 is 0 / 0. This gives its limit."""
        return alphas.clamp_min(1e-13 * self.eigenvalues[-1])

    def _rotated_beta(self, alphas: Tensor) -> Tensor:
        return self._inverse(alphas)[:, :, None] * self.moments[:, None]

    def _inverse(self, alphas: Tensor) -> Tensor:
        return shifted_inverse(self.eigenvalues, alphas)


class NormalEquations:
    """Sums rows of features and targets in float64, in O(M²) memory however many there are.

    `penalty` is a symmetric K (M, M) that makes the penalty λ·βᵀKβ. Its eigenvalues count by their size.
    """

    def __init__(
        self, n_features: int, n_outputs: int, device: torch.device, *, bias: bool = True, penalty: Tensor | None = None
    ) -> None:
        self._device = ops.solving_device(device)
        self._whitening = None if penalty is None else _whitening(penalty.to(self._device).double())
        self._n_features, self._bias = n_features, bias
        # One Gram matrix of the rows [z, y, 1] holds every sum that is needed.
        self._gram = ops.Gram(n_features + n_outputs + 1, self._device)
        self._shift: Tensor | None = None
        self._squared_weights = torch.zeros((), dtype=torch.float64, device=self._device)

    def add(self, z: Tensor, y: Tensor, weights: Tensor | None = None) -> None:
        """Add one tile: z (n, M), y (n, out) and weights (n,)."""
        rows = self._gram.new_rows(len(z))
        z = z.to(self._device)
        # Before the sums, as whitening those would magnify their rounding twice over.
        rows[:, : self._n_features] = z if self._whitening is None else z.double() @ self._whitening
        rows[:, self._n_features : -1] = y.to(self._device)
        rows[:, -1] = 1
        if weights is not None:
            weights = weights.to(self._device).double()
        if self._bias:
            self._centre(rows, weights)
        if weights is not None:
            rows *= weights.sqrt()[:, None]
        self._squared_weights += len(z) if weights is None else weights.square().sum()
        self._gram.add(rows)

    def _centre(self, rows: Tensor, weights: Tensor | None) -> None:
        """Subtract the first tile's mean, so that removing the true mean later cancels no digits."""
        if self._shift is None:
            if weights is not None and not weights.any():
                return
            self._shift = rows.mean(0) if weights is None else weights @ rows / weights.sum()
            self._shift[-1] = 0
        rows -= self._shift

    def share_whitening(self, group: distributed.Group) -> None:
        """Before any row is added: unlike machines may find other eigenvectors of the same penalty."""
        if self._whitening is not None:
            self._whitening = distributed.broadcast(self._whitening, group)

    def _sum_over_ranks(self, sums: Tensor, group: distributed.Group) -> None:
        """In place. Each rank's sums are first moved from its own shift to the mean of all rows."""
        own_shift = torch.zeros_like(sums[-1]) if self._shift is None else self._shift
        totals = distributed.summed(
            torch.cat([sums[-1] + sums[-1, -1] * own_shift, self._squared_weights[None]]), group
        )
        self._squared_weights = totals[-1]
        if self._bias and totals[-2] != 0:
            self._shift = totals[:-1] / totals[-2]
            self._shift[-1] = 0
            move = own_shift - self._shift
            sums.addr_(move, sums[-1].clone()).addr_(sums[:, -1].clone(), move)
        for start in range(0, len(sums), _ROWS_IN_A_MESSAGE):  # only the lower triangle travels
            stop = start + _ROWS_IN_A_MESSAGE
            panel = distributed.summed(sums[start:stop, :stop].clone(), group)
            sums[start:stop, :stop], sums[:start, start:stop] = panel, panel[:, :start].mT

    def factorize(self, group: distributed.Group = None) -> RidgePath:
        """The system of the rows that were added, on all ranks of the group."""
        sums, m = self._gram.matrix(), self._n_features
        if group is not None:
            self._sum_over_ranks(sums, group)
        total_weight = float(sums[-1, -1])
        checks.require_some_weight(total_weight)
        if not sums.diagonal().isfinite().all():
            raise InputError(
                "The activations or targets are too large, or are not numbers. Check that the layer's "
                "parameters and basis are finite, and scale x and y."
            )
        mean = torch.zeros_like(sums[-1])
        if self._shift is not None:
            mean = sums[-1] / total_weight
            sums -= sums[-1, :, None] * mean
            mean = mean + self._shift
        with distributed.together(group):
            eigenvalues, vectors = torch.linalg.eigh(sums[:m, :m])
        moments, z_mean = vectors.mT @ sums[:m, m:-1], mean[:m]
        if self._whitening is not None:
            lengths = self._whitening.square().sum(0)
            vectors = self._whitening @ vectors
            z_mean = self._whitening @ (z_mean / torch.where(lengths > 0, lengths, 1.0))
        return RidgePath(
            eigenvalues=eigenvalues.clamp_min(0),
            vectors=vectors,
            moments=moments,
            z_mean=z_mean,
            y_mean=mean[m:-1],
            y_squares=sums.diagonal()[m:-1].sum(),
            total_weight=total_weight,
            effective_rows=total_weight**2 / float(self._squared_weights),
            bias=self._bias,
        )


def _whitening(penalty: Tensor) -> Tensor:
    """T with TᵀKT = I. Directions that K loses in rounding get columns of zeros."""
    eigenvalues, vectors = torch.linalg.eigh(penalty)
    return vectors * shifted_inverse(eigenvalues.abs(), eigenvalues.new_zeros(1)).sqrt().mT
