"""Which plans to try, and how long for.

Work is shared out by estimated cost and never by the clock, so that a seed always gives the same model.
Costs are in seconds on two slow cores. docs/training.md says how the plans were chosen.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rbf_torch.data import Rows
from rbf_torch.recipe._plans import Gradient, Hybrid, Plan
from rbf_torch.recipe._search import Search
from rbf_torch.recipe._settings import Settings

_SMALL_TABLE, _LARGE_TABLE = 2_000, 50_000  # rows
_MOST_COLUMNS_TO_LEARN_A_WARP = 32
_MOST_COLUMNS_TO_PROJECT = 512
_ROWS_PER_COLUMN_TO_MOVE_CENTERS = 20
_OVERFITTED = 1.5  # validation loss over training loss

# From the least regularised to the most.
_VALUE_STYLES: dict[str, dict[str, Any]] = {
    "free": {},
    "damped": {"weight_decay": 0.3},
    "stiff": {"weight_decay": 0.7},
}
_CLASS_STYLES = {
    "free": {"input_noise": 0.15, "width_spread": 1.5},
    "damped": {"input_noise": 0.15, "width_spread": 3.0, "weight_decay": 0.3, "dropout": 0.1},
}
# Without a projection, widths can switch off columns that are noise.
_BY_COLUMN = {"projection": False, "width_spread": 3.0, "weight_decay": 0.5, "dropout": 0.1}


class Shortlist:
    """Plans for a table of `n_rows`, each of which is tried `n_folds` times on as many rows as `fitted` has."""

    def __init__(self, settings: Settings, classify: bool, n_rows: int, fitted: Rows, n_folds: int) -> None:
        self._settings, self._classify, self._n_rows, self._n_folds = settings, classify, n_rows, n_folds
        self._n_fitted, self._n_columns, self._n_outputs = len(fitted), fitted.x.shape[1], fitted.y.shape[1]
        self._styles = _CLASS_STYLES if classify else _VALUE_STYLES
        self._is_small = n_rows < _SMALL_TABLE
        self._scale = math.sqrt(max(1, n_rows / _LARGE_TABLE))

    def plans(self, search: Search) -> Iterator[Plan]:
        """Short trials of each kind, and then more of what did best. Run each before asking for the next."""
        yield from self.first_round()
        if self._is_small:
            return
        best = search.best
        if isinstance(best.plan, Hybrid):
            yield self._larger_hybrid(best.plan)
        elif isinstance(best.plan, Gradient):
            yield self._longer_gradient(best.plan, not self._classify and best.loss > _OVERFITTED * best.training_loss)

    def first_round(self) -> list[Plan]:
        plans: list[Plan] = []
        rows_per_column = self._n_fitted / self._n_columns
        if "hybrid" in self._settings.methods:
            seconds = (0.8 if self._is_small else 2.0 / self._n_folds**0.5) * self._scale
            plans.append(self._hybrid("learned widths", 256, 25, seconds))
            if not self._is_small or rows_per_column > _ROWS_PER_COLUMN_TO_MOVE_CENTERS:
                plans.append(self._hybrid("learned centres", 64, 50, seconds))
        if "gradient" in self._settings.methods:
            styles = ["free", "damped", "by column"] if self._n_folds == 1 else ["damped", "by column"]
            if self._n_columns > _MOST_COLUMNS_TO_PROJECT:
                styles = ["by column"]
            elif self._is_small and self._settings.method == "auto":
                styles = ["damped" if rows_per_column > 50 else "by column"]
            seconds = 1.0 if self._is_small else 4.0 / self._n_folds**0.5
            plans += [self._gradient(style, 256 if self._n_folds == 1 else 128, seconds, 100) for style in styles]
        return plans

    def _hybrid(self, style: str, n_centers: int, steps: int, seconds: float) -> Hybrid:
        settings = self._settings
        size = settings.n_centers or n_centers
        m = self._count(size)
        seconds_for_row = m * (1.5e-10 * m + 3e-10 * (self._n_columns + self._n_outputs) + 2e-8)
        return Hybrid(
            style=style,
            n_centers=size,
            gamma=settings.gamma,
            alpha=settings.alpha,
            moves_centers=style != "learned widths",
            steps=steps,
            basis=settings.basis,
            most_rows=max(int(seconds / (steps * seconds_for_row)), 4 * m),
        )

    def _larger_hybrid(self, plan: Hybrid) -> Hybrid:
        return self._hybrid(
            plan.style, 2 * self._count(plan.n_centers), 2 * plan.steps, 16 / self._n_folds**0.7 * self._scale
        )

    def _gradient(self, style: str, n_centers: int, seconds: float, most_epochs: int) -> Gradient:
        settings = self._settings
        can_learn_warp = self._n_columns <= _MOST_COLUMNS_TO_LEARN_A_WARP and self._n_folds == 1
        plan = Gradient(
            style=style,
            classify=self._classify,
            n_centers=settings.n_centers or min(n_centers, max(self._n_fitted // 2, 1)),
            gamma=settings.gamma,
            alpha=0.0 if isinstance(settings.alpha, str) else settings.alpha,
            epochs=1,
            basis=settings.basis,
            batch_size=512 if self._n_fitted >= 8_000 and self._n_columns <= 64 else 256,
            learning_rate=settings.learning_rate or 0.03,
            warp="none" if style == "free" else "learned" if can_learn_warp else "fixed",
            **(_BY_COLUMN if style == "by column" else self._styles[style]),
        )
        steps_in_epoch = plan.steps(self._n_fitted)
        affordable = seconds * self._scale / self._step_seconds(plan) / steps_in_epoch
        return replace(plan, epochs=settings.epochs or min(affordable, max(most_epochs, 250 / steps_in_epoch)))

    def _longer_gradient(self, plan: Gradient, overfitted: bool) -> Gradient:
        names, style = list(self._styles), plan.style
        if overfitted and style in names[:-1]:
            style = names[names.index(style) + 1]
        seconds = 44 / (self._n_folds + (self._n_folds > 1) * 4 / 3 + self._n_rows / self._n_fitted)
        return self._gradient(style, 2 * self._count(plan.n_centers), seconds, 300)

    def _step_seconds(self, plan: Gradient) -> float:
        batch, m, d = min(plan.batch_size, self._n_fitted), self._count(plan.n_centers), self._n_columns
        overhead = 3e-3 + (plan.warp == "learned") * (7e-4 + 5e-8 * batch * d)
        layer = batch * m * (3e-9 + 1.2e-10 * (2 * d + self._n_outputs)) + 2e-8 * (batch + m) * d
        return overhead + layer + plan.projection * 6e-11 * (batch + m) * d**2

    def _count(self, n_centers: int | str) -> int:
        return self._n_fitted if isinstance(n_centers, str) else min(n_centers, self._n_fitted)
