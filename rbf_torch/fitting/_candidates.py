"""Validation errors of networks that share one set of centres."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from rbf_torch.fitting._ridge import alphas_to_score
from rbf_torch.fitting._rows import Rows
from rbf_torch.fitting._units import Units
from rbf_torch.solvers import NormalEquations, RidgePath, systems_that_fit


@dataclass(frozen=True)
class Score:
    """How one candidate did on rows that it was not fitted to."""

    n_centers: int
    gamma: float
    alpha: float
    error: float  # the share of wrong classes or, for regression, the same as `mse`
    mse: float  # the mean squared error of the outputs
    resolution: float = field(default=0.0, repr=False)  # with weighted classes, a typical row's part of the error

    @property
    def rank(self) -> tuple[float, float]:
        """Lower is better. Error rates often tie, and then the squared error decides."""
        # One row more or less that is wrong is chance, so the luck of rows that weigh far less must not decide.
        return round(self.error / self.resolution) if self.resolution else self.error, self.mse


@dataclass(frozen=True)
class Validation:
    """Scores every λ for given centres and widths."""

    fitted: Rows
    held_out: Rows | None  # None means leave-one-out on the fitted rows
    classify: bool
    alpha: float | str | Sequence[float] | Tensor
    units: Units

    def scores(self, centers: Tensor, gammas: Sequence[float]) -> list[Score]:
        """One pass over the distances serves all widths, and one factorisation all values of λ."""
        together = systems_that_fit(len(centers), self.fitted.y.shape[1], centers.device)
        scores = []
        for start in range(0, len(gammas), together):
            systems = self._summed(centers, gammas[start : start + together])
            for gamma in list(systems):
                scores += self._path_scores(centers, gamma, systems.pop(gamma).factorize())
        return scores

    def _summed(self, centers: Tensor, gammas: Sequence[float]) -> dict[float, NormalEquations]:
        systems = {gamma: self._equations(centers, gamma) for gamma in gammas}
        for tile in self.fitted.tiles(max(centers.shape), centers.device):
            shared = self.units.shared(tile.x, centers)
            for gamma, equations in systems.items():
                equations.add(self.units.activations(shared, centers, gamma), tile.y, tile.weights)
        return systems

    def _equations(self, centers: Tensor, gamma: float) -> NormalEquations:
        kernel = self._activations(centers, centers, gamma) if self.units.penalty == "kernel" else None
        return NormalEquations(len(centers), self.fitted.y.shape[1], centers.device, penalty=kernel)

    def _activations(self, x: Tensor, centers: Tensor, gamma: float) -> Tensor:
        return self.units.activations(self.units.shared(x, centers), centers, gamma)

    def _path_scores(self, centers: Tensor, gamma: float, path: RidgePath) -> list[Score]:
        alphas = alphas_to_score(self.alpha, path, centers.dtype)
        rows = self.fitted if self.held_out is None else self.held_out
        solution = None if self.held_out is None else path.solve(alphas)
        squares, misses = torch.zeros_like(alphas), torch.zeros_like(alphas)
        for tile in rows.tiles(max(*centers.shape, len(alphas) * rows.y.shape[1] // 4), centers.device):
            z = self._activations(tile.x, centers, gamma)
            if solution is None:
                predictions = path.leave_one_out(z, tile.y, tile.weights, alphas)
            else:
                predictions = torch.tensordot(z.to(alphas.device).double(), solution[0], 1).add_(solution[1])
            y = tile.y.to(alphas.device)[:, None]
            if self.classify:
                misses += tile.total((predictions.argmax(-1) != y.argmax(-1)).double())
            squares += tile.total(predictions.sub_(y).square_().mean(-1))
        columns = torch.stack([misses if self.classify else squares, squares], 1) / rows.total_weight
        resolution = 0.0
        if self.classify and rows.weights is not None:
            resolution = rows.mean(rows.weights) / rows.total_weight
        return [
            Score(len(centers), gamma, alpha, error, mse, resolution)
            for alpha, (error, mse) in zip(alphas.tolist(), columns.tolist(), strict=True)
        ]
