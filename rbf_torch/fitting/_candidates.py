"""Validation errors of Gaussian networks that share one set of centres."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.fitting._ridge import alphas_to_score
from rbf_torch.fitting._rows import Rows
from rbf_torch.solvers import NormalEquations, RidgePath, systems_that_fit


@dataclass(frozen=True)
class Score:
    """How one candidate did on rows that it was not fitted to."""

    n_centers: int
    gamma: float
    alpha: float
    error: float  # what candidates are ranked by: the mean squared error, or see `select` for classes
    accuracy: float | None  # None for regression


@dataclass(frozen=True)
class Validation:
    """Scores every λ for given centres and widths."""

    fitted: Rows
    held_out: Rows | None  # None means leave-one-out on the fitted rows
    classify: bool
    alpha: float | str | Sequence[float] | Tensor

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
        systems = {
            gamma: NormalEquations(len(centers), self.fitted.y.shape[1], centers.device) for gamma in gammas
        }
        for tile in self.fitted.tiles(max(centers.shape), centers.device):
            r2 = ops.squared_distances(tile.x, centers)
            for gamma, equations in systems.items():
                equations.add(ops.gaussian_of_squared(r2, gamma), tile.y, tile.weights)
        return systems

    def _path_scores(self, centers: Tensor, gamma: float, path: RidgePath) -> list[Score]:
        alphas = alphas_to_score(self.alpha, path, centers.dtype)
        rows = self.fitted if self.held_out is None else self.held_out
        solution = None if self.held_out is None else path.solve(alphas)
        errors, hits = torch.zeros_like(alphas), torch.zeros_like(alphas)
        for tile in rows.tiles(max(*centers.shape, len(alphas) * rows.y.shape[1] // 4), centers.device):
            z = ops.gaussian(tile.x, centers, centers.new_full((1, 1), gamma))
            if solution is None:
                predictions = path.leave_one_out(z, tile.y, tile.weights, alphas)
            else:
                predictions = torch.tensordot(z.to(alphas.device).double(), solution[0], 1).add_(solution[1])
            y = tile.y.to(alphas.device)[:, None]
            if self.classify:
                margins = _margins(predictions, y)
                errors += tile.total(_soft_errors(margins))
                hits += tile.total((margins > 0).double())
            else:
                errors += tile.total(predictions.sub_(y).square_().mean(-1))
        weight = rows.total_weight
        return [
            Score(len(centers), gamma, alpha, error / weight, hit / weight if self.classify else None)
            for alpha, error, hit in zip(alphas.tolist(), errors.tolist(), hits.tolist(), strict=True)
        ]


def _margins(predictions: Tensor, one_hot: Tensor) -> Tensor:
    """By how much the right class leads the best of the others."""
    return (predictions * one_hot).sum(-1) - predictions.masked_fill(one_hot > 0, -torch.inf).amax(-1)


def _soft_errors(margins: Tensor) -> Tensor:
    """Wrong answers, with narrow wins and losses counted in part: a plain count is too noisy to rank by."""
    return torch.sigmoid(-10 * margins)
