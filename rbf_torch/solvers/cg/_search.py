"""The choice of λ by generalised cross-validation, on the way to the solution.

The leverages that this needs come from targets of pure noise, which are fitted beside the real ones:
the share of them that a fit explains is its mean leverage (Girard's estimate).
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch.solvers._alphas import shows_rounding
from rbf_torch.solvers.cg._iterations import Solver

_STEPS_PER_DECADE = 2
_LONGEST_JUMP = 2 * _STEPS_PER_DECADE
_TOL_TO_SCORE = 0.02
_LEAST_GAIN = 0.002  # of the error, for which a smaller λ is worth its steps


@dataclass(frozen=True)
class Path:
    alphas: list[float]  # ascending
    errors: list[float]  # estimates of generalised cross-validation
    solutions: Tensor  # (A, out, M). That of the least error is the one which meets `tol`
    converged: bool
    at_edge: bool  # the search would have gone on past the end of its range


def solve_path(solver: Solver, alphas: list[float] | None, dtype: torch.dtype, max_iter: int, tol: float) -> Path:
    """Score the given positive λ, or search for one that a model in this dtype can carry, and solve for the best.

    It has converged when its estimate of the objective's excess over the least is under tol² times the objective.
    """
    if alphas is not None and len(alphas) == 1:
        solver.limit = max_iter
        converged = solver.finish(alphas[0], tol)
        return Path(alphas, [solver.error(alphas[0])], solver.solution(alphas[0])[None], converged, at_edge=False)
    while True:
        solver.limit = solver.n_iter + math.ceil((max_iter - solver.n_iter) * 3 / 4)
        search = _Search(solver, dtype)
        at_edge = search.descend() if alphas is None else search.score_all(alphas)
        solver.limit, was_in_float32 = max_iter, solver.in_float32
        converged = solver.finish(search.best, tol)
        if not (was_in_float32 and solver.was_misled) or solver.n_iter >= max_iter:
            break
    tried = sorted(search.errors)
    solutions = {**search.solutions, search.best: solver.solution(search.best)}
    return Path(
        alphas=tried,
        errors=[search.errors[alpha] for alpha in tried],
        solutions=torch.stack([solutions[alpha] for alpha in tried]),
        converged=converged and search.is_complete,
        at_edge=at_edge,
    )


class _Search:
    """The values of λ that have been solved well enough to score."""

    def __init__(self, solver: Solver, dtype: torch.dtype) -> None:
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

    def descend(self) -> bool:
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
        self.is_complete = self._solver.converge(alpha, _TOL_TO_SCORE, waits_for_noise=True)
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
