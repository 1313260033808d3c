"""The whole recipe: choose on most rows, score on the rest, then fit on all."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.errors import warn
from rbf_torch.fitting import Rows, Score
from rbf_torch.nn import ColumnWarp, RBFNetwork
from rbf_torch.recipe._closed_form import choose_ridge, refit_ridge
from rbf_torch.recipe._held_out import HeldOut, score_held_out
from rbf_torch.recipe._plans import Model, Plan, Ridge
from rbf_torch.recipe._search import Search, Trial
from rbf_torch.recipe._settings import Settings
from rbf_torch.recipe._shortlist import Shortlist

_FEWEST_ROWS_TO_HOLD_OUT = 10
_MOST_HELD_OUT_ROWS = 20_000
_FEWEST_ROWS_TO_COMPARE_METHODS = 40
_MOST_ROWS_TO_TUNE_RIDGE = 8_000  # where it is one method of several


@dataclass(frozen=True)
class Fit:
    network: RBFNetwork  # fitted on all rows
    gamma: float  # the geometric mean, where there are several widths
    alpha: float
    held_out: HeldOut | None  # None if there were too few rows
    method: str = "ridge"
    warp: ColumnWarp | None = None  # goes in front of the network


class Interrupted(KeyboardInterrupt):
    """Ctrl-C came once there was a model to keep. It is the best so far, and has not seen all rows."""

    def __init__(self, best: Fit) -> None:
        super().__init__()
        self.best = best


def fit(
    x: Tensor,
    y: Tensor,
    settings: Settings,
    *,
    n_classes: int | None = None,
    progress: Callable[[Score], None] | None = None,
    on_trial: Callable[[Trial], None] = lambda trial: None,
    on_step: Callable[[Plan, float], None] = lambda plan, done: None,
    on_choice: Callable[[Plan], None] = lambda plan: None,
) -> Fit:
    """The best network for scaled rows x (N, d).

    Args:
        y: Targets (N,), or with `n_classes`, class numbers from 0.
        progress: Called with ridge's best validation score at each number of centres.
        on_trial: Called with each plan's validation score.
        on_step: Called as a plan is fitted, with the share that is done.
        on_choice: Called with the winner, before it is fitted on all rows.

    Raises:
        Interrupted: A KeyboardInterrupt that holds the best model so far.
    """
    settings.require_memory(len(x), n_classes or 1)
    rows, classify = as_rows(x, y, n_classes, torch.device(settings.device)), n_classes is not None
    generator = torch.Generator().manual_seed(settings.seed % 2**64)
    n_held_out = min(len(rows) // 5, _MOST_HELD_OUT_ROWS) if len(rows) >= _FEWEST_ROWS_TO_HOLD_OUT else 0
    fitted, held_out = rows.split(n_held_out, classify, generator)

    def result(plan: Plan, model: Model, scored: Model) -> Fit:
        scores = score_held_out(scored.predict(held_out.x), fitted, held_out, classify) if len(held_out) else None
        gamma = plan.gamma if isinstance(plan, Ridge) else model.network.layer.log_gamma.mean().exp().item()
        return Fit(model.network, gamma, model.alpha, scores, plan.method, model.warp)

    def repeated(plan: Plan, rows: Rows) -> Model:
        return plan.fit(rows, generator, lambda _, done: on_step(plan, done))

    can_compare = len(fitted) >= _FEWEST_ROWS_TO_COMPARE_METHODS
    if settings.methods == ["ridge"] or ("ridge" in settings.methods and not can_compare):
        ridge, chosen = choose_ridge(fitted, settings, classify, generator, progress)
        best = result(ridge, refit_ridge(rows, ridge, chosen, generator), Model(chosen.network))
    elif not can_compare:
        plan = Shortlist(settings, classify, len(rows), fitted, 1).first_round()[0]
        best = result(plan, repeated(plan, rows), repeated(plan, fitted))
    else:
        search = Search(fitted, classify, generator, on_step)
        training_rows = search.folds[0][0]
        try:
            if "ridge" in settings.methods:
                tuned_on = (fitted if len(search.folds) > 1 else training_rows)[:_MOST_ROWS_TO_TUNE_RIDGE]
                on_trial(search.run(choose_ridge(tuned_on, settings, classify, generator, progress)[0]))
            for plan in Shortlist(settings, classify, len(rows), training_rows, len(search.folds)).plans(search):
                on_trial(search.run(plan))
            winner = search.best
            on_choice(winner.plan)
            scored = winner.model if len(search.folds) == 1 else repeated(winner.plan, fitted)
            best = result(winner.plan, repeated(winner.plan, rows), scored)
        except KeyboardInterrupt:
            if not search.salvage():
                raise
            raise Interrupted(result(search.best.plan, search.best.model, search.best.model)) from None

    if isinstance(settings.n_centers, int) and (used := best.network.layer.n_centers) < settings.n_centers:
        warn(f"Using {used:,} centres, not {settings.n_centers:,}: there are no more distinct rows.")
    return best


def as_rows(x: Tensor, y: Tensor, n_classes: int | None, device: torch.device) -> Rows:
    # The best closed-form models often pair wide units with a tiny λ, which float32 cannot carry.
    x = x.to(ops.wide_dtype(device)).to(device)
    return Rows.of_classes(x, y.to(device), n_classes) if n_classes else Rows(x, y.to(x.dtype).to(device)[:, None])
