"""The whole recipe: choose on most rows, score on the rest, then fit on all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch import checks, ops
from rbf_torch.data import Rows, distinct_rows
from rbf_torch.errors import InputError, warn
from rbf_torch.fitting import Calibration, Score, Selection, calibrate, left_out_outputs
from rbf_torch.nn import ColumnWarp, RBFNetwork
from rbf_torch.recipe._closed_form import choose_ridge, refit_ridge
from rbf_torch.recipe._copies import Copies
from rbf_torch.recipe._held_out import HeldOut, score_held_out
from rbf_torch.recipe._plans import Gradient, Hybrid, Interpolation, Model, Plan, Ridge
from rbf_torch.recipe._search import Search, Trial
from rbf_torch.recipe._settings import Settings
from rbf_torch.recipe._shortlist import Shortlist
from rbf_torch.recipe._walks import Walk
from rbf_torch.solvers import Job

_FEWEST_ROWS_TO_HOLD_OUT = 10
_MOST_HELD_OUT_ROWS = 20_000
_FEWEST_ROWS_TO_COMPARE_METHODS = 40
_ENOUGH_ROWS_TO_CALIBRATE = 1_000
_MOST_ROWS_TO_TUNE_RIDGE = 8_000  # where it is one method of several


@dataclass(frozen=True)
class Fit:
    network: RBFNetwork  # fitted on all rows
    gamma: float | None  # the geometric mean where there are several widths, and None where there is none
    alpha: float
    held_out: HeldOut | None  # None if there were too few rows
    method: str = "ridge"
    warp: ColumnWarp | None = None  # goes in front of the network
    calibration: Calibration | None = None  # from a classifier's outputs to probabilities
    held_out_outputs: Rows | None = None  # in place of x, of the model that was fitted without those rows
    scores: Sequence[Score] = ()  # of each M, γ and λ that ridge tried
    solver: str | None = None  # of the head: "direct", "cg", or None if no linear system was solved for it
    copies: Copies | None = None  # None if no row was a copy of another

    def predict(self, x: Tensor) -> Tensor:
        return Model(self.network, self.warp).predict(x)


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
    sample_weight: Tensor | None = None,
    progress: Callable[[Score], None] | None = None,
    on_trial: Callable[[Trial], None] = lambda trial: None,
    on_step: Callable[[Plan, float], None] = lambda plan, done: None,
    on_choice: Callable[[Plan], None] = lambda plan: None,
) -> Fit:
    """The best network for scaled rows x (N, d), or for the code points of strings.

    No row is validated by its own copy. Copies are fitted once, unless there are weights or a setting counts rows.

    Args:
        y: Targets (N,) or (N, out), whose columns are on like scales. With `n_classes`, class numbers (N,) from 0.
        sample_weight: (N,) weights of the rows in the fit, in every score and in the calibration. 0 drops a row.
        progress: Called with ridge's best validation score at each number of centres.
        on_trial: Called with each plan's validation score.
        on_step: Called as a plan is fitted, with the share that is done.
        on_choice: Called with the winner, before it is fitted on all rows.

    Raises:
        Interrupted: A KeyboardInterrupt that holds the best model so far.
    """
    x, y = checks.as_rows("x", x), checks.as_tensor("y", y).detach()
    settings.require_fitting(len(x), n_classes, y.numel() // len(x))
    given = as_rows(x, y, n_classes, torch.device(settings.device), sample_weight)
    rows = given.grouped(drop_copies=not settings.counts_copies, exact=settings.units.takes_strings)
    job = _Job(rows, Copies.of(given, rows), n_classes is not None, settings, progress, on_trial, on_step, on_choice)
    best = job.best()
    if settings.method == "interpolate" and len(rows) < len(given):
        warn(f"{len(given) - len(rows):,} row(s) repeat an earlier one, so the interpolant passes through them once.")
    if isinstance(settings.n_centers, int) and (used := best.network.layer.n_centers) < settings.n_centers:
        warn(f"Using {used:,} centres, not {settings.n_centers:,}: there are no more distinct rows.")
    return best


@dataclass
class _Job:
    rows: Rows
    copies: Copies | None
    classify: bool
    settings: Settings
    progress: Callable[[Score], None] | None
    on_trial: Callable[[Trial], None]
    on_step: Callable[[Plan, float], None]
    on_choice: Callable[[Plan], None]

    def __post_init__(self) -> None:
        self.generator = torch.Generator().manual_seed(self.settings.seed % 2**64)
        self.scores: Sequence[Score] = ()
        n_rows = self.rows.n_groups
        n_held_out = min(n_rows // 5, _MOST_HELD_OUT_ROWS) if n_rows >= _FEWEST_ROWS_TO_HOLD_OUT else 0
        self.fitted, self.held_out = self.rows.split(n_held_out, self.classify, self.generator)
        if not self._suffice(self.fitted):
            self.fitted, self.held_out = self.rows, self.rows[:0]

    def best(self) -> Fit:
        methods = self.settings.methods
        fewest = _FEWEST_ROWS_TO_COMPARE_METHODS if self._learns_centers else _FEWEST_ROWS_TO_HOLD_OUT
        if self.fitted.n_groups >= fewest and methods != ["ridge"]:
            search = Search(self.fitted, self.classify, self.generator, self.on_step)
            if all(self._suffice(rows) for rows, _ in search.folds):
                return self._searched(search)
        if "ridge" in methods:
            return self._ridge_alone()
        plan = self._candidates(self.fitted, 1).first_round()[0]
        return self._result(plan, self._repeated(plan, self.rows), self._repeated(plan, self.fitted), [])

    @property
    def _learns_centers(self) -> bool:
        return self.settings.method in ("auto", "hybrid", "gradient")

    def _suffice(self, rows: Rows) -> bool:
        """A model that needs nearly all rows goes without validation, and any refusal then speaks of them all."""
        fewest = self.settings.fewest_distinct_rows(rows.x.shape[1])
        return fewest <= len(rows) and len(distinct_rows(rows.x, fewest)) == fewest

    def _ridge_alone(self) -> Fit:
        plan, chosen = self._chosen_ridge(self.fitted)
        unseen = []
        job = Job(chosen.n_centers, self.rows.y.shape[1], self.rows.x.device, penalty=plan.units.penalty)
        if self.classify and len(self.held_out) < _ENOUGH_ROWS_TO_CALIBRATE and job.fits_directly():
            outputs = left_out_outputs(chosen.network, self.fitted.merged(), plan.alpha, plan.units.penalty)
            unseen.append(self.fitted.one_of_each().with_x(outputs))
        return self._result(plan, refit_ridge(self.rows, plan, chosen, self.generator), Model(chosen.network), unseen)

    def _searched(self, search: Search) -> Fit:
        training_rows, n_folds = search.folds[0][0], len(search.folds)
        try:
            if "ridge" in self.settings.methods:
                self.on_trial(search.run(self._quick_ridge(self.fitted if n_folds > 1 else training_rows)))
            for plan in self._candidates(training_rows, n_folds).plans(search):
                self.on_trial(search.run(plan))
            winner = search.best
            self.on_choice(winner.plan)
            scored = winner.model if n_folds == 1 else self._repeated(winner.plan, self.fitted)
            return self._result(winner.plan, self._repeated(winner.plan, self.rows), scored, [winner.validation])
        except KeyboardInterrupt:
            if not search.salvage():
                raise
            best = search.best
            raise Interrupted(self._result(best.plan, best.model, best.model, [best.validation])) from None

    def _candidates(self, rows: Rows, n_folds: int) -> Shortlist | Walk:
        if self._learns_centers:
            return Shortlist(self.settings, self.classify, len(self.rows), rows, n_folds)
        if self.settings.method != "logistic":
            return Walk(self.settings, rows.one_of_each(), None)
        return Walk(self.settings, rows, self._quick_ridge(self.fitted if n_folds > 1 else rows))

    def _quick_ridge(self, rows: Rows) -> Ridge:
        sample = rows[:_MOST_ROWS_TO_TUNE_RIDGE]
        if self.classify and (sample.y == rows.y[0]).all():  # the other classes are that rare
            sample = Rows.joined([sample, rows[(rows.y != rows.y[0]).any(1)][:_MOST_ROWS_TO_TUNE_RIDGE]])
        return self._chosen_ridge(sample)[0]

    def _chosen_ridge(self, rows: Rows) -> tuple[Ridge, Selection]:
        plan, chosen = choose_ridge(rows, self.settings, self.classify, self.generator, self.progress)
        self.scores = chosen.scores
        return plan, chosen

    def _repeated(self, plan: Plan, rows: Rows) -> Model:
        return plan.fit(rows, self.generator, lambda _, done: self.on_step(plan, done))

    def _result(self, plan: Plan, model: Model, scored: Model, unseen: list[Rows]) -> Fit:
        """`scored` has not seen the held-out rows. `unseen` holds more outputs at rows that a model had not seen."""
        scores = calibration = at_held_out = None
        if len(self.held_out):
            at_held_out = scored.at(self.held_out)
            has_columns = not self.settings.units.takes_strings
            scores = score_held_out(at_held_out.x, self.fitted, self.held_out, self.classify, has_columns)
            unseen = [*unseen, at_held_out]
        if self.classify:
            calibration = Calibration()
            if unseen:
                outputs = Rows.joined([rows.with_x(rows.x.cpu().double()) for rows in unseen])
                calibration = calibrate(outputs.x, outputs.y.argmax(1), sample_weight=outputs.weights)
        for doubt in model.doubts:
            warn(doubt, depth=4)
        gamma = self._gamma(plan, model)
        return Fit(
            model.network,
            gamma,
            model.alpha,
            scores,
            plan.method,
            model.warp,
            calibration,
            at_held_out,
            self.scores,
            model.solver,
            self.copies,
        )

    def _gamma(self, plan: Plan, model: Model) -> float | None:
        if isinstance(plan, Hybrid | Gradient) or (isinstance(plan, Interpolation) and plan.may_narrow):
            return model.network.layer.log_gamma.mean().exp().item()
        return plan.gamma if self.settings.units.has_width else self.settings.gamma


def as_rows(
    x: Tensor, y: Tensor, n_classes: int | None, device: torch.device, sample_weight: Tensor | None = None
) -> Rows:
    """The rows of positive weight."""
    checks.as_targets(y, len(checks.as_rows("x", x)), None if n_classes is None else 1)
    # The best closed-form models often pair wide units with a tiny λ, which float32 cannot carry.
    x, weights = x.to(ops.wide_dtype(device)).to(device), None
    if sample_weight is not None:
        weights = checks.as_weights(sample_weight, (len(x),)).to(x)
        checks.require_some_weight(weights.sum())
    if n_classes:
        rows = Rows.of_classes(x, checks.as_class_numbers(y, n_classes).to(device), n_classes, weights)
    else:
        rows = Rows(x, y.to(x.dtype).to(device).reshape(len(x), -1), weights)
    if weights is not None:
        rows = rows[weights > 0]
        if n_classes and (rows.y == rows.y[0]).all():
            raise InputError("Only one class has any weight. Give rows of another class a weight above zero.")
    return rows
