"""Trying plans on validation rows, and remembering the best."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from rbf_torch.data import Rows
from rbf_torch.recipe._plans import Model, Plan

_FEWEST_VALIDATION_ROWS, _MOST_VALIDATION_ROWS = 1_000, 20_000
_FOLDS = 4
_ROWS_FOR_TRAINING_LOSS = 4_000


@dataclass(frozen=True)
class Trial:
    """How a plan did on rows that it was not fitted to."""

    plan: Plan
    model: Model  # of the last fold
    error: float  # the share of wrong classes, or the mean squared error
    loss: float  # the same for values. For classes, half the Brier score at the best temperature
    training_loss: float
    validation: Rows  # with the outputs in place of x

    @property
    def rank(self) -> float:
        """Lower is better. An error rate alone is noisy, as it turns on the few rows at a boundary."""
        return self.error + self.loss


class Search:
    """Scores plans on one split of many rows, or on four folds of few."""

    def __init__(
        self, rows: Rows, classify: bool, generator: torch.Generator, on_step: Callable[[Plan, float], None]
    ) -> None:
        if rows.n_groups >= 5 * _FEWEST_VALIDATION_ROWS:
            n_validation = min(max(rows.n_groups // 8, _FEWEST_VALIDATION_ROWS), _MOST_VALIDATION_ROWS)
            self.folds = [rows.split(n_validation, classify, generator)]
        else:
            self.folds = rows.folds(_FOLDS, classify)
        self.trials: list[Trial] = []
        self._classify, self._generator, self._on_step = classify, generator, on_step
        self._unfinished: tuple[Plan, Model, int] | None = None

    @property
    def best(self) -> Trial:
        """The best by rank, of those whose error is no worse than ridge's."""
        limit = min((trial.error for trial in self.trials if trial.plan.method == "ridge"), default=torch.inf)
        return min((trial for trial in self.trials if trial.error <= limit), key=lambda trial: trial.rank)

    def run(self, plan: Plan) -> Trial:
        models = [
            plan.fit(fitted, self._generator, partial(self._watch, plan, fold))
            for fold, (fitted, _) in enumerate(self.folds)
        ]
        self.trials.append(self._scored(plan, models, self.folds))
        self._unfinished = None
        return self.trials[-1]

    def salvage(self) -> bool:
        """After Ctrl-C, let the model that was in training compete. Returns whether there is any model."""
        # One fold's score cannot be set against that of all folds.
        if self._unfinished is not None and (len(self.folds) == 1 or not self.trials):
            plan, model, fold = self._unfinished
            self.trials.append(self._scored(plan, [model], [self.folds[fold]]))
        return bool(self.trials)

    def _watch(self, plan: Plan, fold: int, model: Model, done: float) -> None:
        self._unfinished = plan, model, fold
        self._on_step(plan, (fold + done) / len(self.folds))

    def _scored(self, plan: Plan, models: list[Model], folds: list[tuple[Rows, Rows]]) -> Trial:
        unseen = Rows.joined([model.at(rows) for model, (_, rows) in zip(models, folds, strict=True)])
        seen = models[-1].at(folds[-1][0][:_ROWS_FOR_TRAINING_LOSS])
        if not self._classify:
            mse = _mse(unseen)
            return Trial(plan, models[-1], mse, mse, _mse(seen), unseen)

        # Logits and least-squares outputs can be compared only once each is on its own best scale.
        sharpness = min((2 ** (power / 2) for power in range(-8, 13)), key=partial(_brier, unseen))
        error = unseen.share(unseen.x.argmax(1) != unseen.y.argmax(1))
        return Trial(plan, models[-1], error, _brier(unseen, sharpness), _brier(seen, sharpness), unseen)


def _mse(outputs: Rows) -> float:
    return outputs.mean((outputs.x - outputs.y).square())


def _brier(outputs: Rows, sharpness: float) -> float:
    return _mse(outputs.with_x((sharpness * outputs.x).softmax(1))) * outputs.y.shape[1] / 2
