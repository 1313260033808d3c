"""The default way to fit: several kinds of unit, each fitted once to all rows, blended by their held-out outputs."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.data import Outputs, Rows
from rbf_torch.fitting import Calibration
from rbf_torch.fitting.parts import MOST_SCORED_ROWS, Part, Problem, blend, joined, widened
from rbf_torch.nn import Model
from rbf_torch.nn.parts import Layout
from rbf_torch.recipe._held_out import HeldOut
from rbf_torch.recipe._parts import EFFORTS, PartPlan, PartPlanner
from rbf_torch.recipe._plans import Plan
from rbf_torch.recipe._result import Copies, Fit, Interrupted
from rbf_torch.recipe._scheme import Scheme
from rbf_torch.recipe._search import Trial
from rbf_torch.recipe._settings import Settings

_SHARES_OF_TIME_LEFT = {"full": 0.2, "members": 0.45, "grown": 0.7}  # in a blend, where others come after
_ROWS_FOR_TRAINING_LOSS = 1_024
_PERIODS, _FOLDS_OF_CONSTANT = 8, 5
_MANY_COPIES = 0.05  # of the rows. Then new rows may be copies too


@dataclass
class Blending:
    """One run. A row and its copies are fitted as one row of their weight, so none vouches for another."""

    rows: Rows
    copies: Copies | None
    scheme: Scheme
    settings: Settings
    layout: Layout
    on_trial: Callable[[Trial], None]
    on_step: Callable[[Plan, float], None]
    parts: dict[PartPlan, Part] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.task, self.end, (self.method,) = self.scheme.task, self.settings.deadline(), self.settings.methods
        self.generator, self.deadline = ops.seeded(self.settings.seed), self.end
        training, apart = self.rows, self.scheme.given
        if self.scheme.is_timed:
            n_later = min(max(len(self.rows) // 5, 1), MOST_SCORED_ROWS)
            training, apart = self.scheme.split(self.rows, n_later, self.generator)
            self.deadline = (time.monotonic() + self.end) / 2  # as the parts are fitted twice
        self.problem, self.scored = self._problem(training, apart)

    @torch.inference_mode(False)
    def run(self) -> Fit:
        trials, n_copies = list[Trial](), self.copies.dropped if self.copies else 0
        has_copies = n_copies >= _MANY_COPIES * len(self.rows)
        effort, seconds = EFFORTS[self.settings.effort], max(self.deadline - time.monotonic(), 0) / 4
        try:
            for plan in PartPlanner(self.problem, effort, trials, has_copies, seconds).plans(self.method):
                if self.parts and self.method == "blend" and time.monotonic() >= self.deadline:
                    break
                self.parts[plan] = part = self._fit(plan, self.problem, self.deadline)
                trials.append(self._trial(plan, part))
                self.on_trial(trials[-1])
            return self._result(refits=self.scheme.is_timed)
        except KeyboardInterrupt:
            if not self.parts:
                raise
            raise Interrupted(self._result(refits=False)) from None

    def _problem(self, rows: Rows, apart: Rows | None) -> tuple[Problem, Rows]:
        """With the rows that it scores."""
        if self.task.seeks_mean:
            fitted, scored = rows.merged(), rows.one_of_each()
        else:
            fitted = scored = replace(rows, groups=None, blocks=rows.groups if rows.blocks is None else rows.blocks)
        order = ops.permutation(len(fitted), rows.x.device, self.generator)
        fitted, scored = fitted[order], scored[order[:MOST_SCORED_ROWS]]
        if self.scheme.is_timed:
            fitted = replace(fitted, blocks=_periods(fitted))
        if apart is None:
            return Problem.of(fitted, self.task, self.layout, self.generator), scored
        scored = apart[ops.permutation(len(apart), rows.x.device, self.generator)[:MOST_SCORED_ROWS]]
        both = Rows.joined([scored.with_weights(), fitted.with_weights()])
        if fitted.blocks is not None:
            own = _periods(scored) if self.scheme.is_timed else torch.arange(len(scored), device=rows.x.device)
            both = replace(both, blocks=torch.cat([-1 - own, fitted.blocks]))
        return Problem.of(both, self.task, self.layout, self.generator, len(scored)), scored

    def _fit(self, plan: PartPlan, problem: Problem, deadline: float) -> Part:
        """Under a time limit, a part's schedule runs by the clock wherever that is ahead of its steps."""
        started, share = time.monotonic(), _SHARES_OF_TIME_LEFT.get(plan.method, 0.9) if self.method == "blend" else 0.7
        allowed = max(share * (deadline - started), 1e-3)

        def pace(done: float) -> float:
            done = min(max(done, (time.monotonic() - started) / allowed), 1)
            self.on_step(plan, done)
            return done

        if plan.stops_early or not problem.n_apart:
            return problem.shifted(plan.fit_part(problem, pace))
        # Such a part fits its scale and shift to its own held-out outputs, which must not be those that score it.
        part = problem.training.shifted(plan.fit_part(problem.training, pace))
        with torch.no_grad():
            outputs = part.units.weighted_sum(problem.columns, problem.cells[: problem.n_apart], part.beta)
        return replace(part, held_out=outputs + part.bias, n_unseen=problem.n_apart)

    @torch.no_grad()
    def _trial(self, plan: PartPlan, part: Part) -> Trial:
        problem, validation = self.problem, self._outputs(part.held_out)
        is_from_folds = not problem.n_apart and len(part.held_out) == problem.n_scored
        start = 0 if is_from_folds else len(part.held_out)  # after any rows that were never fitted
        trained = part.units.weighted_sum(problem.columns, problem.cells[start:][:_ROWS_FOR_TRAINING_LOSS], part.beta)
        losses = float(problem.loss(part.held_out)), float(problem.loss(trained + part.bias, start))
        model = Model(joined(problem, [(part, 1.0)], self.task.out_features), self.task)
        return Trial(plan, model, self.task.error(validation), *losses, validation)

    def _result(self, *, refits: bool) -> Fit:
        """It `refits` the parts that are kept, on all rows and with the same weights."""
        problem, task, parts = self.problem, self.task, [*self.parts.values()]
        candidates = parts if self.method == "blend" else parts[-1:]
        blended = blend(problem, [part for part in candidates if math.isfinite(part.beta.sum())])
        outputs, weighted = self._outputs(blended.held_out), blended.weighted
        folds = problem.folds(_FOLDS_OF_CONSTANT)
        constant = ops.matmul(folds.shares[:, : len(outputs)].mT, folds.constants)
        baselines = {"linear": parts[0].held_out[: len(outputs)], "constant": constant}
        baselines = {name: self._outputs(values).values for name, values in baselines.items()}
        if refits:
            problem, weights = self._problem(self.rows, None)[0], {id(part): weight for part, weight in weighted}
            kept = [(plan, weights[id(part)]) for plan, part in self.parts.items() if id(part) in weights]
            weighted = [(self._fit(plan, problem, self.end), weight) for plan, weight in kept]
        return Fit(
            network=joined(problem, weighted, task.out_features),
            gamma=None,
            alpha=0.0,
            held_out=HeldOut.of(outputs, baselines, task),
            method=self.method,
            calibration=Calibration() if task.n_classes else None,  # the blend has set the logits' scale
            held_out_outputs=outputs,
            copies=self.copies,
            task=task,
            shares=blended.shares,
            held_out_rows=self.scored[: len(outputs)],
            baselines=baselines,
        )

    def _outputs(self, held_out: Tensor) -> Outputs:
        rows = self.scored[: len(held_out)]
        return rows.with_outputs(widened(held_out, self.task.out_features).to(rows.y.dtype))


def _periods(rows: Rows) -> Tensor:
    """(N,) a few stretches of time, with about as many rows each. Single moments would vouch for their neighbours."""
    assert rows.blocks is not None
    return torch.searchsorted(rows.blocks.sort().values, rows.blocks) * _PERIODS // len(rows)
