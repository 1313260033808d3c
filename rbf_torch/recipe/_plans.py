"""Ways of fitting, each with all its settings, so that one can be tried on some rows and repeated on all."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from rbf_torch import nn, ops
from rbf_torch.data import Rows, distinct_rows
from rbf_torch.fitting import (
    Units,
    fit_ridge,
    interpolant,
    logistic_head,
    nearest_neighbors,
    refine,
    solved_network,
    uniform_vote,
)
from rbf_torch.nn import ColumnWarp, RBFLayer, RBFNetwork, basis_of, starting_gamma
from rbf_torch.task import Task
from rbf_torch.training import loop

_PIECES = 32
_MOST_LOGISTIC_STEPS = 600
_MOST_ROWS_FOR_KNOTS = 20_000


@dataclass(frozen=True)
class Model:
    network: RBFNetwork
    warp: ColumnWarp | None = None
    alpha: float = 0.0
    doubts: tuple[str, ...] = ()  # to warn of, if this is the model that the user gets
    solver: str | None = None  # of a head that is solved by least squares

    def predict(self, x: Tensor) -> Tensor:
        return self.network.predict(x if self.warp is None else self.warp.transform(x))

    def at(self, rows: Rows) -> Rows:
        """The rows, with the outputs in place of x."""
        return rows.with_x(self.predict(rows.x))


# Called as a fit goes on, with the unfinished model and the share of the work that is done.
Watch = Callable[[Model, float], None]


@dataclass(frozen=True, kw_only=True)
class Ridge:
    """k-means centres, one fixed width and a closed-form head."""

    method: ClassVar[str] = "ridge"
    style: ClassVar[str] = "fixed centres"
    n_centers: int | str
    gamma: float
    alpha: float
    units: Units

    def fit(self, rows: Rows, generator: torch.Generator, watch: Watch) -> Model:
        return self.fit_from(None, rows, generator)

    def fit_from(self, start: Tensor | None, rows: Rows, generator: torch.Generator) -> Model:
        """k-means goes on from the given centres, if there are as many."""
        network, fit, doubts = solved_network(
            rows, self.n_centers, self.gamma, self.alpha, self.units, start=start, generator=generator
        )
        return Model(network, alpha=self.alpha, doubts=tuple(doubts), solver=fit.solver)


@dataclass(frozen=True, kw_only=True)
class Logistic:
    method: ClassVar[str] = "logistic"
    n_centers: int | str
    gamma: float
    alpha: float
    units: Units

    @property
    def style(self) -> str:
        return f"alpha {self.alpha:.2g}"

    def fit(self, rows: Rows, generator: torch.Generator, watch: Watch) -> Model:
        layer = self.units.layer(self.units.centers(rows, self.n_centers, generator), self.gamma)
        model = Model(RBFNetwork(layer, rows.y.shape[1]), alpha=self.alpha)
        labels, steps = rows.y.argmax(1), _MOST_LOGISTIC_STEPS
        fit = logistic_head(
            model.network,
            rows.x,
            labels,
            rows.weights,
            self.alpha,
            steps,
            1e-4,
            lambda step: watch(model, step / steps),
        )
        doubt = f"The logistic head has not quite converged. An alpha above {self.alpha:.2g} would converge sooner."
        return model if fit.converged else replace(model, doubts=(doubt,))


@dataclass(frozen=True, kw_only=True)
class Vote:
    method: ClassVar[str] = "vote"
    gamma: float
    basis: str

    @property
    def style(self) -> str:
        return f"gamma {self.gamma:.3g}"

    def fit(self, rows: Rows, generator: torch.Generator, watch: Watch) -> Model:
        network = uniform_vote(rows.x, rows.y, gamma=self.gamma, basis=self.basis)
        network.masses = rows.weights
        return Model(network)


@dataclass(frozen=True, kw_only=True)
class Neighbors:
    method: ClassVar[str] = "neighbors"
    k: int
    gamma: float | None

    @property
    def style(self) -> str:
        return f"k = {self.k}"

    def fit(self, rows: Rows, generator: torch.Generator, watch: Watch) -> Model:
        network = nearest_neighbors(rows.x, rows.y, k=min(self.k, len(rows)), gamma=self.gamma)
        network.masses = rows.weights
        return Model(network)


@dataclass(frozen=True, kw_only=True)
class Interpolation:
    method: ClassVar[str] = "interpolate"
    gamma: float | None  # None chooses it anew in each fit, as more rows need narrower units
    alpha: float
    basis: str
    degree: int | None

    @property
    def may_narrow(self) -> bool:
        return self.gamma is None and basis_of(self.basis).has_width

    @property
    def style(self) -> str:
        return self.basis if self.gamma is None else f"gamma {self.gamma:.3g}"

    def fit(self, rows: Rows, generator: torch.Generator, watch: Watch) -> Model:
        shape = (rows.y.shape[1],)
        network, repeats, trouble = interpolant(rows, self.gamma, self.basis, self.degree, self.alpha, shape)
        return Model(network, alpha=self.alpha, doubts=tuple(filter(None, (repeats, trouble))), solver="direct")


@dataclass(frozen=True, kw_only=True)
class Hybrid:
    """L-BFGS on the evidence, for a width for each column and perhaps the centres."""

    method: ClassVar[str] = "hybrid"
    style: str
    n_centers: int | str
    gamma: float | None
    alpha: float | str
    moves_centers: bool
    steps: int
    most_rows: int  # that the layer is refined on. The head is solved on all
    basis: str

    def fit(self, rows: Rows, generator: torch.Generator, watch: Watch) -> Model:
        warp = _starting_warp(rows)
        rows = rows.with_x(warp.transform(rows.x))
        sample = _sample(rows.merged(), self.most_rows, generator)  # the evidence would take copies for proof
        centers = Units().centers(rows, self.n_centers, generator)
        layer = RBFLayer.from_centers(
            centers,
            gamma=self.gamma or starting_gamma(sample.x, sample.weights) / 2,
            widths="feature",
            basis=self.basis,
        )
        layer.mu.requires_grad_(self.moves_centers)
        network = RBFNetwork(layer, rows.y.shape[1])
        # The evidence counts weight as rows, so heavy rows would pass for more proof than they are.
        unit, asked = sample.mean_weight, self.alpha
        if unit != 1 and not isinstance(asked, str):
            asked = asked / unit
        refined = refine(
            network,
            sample.x,
            sample.y,
            alpha=asked,
            sample_weight=None if sample.weights is None else sample.weights / unit,
            max_iter=self.steps,
            criterion="error" if self.alpha == 0 else "evidence",
            progress=lambda step: watch(Model(network, warp), min(step / self.steps, 1)),
        )
        alpha, solver = refined.alpha * unit, "direct"
        if len(sample) < len(rows):
            solver = fit_ridge(network, rows.x, rows.y, alpha=alpha, sample_weight=rows.weights, cv="gcv").solver
        layer.mu.requires_grad_(True)
        return Model(network, warp, alpha, solver=solver)


@dataclass(frozen=True, kw_only=True)
class Gradient:
    """Adam on everything. The settings are those of `RBFModule`."""

    method: ClassVar[str] = "gradient"
    style: str
    classify: bool
    n_centers: int | str
    gamma: float | None
    alpha: float
    epochs: float
    batch_size: int
    learning_rate: float
    warp: str  # "none", "fixed" or "learned"
    basis: str
    projection: bool = True
    width_spread: float = 4.0
    weight_decay: float = 0.0
    input_noise: float = 0.0
    dropout: float = 0.0

    def steps(self, n_rows: int) -> int:
        return math.ceil(self.epochs * math.ceil(n_rows / self.batch_size))

    def fit(self, rows: Rows, generator: torch.Generator, watch: Watch) -> Model:
        warp = None if self.warp == "none" else _starting_warp(rows)
        warped = (rows.x if warp is None else warp.transform(rows.x)).float()
        x = rows.x if self.warp == "learned" else warped
        y = rows.y.argmax(1) if self.classify else rows.y.float()
        seed = int(torch.randint(2**62, (), generator=generator))
        settings = loop.Settings(
            x.shape[1],
            rows.y.shape[1],
            gamma=self.gamma,
            width_spread=self.width_spread,
            basis=self.basis,
            projection=self.projection,
            learning_rate=self.learning_rate,
            alpha=self.alpha / rows.mean_weight,
            weight_decay=self.weight_decay,
            input_noise=self.input_noise,
            dropout=self.dropout,
        )
        is_all = self.n_centers == "all"
        n_centers = len(x) if is_all else len(distinct_rows(warped, int(self.n_centers)))
        network = loop.new_network(settings, n_centers, device=x.device)
        task = Task.named("classification" if self.classify else "regression", rows.y.shape[1])
        steps = self.steps(len(x))
        weights = [] if rows.weights is None else [(rows.weights / rows.mean_weight).float()]
        batches = loop.TensorBatches(x, y, *weights, batch_size=self.batch_size, seed=seed, n_batches=steps)
        loop.train(
            nn.Model(network, task, warp=warp if self.warp == "learned" else None),
            settings,
            batches,
            seed=seed,
            centers="all" if is_all else "kmeans",
            after_step=lambda step: watch(Model(network, warp), step / steps),
        )
        return Model(network, warp, self.alpha)


Plan = Ridge | Logistic | Vote | Neighbors | Interpolation | Hybrid | Gradient


def _sample(rows: Rows, most: int, generator: torch.Generator) -> Rows:
    return rows if len(rows) <= most else rows[ops.permutation(len(rows), rows.x.device, generator)[:most]]


def _starting_warp(rows: Rows) -> ColumnWarp:
    # In full precision, as one far outlier can leave a column's other values equal in float32.
    warp = ColumnWarp(rows.x.shape[1], _PIECES, device=rows.x.device, dtype=rows.x.dtype)
    return warp.initialize(rows.x[:: math.ceil(len(rows) / _MOST_ROWS_FOR_KNOTS)])
