"""What the recipe returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from rbf_torch.data import Outputs, Rows, row_keys
from rbf_torch.fitting import Calibration, Intervals, Score
from rbf_torch.nn import ColumnWarp, Model, RBFNetwork, SimilarityLayer
from rbf_torch.recipe._held_out import HeldOut
from rbf_torch.task import Task


@dataclass(frozen=True)
class Copies:
    """How many rows repeated another's x other than by chance."""

    dropped: int  # had its y too, and were not fitted
    grouped: int  # were fitted, but stayed with it in every split
    recurring: frozenset[int] = field(default=frozenset(), repr=False)  # keys of the x at which equal rows all count

    @classmethod
    def of(cls, given: Rows, kept: Rows) -> "Copies | None":
        if kept.n_groups == len(given):
            return None
        apart, cpu = kept.one_of_each(), torch.device("cpu")
        _, pairs, counts = row_keys(apart.x, apart.y, cpu).unique(return_inverse=True, return_counts=True)
        recurring = frozenset(row_keys(apart.x, apart.y[:, :0], cpu)[counts[pairs] > 1].unique().tolist())
        return cls(len(given) - len(kept), len(kept) - len(apart), recurring)


@dataclass(frozen=True)
class Fit:
    """The best `model`, with its parts, how it was chosen and how well it did."""

    network: RBFNetwork  # fitted on all rows
    gamma: float | None  # the geometric mean where there are several widths, and None where there is none
    alpha: float
    held_out: HeldOut | None  # None if there were too few rows
    method: str = "ridge"
    warp: ColumnWarp | None = None  # goes in front of the network
    calibration: Calibration | None = None  # from a classifier's outputs to probabilities
    held_out_outputs: Outputs | None = None  # of the model that was fitted without those rows
    scores: Sequence[Score] = ()  # of each M, γ and λ that ridge tried
    solver: str | None = None  # of the head: "direct", "cg", or None if no linear system was solved for it
    copies: Copies | None = None  # None if no row was a copy of another
    task: Task | None = None  # None stands for classes if there is a calibration, and otherwise for values
    shares: Mapping[str, float] | None = None  # of each kind of unit, in a blend
    held_out_rows: Rows | None = None  # at which `held_out_outputs` are
    baselines: Mapping[str, Tensor] | None = None  # the "linear" and "constant" outputs there

    @property
    def model(self) -> Model:
        """The `Model` of these parts. That of a single value has intervals, if rows were held out."""
        return self._model

    @cached_property
    def _model(self) -> Model:
        n_outputs, unseen = self.network.head.out_features, self.held_out_outputs
        task = self.task or Task.of(None if self.calibration is None else n_outputs, n_outputs)
        model = Model(
            self.network, task, warp=self.warp, calibration=self.calibration, alpha=self.alpha, solver=self.solver
        )
        # Intervals keep their errors in float32.
        if unseen is not None and n_outputs == 1 and (values := task.expected(unseen.values)).float().isfinite().all():
            rows = None if isinstance(self.network.layer, SimilarityLayer) else self.held_out_rows
            model.intervals = Intervals.fit(values - unseen.y, predictions=values, x=None if rows is None else rows.x)
        return model

    def predict(self, x: Tensor) -> Tensor:
        """The outputs (N, out), for classes too."""
        return self.model.predict(x)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C came once there was a model to keep. It is the best so far."""

    def __init__(self, best: Fit) -> None:
        super().__init__()
        self.best = best
