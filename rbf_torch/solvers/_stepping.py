"""What the iterative solvers share: steps in float32 for as long as those help, and a check of the end in float64."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch.errors import InputError

LEAST_OBJECTIVE = 1e-8  # of Σy². A fit that is closer than this is not held to a share of its own error
_TOL_OF_NOISE = 0.05
_MISLED = 0.1  # the true distance at which scores from products in float32 are void


@dataclass(frozen=True)
class RidgeSystem:
    """A ridge problem for the outputs and then some targets of ±1. Vectors are rows, in float64."""

    moments: Tensor  # the right-hand sides, (out + noises, M)
    squares: Tensor  # Σ w·y², (out + noises,)
    n_outputs: int
    total_weight: float
    scale: float  # at least the largest eigenvalue that λ is added to
    z_squares: float  # Σ w·z² of a typical column
    first_alpha: float  # where a search starts
    may_be_rough: bool  # whether products in float32 are allowed


class Solver(ABC):
    """Steps towards the solution at any λ, until `n_iter` reaches `limit`.

    A column's distance is the root of: its objective's excess over the least, as a share of that objective.
    """

    _rough_reach = 1e-3  # by which steps in float32 can shrink a distance

    def __init__(self, system: RidgeSystem) -> None:
        self.system, self.is_rough = system, system.may_be_rough
        self.n_iter, self.limit, self.was_misled = 0, 0, False

    def error(self, alpha: float) -> float:
        """Generalised cross-validation."""
        system, (objectives, residuals) = self.system, self._objectives_and_residuals(alpha)
        floor = 1e-16 * float(system.squares[: system.n_outputs].mean())
        slack = max(float(objectives[system.n_outputs :].mean()) / system.total_weight, 1e-100)
        return max(float(residuals[: system.n_outputs].mean()), floor) / (system.total_weight * slack**2)

    def converge(self, alpha: float, tol: float, waits_for_noise: bool = False) -> bool:
        """The targets of noise, which only `error` needs, always take part in the steps."""
        n_awaited = None if waits_for_noise else self.system.n_outputs
        tolerances = torch.full_like(self.system.squares, _TOL_OF_NOISE)
        tolerances[: self.system.n_outputs] = tol
        while True:
            distances = self._distances(alpha)
            if not distances.isfinite().all():
                raise InputError("The activations or targets are too large for conjugate gradients. Scale x and y.")
            is_open = distances > tolerances
            is_done = not is_open[:n_awaited].any()
            if is_done or self.n_iter >= self.limit:
                return is_done
            self.n_iter += 1
            self._step(alpha, is_open)

    def finish(self, alpha: float, tol: float) -> bool:
        last_distance, limit = 2 * _MISLED, self.limit
        while self.is_rough:
            self.limit = (self.n_iter + limit + 1) // 2  # should rounding stall these steps, others are left
            self.converge(alpha, max(tol, last_distance * self._rough_reach) * 0.8)
            self.limit = limit
            self._recompute(alpha)
            distance = float(self._distances(alpha)[: self.system.n_outputs].max())
            if distance <= tol or self.n_iter >= self.limit:
                return distance <= tol
            self.was_misled = distance > _MISLED
            self.is_rough, last_distance = distance < last_distance / 2, distance
        return self.converge(alpha, tol)

    @abstractmethod
    def solution(self, alpha: float) -> Tensor:
        """For the outputs, (out, M)."""

    @abstractmethod
    def _objectives_and_residuals(self, alpha: float) -> tuple[Tensor, Tensor]:
        """Of each column: the squared error with the penalty, and without it."""

    @abstractmethod
    def _distances(self, alpha: float) -> Tensor: ...

    @abstractmethod
    def _step(self, alpha: float, is_open: Tensor) -> None:
        """One product for the marked columns. It follows `_distances` at the same λ."""

    @abstractmethod
    def _recompute(self, alpha: float) -> None:
        """Start again from the solution, with its product in float64."""
