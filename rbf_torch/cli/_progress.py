"""What fit shows while it works."""

import time

from rbf_torch.cli._terminal import amount, note, passing_note
from rbf_torch.fitting import Score
from rbf_torch.recipe import Plan, Trial


class Progress:
    """`unit` is the target's scale, or None for classes."""

    def __init__(self, unit: float | None, started: float) -> None:
        self._unit, self._started, self._percent = unit, started, -1
        self.trials: list[Trial] = []

    def ridge_score(self, best: Score) -> None:
        self._scored(best.n_centers, f"gamma {best.gamma:<9.3g} alpha {best.alpha:<9.2g}", best.error)

    def trial(self, trial: Trial) -> None:
        self.trials.append(trial)
        self._scored(trial.model.network.layer.n_centers, f"{_named(trial.plan):<31}", trial.error)

    def step(self, plan: Plan, done: float) -> None:
        if (percent := int(100 * done)) != self._percent:
            self._percent = percent
            passing_note(f"{percent:6}%  {_named(plan)}")

    def choice(self, plan: Plan) -> None:
        note(f"Fitting the best ({_named(plan)}) on all rows. Ctrl-C keeps the best model so far.")

    def _scored(self, n_centers: int, details: str, error: float) -> None:
        score = f"accuracy {1 - error:.1%}" if self._unit is None else f"RMSE {amount(self._unit * error**0.5)}"
        note(f"{n_centers:7,} centres  {details} validation {score}  ({time.perf_counter() - self._started:.1f} s)")


def _named(plan: Plan) -> str:
    return f"{plan.method}, {plan.style}"
