"""Split conformal intervals for values."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from rbf_torch import checks
from rbf_torch.errors import InputError

_MOST_KEPT = 999


@dataclass(frozen=True)
class Intervals:
    """Of K errors at unseen rows, the k-th smallest bounds the next row's with a chance of k / (K + 1).

    >>> Intervals.fit(torch.arange(-9.0, 0.0)).half_width(0.8)
    8.0
    """

    errors: Tensor  # (K,) absolute and ascending

    def __post_init__(self) -> None:
        object.__setattr__(self, "errors", checks.as_floats("errors", self.errors))
        checks.require_finite("errors", self.errors.flatten())
        if self.errors.ndim != 1 or len(self.errors) == 0 or (self.errors.diff() < 0).any() or self.errors[0] < 0:
            raise InputError("errors must be absolute, in ascending order. Intervals.fit makes them from residuals.")

    @classmethod
    def fit(cls, residuals: Tensor) -> Self:
        """From residuals (N,) at rows that the model was not fitted to. Of many, it keeps each thousandth part."""
        residuals = checks.as_floats("residuals", residuals)
        column = checks.as_rows("residuals", residuals[:, None] if residuals.ndim == 1 else residuals, 1)
        errors = column[:, 0].cpu().abs().sort().values
        kept = min(len(errors), _MOST_KEPT)
        ranks = ((len(errors) + 1) * torch.arange(1, kept + 1) + kept) // (kept + 1)  # rounded up
        return cls(errors[ranks - 1].float())

    def half_width(self, level: float) -> float:
        """How far to go on each side of a prediction, to cover about the share `level` of the rows."""
        level = checks.as_number("level", level)
        if not 0 < level < 1:
            raise InputError(f"An interval's level is a share between 0 and 1, such as 0.9, not {level:g}.")
        count = len(self.errors)
        rank = max(math.ceil(level * (count + 1) - 1e-9), 1)
        if rank > count:
            fix = "" if count == _MOST_KEPT else ", or fit the model on more rows"
            highest = math.floor(1000 * count / (count + 1)) / 1000
            raise InputError(f"This model's held-out rows cannot vouch for {level:g}. Use at most {highest:g}{fix}.")
        return float(self.errors[rank - 1])
