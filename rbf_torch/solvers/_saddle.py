"""The penalty λ‖β‖² where the rows are the centres, so that Z is square.

The normal equations would square the condition of K. This keeps directions for β and for the dual solution a, with
the residuals λa = y − Zβ and β = Zᵀa, and steps on both at once. That takes about the root of the steps.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from rbf_torch.solvers._directions import ImagedDirections
from rbf_torch.solvers._preconditioners import LowRank
from rbf_torch.solvers._stepping import LEAST_OBJECTIVE, RidgeSystem, Solver


class SaddlePoint(Solver):
    """Z = C·√W·K, where C centres if there is a bias. The moments are C·√W·y, and `roots` are √w, all positive.

    `multiply` gives Kv, with True in float32. Stacks of vectors hold those for β first, and then those for a.
    """

    _rough_reach = 0.1

    def __init__(
        self,
        system: RidgeSystem,
        multiply: Callable[[Tensor, bool], Tensor],
        kernel: LowRank,
        roots: Tensor,
        has_bias: bool,
    ) -> None:
        super().__init__(system)
        self._multiply, self._kernel, self._roots, self._has_bias = multiply, kernel, roots, has_bias
        self._mean_weight = system.total_weight / len(roots)
        self._z_mean = multiply(roots[None].square() / system.total_weight, False) if has_bias else 0.0
        y, nothing = system.moments, torch.zeros_like(system.moments)
        self._directions = ImagedDirections(torch.cat([y, nothing]), torch.cat([nothing, y]))

    def solution(self, alpha: float) -> Tensor:
        return self._directions.vectors(self._directions.solve(alpha)[0])[: self.system.n_outputs]

    def _objectives_and_residuals(self, alpha: float) -> tuple[Tensor, Tensor]:
        coordinates, _, penalties = self._directions.solve(alpha)
        residuals = (self.system.moments - self._directions.images(coordinates).chunk(2)[0]).square().sum(1)
        return residuals + alpha * penalties.chunk(2)[0], residuals

    def _distances(self, alpha: float) -> Tensor:
        coordinates = self._directions.solve(alpha)[0]
        beta, dual = self._directions.vectors(coordinates).chunk(2)
        fitted, of_dual = self._directions.images(coordinates).chunk(2)
        errors = self.system.moments - fitted
        self._of_rows, self._of_centers = errors - alpha * dual, math.sqrt(alpha) * (beta - of_dual)
        # The duality gap, which is a true bound on the excess.
        gaps = self._of_rows.square().sum(1) + self._of_centers.square().sum(1)
        objectives = errors.square().sum(1) + alpha * beta.square().sum(1)
        return (gaps / objectives.maximum(LEAST_OBJECTIVE * self.system.squares + 1e-300)).sqrt()

    def _step(self, alpha: float, is_open: Tensor) -> None:
        root, weight = math.sqrt(alpha), self._mean_weight

        def inverse(s: Tensor, rows: Tensor) -> Tensor:
            """Of the 2 × 2 system along an eigenvector of K, were the weights even."""
            of_rows, of_centers = rows.chunk(2)
            steps = s * of_rows - root / weight * of_centers, root * of_rows + s * of_centers
            return torch.cat(steps) / (s**2 + alpha / weight)

        # A row of ones goes along, for the bias, whose step is that which keeps the dual steps centred.
        ones = torch.ones_like(self._roots[None])
        residuals = torch.cat([self._of_rows / self._roots, ones, self._of_centers, 0 * ones])
        beta, dual = self._kernel.mapped(residuals, inverse).chunk(2)
        of_bias = self._has_bias * dual[:-1].sum(1, keepdim=True) / dual[-1].sum()
        beta, dual = (steps[:-1] - of_bias * steps[-1] for steps in (beta, dual))
        beta, dual = self._directions.new_parts(torch.cat([beta, dual / self._roots]), alpha).chunk(2)
        self._add(torch.cat([beta, dual * self._roots]), alpha, is_open.repeat(2), self.is_rough)

    def _add(self, vectors: Tensor, alpha: float, is_open: Tensor, rough: bool) -> None:
        """Steps for β and for √w·a. Each serves both, as the two parts of one complex direction would."""
        lengths = vectors.norm(dim=1, keepdim=True)
        vectors = vectors * is_open[:, None] / torch.where(lengths > 0, lengths, 1.0)
        products = torch.zeros_like(vectors)
        products[is_open] = self._multiply(vectors[is_open], rough)
        for steps, of_k in zip(vectors.chunk(2), products.chunk(2), strict=True):
            directions = torch.cat([steps, self._centred(steps / self._roots)])
            images = torch.cat([self._centred(of_k * self._roots), of_k - steps.sum(1, keepdim=True) * self._z_mean])
            self._directions.add_imaged(directions, images, alpha)

    def _centred(self, rows: Tensor) -> Tensor:
        return rows - (rows @ self._roots)[:, None] * (self._roots * (self._has_bias / self.system.total_weight))

    def _recompute(self, alpha: float) -> None:
        beta, dual = self._directions.vectors(self._directions.solve(alpha)[0]).chunk(2)
        solutions = torch.cat([beta, dual * self._roots])
        self._directions.clear()
        self._add(solutions, alpha, torch.ones_like(solutions[:, 0], dtype=torch.bool), False)
