"""Forms for when the rows are the centres, so that Z is the kernel matrix K. Ranks share out its rows."""

from typing import Any

import torch
from torch import Tensor

from rbf_torch import distributed
from rbf_torch.data import Rows
from rbf_torch.solvers.cg._design import Design, items_at
from rbf_torch.solvers.cg._iterations import ConjugateGradients, Product, RidgeSystem, SaddlePoint, Solver
from rbf_torch.solvers.cg._preconditioners import LowRank, pivoted_cholesky
from rbf_torch.solvers.cg._targets import Targets, weights_of


class DualForm:
    """Kernel ridge: (√W·K·√W + λI)a = √W·y and β = √W·a. It is used as `PrimalForm` is.

    `rows` are those of all ranks in the order of the centres, and `items` are the centres.
    """

    def __init__(
        self, design: Design, rows: Rows, items: Any, targets: Targets, rank: int, group: distributed.Group
    ) -> None:
        self._design, self._items, self._targets, self._rank, self._group = design, items, targets, rank, group
        self._roots = weights_of(rows, design.device).sqrt()
        self._constant = self._roots * (targets.has_bias / targets.total_weight**0.5)  # the bias owns this direction
        self._moments = self._centred(targets.at(rows, design)[0] * self._roots)

    def product(self, vectors: Tensor, in_float32: bool) -> Tensor:
        if self._group is None:
            return self._design.times(self._items, vectors, in_float32)
        index, count, sums = self._group.rank(), self._group.size(), torch.zeros_like(vectors)
        own = slice(len(self._items) * index // count, len(self._items) * (index + 1) // count)
        with distributed.together(self._group):
            sums[:, own] = self._design.times(self._items[own], vectors, in_float32)
        return distributed.summed(sums, self._group)

    def solver(self, product: Product) -> Solver:
        design, roots = self._design, self._roots

        def multiply(vectors: Tensor, in_float32: bool) -> tuple[Tensor, Tensor]:
            return self._centred(product(self._centred(vectors) * roots, in_float32) * roots), vectors

        def rows_at(indices: Tensor) -> Tensor:
            return design.rows(items_at(self._items, indices)).mul_(roots).mul_(roots[indices, None])

        diagonal = design.diagonal(self._items) * roots.square()
        factor, rest = pivoted_cholesky(rows_at, diagonal, self._rank)
        factor.addr_(factor @ self._constant, self._constant, alpha=-1)
        scale = float(diagonal.sum())
        system = self._system(scale, scale, max(1e-6 * scale, rest / 10))
        return ConjugateGradients(system, "dual", multiply, LowRank(factor, rest))

    def coefficients(self, solutions: Tensor, product: Product) -> tuple[Tensor, Tensor]:
        """β (M, A, out) and b (A, out)."""
        beta, z_mean = self._beta(solutions), self._constant
        if self._targets.has_bias:
            z_mean = product(self._constant.square()[None], False)[0]
        return beta.permute(2, 0, 1), self._targets.mean - beta @ z_mean

    def _system(self, scale: float, z_squares: float, first_alpha: float) -> RidgeSystem:
        return RidgeSystem(
            moments=self._moments,
            squares=self._moments.square().sum(1),
            n_outputs=self._targets.n_outputs,
            total_weight=self._targets.total_weight,
            scale=scale,
            z_squares=z_squares,
            first_alpha=first_alpha,
            allows_float32=self._design.allows_float32,
        )

    def _beta(self, solutions: Tensor) -> Tensor:
        return self._centred(solutions) * self._roots

    def _centred(self, vectors: Tensor) -> Tensor:
        return vectors - (vectors @ self._constant)[..., None] * self._constant


class SaddleForm(DualForm):
    """The same rows under the penalty λ‖β‖², for a positive definite K and positive weights."""

    def solver(self, product: Product) -> Solver:
        design, items, total = self._design, self._items, self._targets.total_weight
        factor, rest = pivoted_cholesky(
            lambda indices: design.rows(items_at(items, indices)), design.diagonal(items), self._rank
        )
        z_squares = total * float(design.rows(items[:: 1 + len(items) // 64]).square().mean())
        scale = z_squares * len(items)
        system = self._system(scale, z_squares, max(1e-11 * scale, total / len(items) * (rest / 10) ** 2))
        return SaddlePoint(system, product, LowRank(factor, rest), self._roots, self._targets.has_bias)

    def _beta(self, solutions: Tensor) -> Tensor:
        return solutions
