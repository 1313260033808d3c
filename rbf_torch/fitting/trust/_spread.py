"""How large the error tends to be at a row, from the prediction there and from the row itself."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from rbf_torch import checks
from rbf_torch.errors import InputError
from rbf_torch.solvers import factorize

_ROWS_FOR_A_KNOT, _MOST_KNOTS = 150, 20
_SHARE = 0.9  # of the errors that lie within the spread, which is the level that is asked for most
_WILDEST_RATIO = 5.0  # of an error to its expected size. A few larger ones would set the slopes
_MOST_INPUTS = 256
_REACH = 3.0  # of an input, in standard deviations, and of the logarithm of what the inputs add


@dataclass(frozen=True)
class Spread:
    """s(p)·exp(w·[x, |x|] + c) at a prediction p and scaled inputs x. s is linear between knots, and flat beyond."""

    knots: Tensor  # (K,) predictions, ascending
    sizes: Tensor  # (K,) s at each
    slopes: Tensor  # (2d + 1,) w and then c, or empty

    def __post_init__(self) -> None:
        checks.require_finite("The spread", torch.cat([self.knots, self.sizes, self.slopes]))
        if self.knots.shape != self.sizes.shape or (self.knots.diff() <= 0).any() or not self.sizes.min() > 0:
            raise InputError("A spread needs ascending knots, with a positive size at each. Use Spread.fit.")

    @classmethod
    def fit(cls, errors: Tensor, predictions: Tensor, x: Tensor | None) -> tuple[Self, Tensor] | None:
        """The spread, and its values (N,) at these held-out rows without their own part in w. None for few rows."""
        errors, predictions = errors.abs().cpu().double(), predictions.cpu().double()
        if len(errors) < 2 * _ROWS_FOR_A_KNOT or not errors.any():
            return None
        slopes, factors = errors[:0], torch.ones_like(errors)
        if x is not None and x.shape[1] <= _MOST_INPUTS:
            ratios = errors / cls(*_by_prediction(errors, predictions), slopes)(predictions)
            slopes, factors = _by_inputs(ratios / ratios.mean(), _terms(x))
        knots, sizes = _by_prediction(errors / factors, predictions)
        return cls(knots, sizes, slopes), factors * cls(knots, sizes, slopes[:0])(predictions)

    def __call__(self, predictions: Tensor, x: Tensor | None = None) -> Tensor:
        """(N,) in float64 on the CPU."""
        sizes = torch.from_numpy(np.interp(predictions.cpu().numpy(), self.knots.numpy(), self.sizes.numpy()))
        if x is None or not len(self.slopes):
            return sizes
        return sizes * _factors(_terms(x) @ self.slopes[:-1] + self.slopes[-1])


def _by_prediction(errors: Tensor, predictions: Tensor) -> tuple[Tensor, Tensor]:
    bins = predictions.argsort(stable=True).tensor_split(min(len(errors) // _ROWS_FOR_A_KNOT, _MOST_KNOTS))
    knots, which = torch.stack([predictions[rows].median() for rows in bins]).unique(return_inverse=True)
    sizes = torch.stack([errors[rows].quantile(_SHARE) for rows in bins]).clamp_min(1e-3 * errors.mean())
    return knots, which.bincount(sizes) / which.bincount()


def _by_inputs(ratios: Tensor, terms: Tensor) -> tuple[Tensor, Tensor]:
    """Gamma regression, by a few steps of ridge whose λ leaves nothing if the inputs say nothing.

    The factors leave one out.
    """
    logs, alphas = torch.zeros_like(ratios), torch.logspace(1, 7, 13, dtype=ratios.dtype, device=ratios.device)
    for _ in range(3):
        y = (logs + (ratios / _factors(logs)).clamp_max(_WILDEST_RATIO) - 1)[:, None]
        path = factorize([(terms, y, None)], terms.shape[1], 1, y.device)
        alpha = alphas[path.generalized_errors(alphas).argmin(), None]
        logs = path.leave_one_out(terms, y, None, alpha).flatten()
    return torch.cat([part.flatten() for part in path.solve(alpha)]), _factors(logs)


def _terms(x: Tensor) -> Tensor:
    x = x.cpu().double().clamp(-_REACH, _REACH)
    return torch.cat([x, x.abs()], 1)


def _factors(logs: Tensor) -> Tensor:
    return logs.clamp(-_REACH, _REACH).exp()
