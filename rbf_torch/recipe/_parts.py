"""Which parts a blend gets, and how much work each. Sizes come from the table and never from the clock.

docs/blend.md says how they were chosen.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch

from rbf_torch.data import Rows
from rbf_torch.fitting.parts import Pace, Part, Problem, fit_full_part, fit_grown, fit_linear, fit_members, joined
from rbf_torch.nn import Model
from rbf_torch.nn.parts import LargeUnits, Layout
from rbf_torch.recipe._plans import Gradient, Plan, Watch
from rbf_torch.task import Task

_LONG_TABLE = 50_000  # rows, of which a few thousand as centres add little
_FEWEST_ROWS_FOR_A_LARGE_NETWORK = 5_000
_MANY_CLASSES = 10  # for which a member has too few centres
_FAR_BEHIND = 2.5  # times another part's held-out loss


class PartPlan(Plan):
    """One kind of unit, with all its settings."""

    gamma = None

    @abstractmethod
    def fit_part(self, problem: Problem, pace: Pace) -> Part: ...

    def fit(self, rows: Rows, task: Task, generator: torch.Generator, watch: Watch) -> Model:
        problem = Problem.of(rows.merged(), task, Layout(), generator)
        return Model(joined(problem, [(self.fit_part(problem, lambda done: done), 1.0)], task.out_features), task)


class Linear(PartPlan):
    method, style = "linear", "ridge on the columns"

    def fit_part(self, problem: Problem, pace: Pace) -> Part:
        return fit_linear(problem)


@dataclass(frozen=True)
class Full(PartPlan):
    method, style = "full", "rows as centres"
    n_centers: int
    steps: int
    batch_size: int
    recalls: bool

    def fit_part(self, problem: Problem, pace: Pace) -> Part:
        return fit_full_part(problem, pace, **vars(self))


@dataclass(frozen=True)
class Members(PartPlan):
    method, style = "members", "small networks"
    n_members: int
    n_centers: int
    steps: int
    batch_size: int

    def fit_part(self, problem: Problem, pace: Pace) -> Part:
        return fit_members(problem, pace, **vars(self))


@dataclass(frozen=True)
class Grown(PartPlan):
    method, style = "grown", "few columns each"
    n_folds: int
    rounds: int
    learning_rate: float
    hopeless: float  # a held-out loss at which to give up early

    def fit_part(self, problem: Problem, pace: Pace) -> Part:
        return fit_grown(problem, pace, **vars(self))


@dataclass(frozen=True)
class Large(PartPlan):
    """One network, trained for long on all rows but the first few."""

    method, style = "gradient", "one large network"
    n_centers: int
    steps: int

    def fit_part(self, problem: Problem, pace: Pace) -> Part:
        n_held_out, are_classes = min(max(len(problem) // 20, 500), problem.n_scored), bool(problem.task.n_classes)
        rows = Rows(LargeUnits.inputs(problem.columns, problem.cells), problem.y, problem.weights)
        plan = Gradient(
            style=self.style,
            n_centers=self.n_centers,
            gamma=None,
            alpha=0.0,
            epochs=self.steps / math.ceil((len(rows) - n_held_out) / 512),
            batch_size=512,
            learning_rate=0.03,
            basis="gaussian",
            projection=rows.x.shape[1] <= 512,
            warp="none" if are_classes else "learned" if rows.x.shape[1] <= 64 else "fixed",
            width_spread=1.5 if are_classes else 4.0,
            input_noise=0.15 * are_classes,
            weight_decay=0.1 * (not are_classes),
        )

        def watch(model: Model, done: float) -> None:
            if pace(done) >= 1:
                raise _Finished(model)

        try:
            model = plan.fit(rows[n_held_out:], problem.task, problem.generator, watch)
        except _Finished as finished:
            (model,) = finished.args
        state = model.network.layer.state_dict(prefix="layer.")
        units = LargeUnits(state | ({} if model.warp is None else model.warp.state_dict(prefix="warp.")))
        beta, bias = model.network.beta.detach(), model.network.head.bias.detach()
        return Part(units, beta, bias, model.predict(rows.x[:n_held_out]))


class _Finished(Exception):
    """Ends training from inside, with the model as it is."""


@dataclass(frozen=True)
class Effort:
    """The sizes of the parts, for a table of ordinary length."""

    rows_as_centers: int
    width_steps: int
    width_batch: int
    members: int
    member_centers: int
    member_steps: int
    grown_folds: int
    grown_rounds: int
    grown_rate: float
    large_steps: int
    numbers_in_a_part: float  # which bounds the file


EFFORTS = {
    "fast": Effort(1_024, 10, 256, 4, 32, 150, 2, 24, 0.6, 0, 4e5),
    "normal": Effort(4_096, 40, 400, 8, 48, 1_200, 4, 200, 0.2, 8_000, 4e5),
    "best": Effort(12_288, 100, 800, 16, 96, 4_000, 8, 800, 0.06, 20_000, 4e6),
}


def part_plans(
    method: str, effort: Effort, problem: Problem, losses: Mapping[str, float], *, has_copies: bool, seconds: float
) -> Iterator[PartPlan]:
    """The linear part, and then the one that `method` names, or all that suit the table.

    `losses` must have each part's held-out loss before the next is asked for. Only a time limit, in `seconds`,
    makes the rows that are centres fewer, since their solve cannot be cut short.
    """
    (n_rows, n_outputs), cells = problem.y.shape, problem.cells
    longer = math.sqrt(max(n_rows / _LONG_TABLE, 1))
    yield Linear()

    if method == "full" or (method == "blend" and n_rows <= _LONG_TABLE):
        in_file = effort.numbers_in_a_part / (cells.values.shape[1] + cells.levels.shape[1] + n_outputs + 1)
        n_centers = int(min(effort.rows_as_centers, max(in_file, 256), max(2_500 * seconds ** (1 / 3), 256)))
        yield Full(n_centers, effort.width_steps, effort.width_batch, has_copies)

    if method in ("members", "blend"):
        steps = effort.member_steps * longer * min(max(math.sqrt(n_rows / 8_000), 1 / 3), 1)
        yield Members(effort.members, effort.member_centers, round(steps), 256)

    in_file = effort.numbers_in_a_part / (24 * effort.grown_folds * (n_outputs + 5))
    if method == "grown" or (method == "blend" and in_file >= 10):
        hopeless = 2 * _FAR_BEHIND * min(losses.values()) if method == "blend" else math.inf
        yield Grown(effort.grown_folds, max(min(effort.grown_rounds, int(in_file)), 4), effort.grown_rate, hopeless)

    # Where steps and spikes are far behind, the target is smooth and detailed, and the members are too small for it.
    is_smooth = losses.get("grown", 0) > _FAR_BEHIND * losses.get("members", math.inf)
    needs_room = is_smooth or n_outputs >= _MANY_CLASSES or n_rows > _LONG_TABLE
    if method == "blend" and effort.large_steps and needs_room and n_rows >= _FEWEST_ROWS_FOR_A_LARGE_NETWORK:
        # Many inputs make each step dearer, and the network larger.
        n_inputs = len(problem.columns.numbers) + len(problem.columns.flags)
        cheaper = min(math.sqrt(48 / n_inputs), 1)
        n_centers = int(max(min(512, effort.numbers_in_a_part / (2 * n_inputs + n_outputs)), 32))
        yield Large(n_centers, round(effort.large_steps * longer * cheaper))
