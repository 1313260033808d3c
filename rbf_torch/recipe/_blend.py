"""The default way to fit: several kinds of unit, each fitted once to all rows, blended by their held-out outputs."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.data import Outputs, Rows
from rbf_torch.fitting import Calibration
from rbf_torch.fitting.parts import Pace, Part, Problem, blend, joined, widened
from rbf_torch.nn import Model
from rbf_torch.nn.parts import Layout
from rbf_torch.recipe._held_out import HeldOut
from rbf_torch.recipe._parts import EFFORTS, PartPlan, PartPlanner
from rbf_torch.recipe._plans import Plan
from rbf_torch.recipe._result import Copies, Fit, Interrupted
from rbf_torch.recipe._search import Trial
from rbf_torch.recipe._settings import Settings
from rbf_torch.task import Task

_SHARES_OF_TIME_LEFT = {"full": 0.2, "members": 0.45, "grown": 0.7}  # in a blend, where others come after
_ROWS_FOR_TRAINING_LOSS = 1_024


@dataclass
class Blending:
    """One run. A row and its copies are fitted as one row of their weight, so none vouches for another."""

    rows: Rows
    copies: Copies | None
    task: Task
    settings: Settings
    layout: Layout
    on_trial: Callable[[Trial], None]
    on_step: Callable[[Plan, float], None]
    parts: list[Part] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.deadline, (self.method,) = self.settings.deadline(), self.settings.methods
        generator = ops.seeded(self.settings.seed)
        order = ops.permutation(self.rows.n_groups, self.rows.x.device, generator)
        self.problem = Problem.of(self.rows.merged()[order], self.task, self.layout, generator)
        self.scored = self.rows.one_of_each()[order[: self.problem.n_scored]]

    @torch.inference_mode(False)
    def run(self) -> Fit:
        trials, has_copies = list[Trial](), bool(self.copies and self.copies.dropped)
        effort, seconds = EFFORTS[self.settings.effort], max(self.deadline - time.monotonic(), 0) / 4
        try:
            for plan in PartPlanner(self.problem, effort, trials, has_copies, seconds).plans(self.method):
                if self.parts and self.method == "blend" and time.monotonic() >= self.deadline:
                    break
                self.parts.append(part := plan.fit_part(self.problem, self._pace(plan)))
                trials.append(self._trial(plan, part))
                self.on_trial(trials[-1])
        except KeyboardInterrupt:
            if not self.parts:
                raise
            raise Interrupted(self._result()) from None
        return self._result()

    def _pace(self, plan: PartPlan) -> Pace:
        """Under a time limit, a part's schedule runs by the clock wherever that is ahead of its steps."""
        started, share = time.monotonic(), _SHARES_OF_TIME_LEFT.get(plan.method, 0.9) if self.method == "blend" else 0.7
        allowed = max(share * (self.deadline - started), 1e-3)

        def pace(done: float) -> float:
            done = min(max(done, (time.monotonic() - started) / allowed), 1)
            self.on_step(plan, done)
            return done

        return pace

    @torch.no_grad()
    def _trial(self, plan: PartPlan, part: Part) -> Trial:
        problem, validation = self.problem, self._outputs(part.held_out)
        start = len(part.held_out) % problem.n_scored  # after any rows that were held out altogether
        trained = part.units.weighted_sum(problem.columns, problem.cells[start:][:_ROWS_FOR_TRAINING_LOSS], part.beta)
        losses = float(problem.loss(part.held_out)), float(problem.loss(trained + part.bias, start))
        model = Model(joined(problem, [(part, 1.0)], self.task.out_features), self.task)
        return Trial(plan, model, self.task.error(validation), *losses, validation)

    def _result(self) -> Fit:
        linear, task = self.parts[0], self.task
        candidates = self.parts if self.method == "blend" else self.parts[-1:]
        blended = blend(self.problem, [part for part in candidates if math.isfinite(part.beta.sum())])
        outputs = self._outputs(blended.held_out)
        baselines = linear.held_out[: len(outputs)], linear.bias.new_zeros(len(outputs), 1) + self.problem.constant
        scores = [task.score(outputs), *(task.score(self._outputs(baseline)) for baseline in baselines)]
        return Fit(
            network=joined(self.problem, blended.weighted, task.out_features),
            gamma=None,
            alpha=0.0,
            held_out=HeldOut(len(outputs), task.metric, *scores),
            method=self.method,
            calibration=Calibration() if task.n_classes else None,  # the blend has set the logits' scale
            held_out_outputs=outputs,
            copies=self.copies,
            task=task,
            shares=blended.shares,
        )

    def _outputs(self, held_out: Tensor) -> Outputs:
        rows = self.scored[: len(held_out)]
        return rows.with_outputs(widened(held_out, self.task.out_features).to(rows.y.dtype))
