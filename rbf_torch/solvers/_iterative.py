"""Ridge by preconditioned conjugate gradients, with λ chosen on the way by generalised cross-validation.

The leverages that this needs come from targets of pure noise, which are fitted beside the real ones:
the share of them that a fit explains is its mean leverage (Girard's estimate).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch.errors import InputError
from rbf_torch.solvers._conjugate import Directions
from rbf_torch.solvers._preconditioners import IndefiniteError, Preconditioner
from rbf_torch.solvers._ridge import shows_rounding

_STEPS_PER_DECADE = 2
_LONGEST_JUMP = 2 * _STEPS_PER_DECADE
_TOL_TO_SCORE, _TOL_OF_NOISE = 0.02, 0.05
_LEAST_GAIN = 0.002  # of the error, for which a smaller λ is worth its steps
_LEAST_OBJECTIVE = 1e-8  # of Σy². A fit that is closer than this is not held to a share of its own error
_MOST_SKEW = 0.02
_MISLED = 0.1  # the true distance at which scores from products in float32 are void


@dataclass(frozen=True)
class RidgeSystem:
    """(H + λB)β = b for the outputs and then some targets of ±1. Vectors are rows, in float64.

    Either H = ZᵀWZ and b = ZᵀWy, or in the dual form H = √W·K·√W, B = I and b = √W·y. With a bias, all is centred.
    """

    multiply: Callable[[Tensor, bool], tuple[Tensor, Tensor]]  # Hv and Bv. With True, in float32 if that is faster
    preconditioner: Preconditioner
    moments: Tensor  # b, (out + noises, M)
    squares: Tensor  # Σ w·y², (out + noises,)
    n_outputs: int
    total_weight: float
    scale: float  # at least the largest eigenvalue of B⁻¹H
    z_squares: float  # Σ w·z² of a typical column
    first_alpha: float  # where a search starts
    is_dual: bool
    plain_penalty: bool  # B = I
    may_be_rough: bool


@dataclass(frozen=True)
class IterativePath:
    alphas: Tensor  # (A,) ascending
    errors: Tensor  # (A,) estimates of generalised cross-validation
    solutions: Tensor  # (A, out, M). That of the least error is the one which meets `tol`
    n_iter: int
    converged: bool
    at_edge: bool  # the search would have gone on past the end of its range


def solve_iteratively(
    system: RidgeSystem, alphas: list[float] | None, dtype: torch.dtype, max_iter: int, tol: float
) -> IterativePath:
    """Score the given positive λ, or search for one that a model in this dtype can carry, and solve for the best.

    It has converged when its estimate of the objective's excess over the least is under tol² times the objective.
    """
    solver = _Solver(system)
    while True:
        is_single = alphas is not None and len(alphas) == 1
        solver.limit = max_iter if is_single else solver.n_iter + math.ceil((max_iter - solver.n_iter) * 3 / 4)
        search = _Search(solver, dtype)
        at_edge = search.walk() if alphas is None else search.score_all(alphas)
        solver.limit, was_rough = max_iter, solver.is_rough
        converged = solver.finish(search.best, tol)
        if is_single or not (was_rough and solver.was_misled) or solver.n_iter >= max_iter:
            break
    tried = sorted(search.errors)
    solutions = {**search.solutions, search.best: solver.solution(search.best)}
    return IterativePath(
        alphas=system.moments.new_tensor(tried),
        errors=system.moments.new_tensor([search.errors[alpha] for alpha in tried]),
        solutions=torch.stack([solutions[alpha] for alpha in tried]),
        n_iter=solver.n_iter,
        converged=converged and (is_single or search.is_complete),
        at_edge=at_edge,
    )


class _Solver:
    """Takes its products in float32 for as long as they are good enough, and checks the end in float64."""

    def __init__(self, system: RidgeSystem) -> None:
        self.system, self._directions = system, Directions(system.moments, system.plain_penalty)
        self.n_iter, self.limit, self.is_rough, self.was_misled = 0, 0, system.may_be_rough, False
        self._gains: dict[float, list[Tensor]] = {}  # what each step at a λ took off the objectives

    def solution(self, alpha: float) -> Tensor:
        return self._directions.vectors(self._directions.solve(alpha)[0])[: self.system.n_outputs]

    def error(self, alpha: float) -> float:
        system, (_, explained, penalties) = self.system, self._directions.solve(alpha)
        objectives = alpha * explained if system.is_dual else system.squares - explained
        residuals = alpha**2 * penalties if system.is_dual else objectives - alpha * penalties
        floor = 1e-16 * float(system.squares[: system.n_outputs].mean())
        slack = max(float(objectives[system.n_outputs :].mean()) / system.total_weight, 1e-100)
        return max(float(residuals[: system.n_outputs].mean()), floor) / (system.total_weight * slack**2)

    def converge(self, alpha: float, tol: float, tol_of_noise: float = math.inf) -> bool:
        tolerances = torch.full_like(self.system.squares, tol_of_noise)
        tolerances[: self.system.n_outputs] = tol
        while True:
            residuals, steps, distances = self._steps(alpha)
            is_open = distances > tolerances
            if not is_open.any() or self.n_iter >= self.limit:
                return not is_open.any()
            self.n_iter += 1
            vectors, of_h, of_b = self._add(self._directions.conjugated(steps, alpha), is_open, self.is_rough)
            curvatures = (vectors * (of_h + alpha * of_b)).sum(1)
            gains = (vectors * residuals).sum(1).square() / torch.where(curvatures > 0, curvatures, torch.inf)
            self._gains.setdefault(alpha, []).append(gains)
            skew, curves_down = self._directions.last_step(alpha)
            if self.is_rough and (curves_down or not skew < _MOST_SKEW):
                self.is_rough = False
                self._recompute(alpha)
            elif curves_down and self.system.is_dual and alpha > 1e-13 * self.system.scale:
                raise IndefiniteError

    def finish(self, alpha: float, tol: float) -> bool:
        last_distance = 2 * _MISLED
        while self.is_rough:
            self.converge(alpha, max(tol, last_distance * 1e-3) * 0.8)
            self._recompute(alpha)
            distance = float(self._steps(alpha)[2][: self.system.n_outputs].max())
            if distance <= tol or self.n_iter >= self.limit:
                return distance <= tol
            self.was_misled = distance > _MISLED
            self.is_rough, last_distance = distance < last_distance / 2, distance
        return self.converge(alpha, tol)

    def _steps(self, alpha: float) -> tuple[Tensor, Tensor, Tensor]:
        """The residuals, the same after the preconditioner, and each column's distance, which `tol` bounds."""
        system, inverse = self.system, self.system.preconditioner(alpha)
        coordinates, explained, _ = self._directions.solve(alpha)
        residuals = self._directions.residuals(coordinates, alpha)
        steps = inverse.apply(residuals)
        excess = (steps * residuals).sum(1).abs() * inverse.overstatement**0.5
        # A poor preconditioner can hide what is left. The latest gains show it whatever the preconditioner is.
        if gains := self._gains.get(alpha):
            excess = excess.maximum(torch.stack(gains[-1 - len(gains) // 12 :]).sum(0))
        if not excess.isfinite().all():
            raise InputError("The activations or targets are too large for conjugate gradients. Scale x and y.")
        objectives = explained if system.is_dual else (system.squares - explained)
        floor = 0 if system.is_dual else _LEAST_OBJECTIVE * system.squares
        return residuals, steps, (excess / objectives.clamp_min(floor + 1e-300)).sqrt()

    def _add(self, vectors: Tensor, is_open: Tensor, rough: bool) -> tuple[Tensor, Tensor, Tensor]:
        lengths = vectors.norm(dim=1, keepdim=True)
        vectors = vectors * is_open[:, None] / torch.where(lengths > 0, lengths, 1.0)
        of_h, of_b = torch.zeros_like(vectors), torch.zeros_like(vectors)
        of_h[is_open], of_b[is_open] = self.system.multiply(vectors[is_open], rough)
        self._directions.add(vectors, of_h, of_b)
        return vectors, of_h, of_b

    def _recompute(self, alpha: float) -> None:
        """Start again from the solution, with its product in float64."""
        solution = self._directions.vectors(self._directions.solve(alpha)[0])
        self._directions.clear()
        self._add(solution, torch.ones_like(solution[:, 0], dtype=torch.bool), False)


class _Search:
    """The values of λ that have been solved well enough to score."""

    def __init__(self, solver: _Solver, dtype: torch.dtype) -> None:
        self._solver, self._system, self._dtype = solver, solver.system, dtype
        self.errors: dict[float, float] = {}
        self.solutions: dict[float, Tensor] = {}
        self.is_complete = True

    @property
    def best(self) -> float:
        return min(sorted(self.errors), key=self.errors.__getitem__)

    def score_all(self, alphas: list[float]) -> bool:
        for alpha in sorted(alphas, reverse=True):
            if not self._score(alpha):
                break
        return False

    def walk(self) -> bool:
        """Jump to where the directions so far promise the least error, until both neighbours are worse.

        Returns whether it ended at an edge of the range.
        """
        top = math.ceil(_STEPS_PER_DECADE * math.log10(self._system.scale))
        lowest, highest = top - 13 * _STEPS_PER_DECADE, top + 2 * _STEPS_PER_DECADE
        step = min(max(round(_STEPS_PER_DECADE * math.log10(self._system.first_alpha)), lowest), highest)
        scored: set[int] = set()
        while self._score(_alpha(step)):
            if step < highest and self._is_too_small(self.solutions[_alpha(step)]):
                lowest = step + 1
                for dropped in {step, *scored} - set(range(lowest, highest + 1)):
                    del self.errors[_alpha(dropped)], self.solutions[_alpha(dropped)]
            scored = {known for known in (step, *scored) if known >= lowest}
            best = _largest_near_least({known: self.errors[_alpha(known)] for known in scored}) if scored else step
            near = range(max(best - _LONGEST_JUMP, lowest), min(best + _LONGEST_JUMP, highest) + 1)
            below = max((known for known in scored if known < best), default=-math.inf)
            above = min((known for known in scored if known > best), default=math.inf)
            guesses = {other: self._guess(_alpha(other)) for other in near if below < other < above}
            wanted = [_largest_near_least(guesses), best + 1, best - 1]
            untried = [other for other in wanted if other in near and other not in scored]
            if not untried:
                return best in (lowest, highest)
            step = untried[0]
        return False

    def _score(self, alpha: float) -> bool:
        self.is_complete = self._solver.converge(alpha, _TOL_TO_SCORE, _TOL_OF_NOISE)
        if self.is_complete or not self.errors:
            self.errors[alpha], self.solutions[alpha] = self._solver.error(alpha), self._solver.solution(alpha)
        return self.is_complete

    def _guess(self, alpha: float) -> float:
        return math.inf if self._is_too_small(self._solver.solution(alpha)) else self._solver.error(alpha)

    def _is_too_small(self, solution: Tensor) -> bool:
        y_squares = self._system.squares[: self._system.n_outputs].sum()
        return bool(shows_rounding(solution.square().sum(), self._system.z_squares, y_squares, self._dtype))


def _alpha(step: int) -> float:
    return 10 ** (step / _STEPS_PER_DECADE)


def _largest_near_least(errors: dict[int, float]) -> int:
    least = min(errors.values())
    return max(step for step, error in errors.items() if error <= least * (1 + _LEAST_GAIN))
