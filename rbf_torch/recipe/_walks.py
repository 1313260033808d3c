"""Methods with one setting to choose, which walk out from a guess for as long as validation improves."""

import math
from collections.abc import Callable, Iterator

from rbf_torch.data import Rows
from rbf_torch.fitting import neighbor_gamma
from rbf_torch.recipe._plans import Interpolation, Logistic, Neighbors, Plan, Ridge, Vote
from rbf_torch.recipe._search import Search
from rbf_torch.recipe._settings import Settings

_NEIGHBOR_COUNTS = (1, 3, 5, 9, 15, 25, 45, 75, 125)  # odd, so that two classes never tie
_FIRST_LOGISTIC_ALPHA = 1e-2
_VOTE_NARROWING = 16


class Walk:
    """`fitted` are the rows of one trial, and `ridge` is the best ridge plan where the method builds on it."""

    def __init__(self, settings: Settings, fitted: Rows, ridge: Ridge | None) -> None:
        self._plan_at: Callable[[int], Plan]
        self._patience, self._starts = 2, [0]
        alpha = None if isinstance(settings.alpha, str) else settings.alpha
        if ridge is not None:
            self._steps, self._patience = range(-4, 5) if alpha is None else range(1), 1
            start = alpha or _FIRST_LOGISTIC_ALPHA * fitted.mean_weight
            # Ridge can use very wide units and a huge β. A logistic head would take thousands of steps to get there.
            gamma = settings.gamma or max(ridge.gamma, 2 * ridge.units.starting_gamma(fitted))
            self._plan_at = lambda step: Logistic(
                n_centers=ridge.n_centers, gamma=gamma, alpha=start * 10.0**step, units=ridge.units
            )
        elif settings.method == "neighbors":
            counts = [settings.neighbors] if settings.neighbors else [k for k in _NEIGHBOR_COUNTS if k <= len(fitted)]
            self._steps, self._patience = range(len(counts)), 3
            self._plan_at = lambda step: Neighbors(k=counts[step], gamma=settings.gamma)
        elif settings.method == "vote":
            gamma = settings.gamma or neighbor_gamma(fitted.x)
            self._steps = range(1)
            if settings.gamma is None and settings.units.has_width:
                # Where rows cluster, the gaps between neighbours say nothing of the rest, so the spread is tried too.
                wide = round(math.log2(_VOTE_NARROWING * settings.units.starting_gamma(fitted) / gamma))
                self._steps = range(min(wide, 0) - 12, 9)
                self._starts += [wide] if wide < -4 else []
            self._plan_at = lambda step: Vote(gamma=gamma * 2.0**step, basis=settings.basis)
        else:  # an interpolant chooses its own width
            self._steps = range(1)
            self._plan_at = lambda step: Interpolation(
                gamma=settings.gamma, alpha=alpha or 0.0, basis=settings.basis, degree=settings.degree
            )

    def first_round(self) -> list[Plan]:
        return [self._plan_at(step) for step in self._starts]

    def plans(self, search: Search) -> Iterator[Plan]:
        """Run each before asking for the next."""
        yield from self.first_round()
        start = self._starts[-1] if search.best is search.trials[-1] else 0
        for direction in (-1, 1):
            step, misses = start + direction, 0
            while step in self._steps and misses < self._patience:
                yield self._plan_at(step)
                step, misses = step + direction, 0 if search.best is search.trials[-1] else misses + 1
