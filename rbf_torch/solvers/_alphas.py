"""The values of λ that are worth scoring, for any system whose eigenvalues are known."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rbf_torch import checks

Alpha = float | str | Sequence[float] | Tensor  # one λ, several to choose from, or "auto"

_EPSILON = torch.finfo(torch.float64).eps
_ALPHAS_PER_DECADE = 4
_TOLERATED_ROUNDING = 1e-4  # of the targets' spread


def given_alphas(alpha: Alpha) -> Tensor | None:
    """The distinct values of λ in ascending order, or None for "auto"."""
    return None if isinstance(alpha, str) else checks.as_numbers("alpha", alpha).flatten().unique()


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
