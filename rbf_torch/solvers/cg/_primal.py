"""The normal equations (ZᵀWZ + λB)β = ZᵀWy, where B is I or K. Each product is a pass over the rows."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from rbf_torch import distributed, ops
from rbf_torch.data import Rows
from rbf_torch.errors import InputError
from rbf_torch.solvers._covariance import require_finite_sums
from rbf_torch.solvers._kernel import asymmetry_error
from rbf_torch.solvers.cg._design import Design, items_at
from rbf_torch.solvers.cg._iterations import ConjugateGradients, Product, RidgeSystem, Solver
from rbf_torch.solvers.cg._preconditioners import LowRank, Preconditioner, Square, WithConstant, pivoted_cholesky
from rbf_torch.solvers.cg._targets import Targets, uniform_of, weights_of

_SAMPLE_FOR_EACH_CENTER = 3


class PrimalForm:
    """Every rank builds one and takes part in `product`. Only the first calls `solver` and `coefficients`.

    `rank` is that of a low-rank preconditioner, or None for a square one.
    """

    def __init__(
        self,
        design: Design,
        source: Iterable[Rows],
        targets: Targets,
        penalty: str,
        rank: int | None,
        group: distributed.Group,
    ) -> None:
        self._design, self._source, self._targets, self._group = design, source, targets, group
        self._rank, self._penalty = rank, penalty
        self._is_sampled = penalty != "kernel" and not design.is_radial_kernel
        sums, self._sample = self._first_pass((rank or _SAMPLE_FOR_EACH_CENTER * design.n_centers) * self._is_sampled)
        centring = targets.has_bias / targets.total_weight
        self._z_sum = sums[-1, :-2]
        self._z_mean = self._z_sum * centring
        self._moments = sums[:-1, :-2] - sums[:-1, -2:-1] * self._z_mean
        self._squares = sums[:-1, -1] - sums[:-1, -2].square() * centring

    def product(self, vectors: Tensor, in_float32: bool) -> Tensor:
        sums = torch.zeros_like(vectors)
        with distributed.together(self._group):
            for rows in self._source:
                sums += self._design.normal(rows.x, rows.weights, vectors, self._z_mean, in_float32)
        return distributed.summed(sums, self._group)

    def solver(self, product: Product) -> Solver:
        design, total, by_kernel = self._design, self._targets.total_weight, self._penalty == "kernel"

        def multiply(vectors: Tensor, in_float32: bool) -> tuple[Tensor, Tensor]:
            of_b = design.times(design.centers, vectors) if by_kernel else vectors
            return product(vectors, in_float32), of_b

        if self._is_sampled:
            preconditioner, z_squares = self._from_sample()
        else:
            preconditioner, z_squares = self._from_centers()
            if self._targets.has_bias:
                mean = design.times(design.centers, torch.ones_like(self._z_mean[None]))[0]
                preconditioner = WithConstant(preconditioner, mean, lambda v: multiply(v, design.allows_float32))
        scale = total * float(design.diagonal(design.centers).mean()) if by_kernel else z_squares * design.n_centers
        scale = max(scale, 1e-100)
        system = RidgeSystem(
            moments=self._moments,
            squares=self._squares.clamp_min(0),
            n_outputs=self._targets.n_outputs,
            total_weight=total,
            scale=scale,
            z_squares=z_squares,
            first_alpha=scale * (1e-6 if by_kernel else 1e-9 if self._rank is None else 1e-8),
            allows_float32=design.allows_float32,
        )
        return ConjugateGradients(system, self._penalty, multiply, preconditioner)

    def coefficients(self, solutions: Tensor, product: Product) -> tuple[Tensor, Tensor]:
        """β (M, A, out) and b (A, out)."""
        return solutions.permute(2, 0, 1), self._targets.mean - solutions @ self._z_mean

    def _first_pass(self, sample_size: int) -> tuple[Tensor, list[tuple[Any, Tensor, Tensor]]]:
        """For each right-hand side t, and then for t = 1, the row [Σw·t·z, Σw·t, Σw·t²]. Also a sample's parts."""
        design, targets, device = self._design, self._targets, self._design.device
        n_columns = targets.n_outputs + targets.n_noises
        sums, sample = torch.zeros(n_columns + 1, design.n_centers + 2, dtype=torch.float64, device=device), []
        with distributed.together(self._group):
            for batch in self._source:
                all_keys = []
                for tile in ops.row_tiles(len(batch), 4 * n_columns, device):
                    rows = batch[tile]
                    weights, (t, keys) = weights_of(rows, device), targets.at(rows, design)
                    t = torch.cat([t, torch.ones_like(t[:1])])
                    sums[:, :-2] += design.transposed_times(rows.x, t * weights)
                    sums[:, -2:] += torch.stack([t @ weights, t.square() @ weights], 1)
                    all_keys.append(keys)
                if sample_size:
                    weights, keys = weights_of(batch, device).cpu(), torch.cat(all_keys).cpu()
                    sample.append(_sampled(batch.x, weights, keys, targets.total_weight / sample_size))
        sample = [part for parts in distributed.gathered(sample, self._group) for part in parts]
        sums = distributed.summed(sums, self._group)
        require_finite_sums(sums)
        return sums, sample

    def _from_centers(self) -> tuple[Preconditioner, float]:
        """A preconditioner in which the centres stand in for the rows, and Σ w·z² of a typical column."""
        design, total, by_kernel = self._design, self._targets.total_weight, self._penalty == "kernel"
        centers, n_centers = design.centers, design.n_centers
        if by_kernel and not design.is_symmetric(centers):
            raise asymmetry_error()
        z_squares = total * float(design.rows(centers[:: 1 + n_centers // 64]).square().mean())
        weight = total / n_centers
        if self._rank is None:
            weights = torch.full_like(self._z_sum, weight)
            if design.is_radial_kernel:  # how many rows each centre stands for, from the two densities at it
                weights = self._z_sum / design.times(centers, torch.ones_like(weights[None]))[0]
            weights = weights.clamp_min(1e-9 * weight)
            return Square(lambda dtype: design.rows(centers, dtype), weights, self._penalty), z_squares
        if not design.is_definite:
            raise InputError(
                f"With {n_centers:,} centres there is no room to check that the similarity is positive definite, "
                "which penalty='kernel' needs here. Use penalty='l2', or fewer centres."
            )
        factor, rest = pivoted_cholesky(
            lambda indices: design.rows(items_at(centers, indices)), design.diagonal(centers), self._rank
        )
        return LowRank(factor, rest, lambda s, alpha: weight * s**2 + alpha * (s if by_kernel else 1)), z_squares

    def _from_sample(self) -> tuple[Preconditioner, float]:
        """The same from a sample of the rows, for features whose centres cannot stand in for them."""
        design, n_centers = self._design, self._design.n_centers
        parts, weights, keys = zip(*self._sample, strict=True)
        items: Any = torch.cat(parts) if isinstance(parts[0], Tensor) else [item for part in parts for item in part]
        order = torch.cat(keys).argsort(stable=True)[: self._rank]
        if len(order) == 0:
            return LowRank(self._z_mean[None] * 0, 0.0), float(self._z_sum.square().mean())
        items, roots = items_at(items, order), torch.cat(weights)[order].to(design.device).sqrt()
        offset = self._targets.total_weight * float(self._z_mean.square().mean())
        if self._rank is not None:
            factor = design.rows(items).sub_(self._z_mean).mul_(roots[:, None])
            return LowRank(factor, None), float(factor.norm()) ** 2 / n_centers + offset
        gram = ops.Gram(n_centers, design.device)
        for tile in ops.row_tiles(len(items), n_centers, design.device):
            gram.add(design.rows(items[tile]).sub_(self._z_mean).mul_(roots[tile, None]))
        matrix = gram.matrix()
        preconditioner = Square(lambda dtype: matrix.to(dtype, copy=True), torch.ones_like(self._z_mean), "gram")
        return preconditioner, float(matrix.diagonal().mean()) + offset


def _sampled(items: Any, weights: Tensor, keys: Tensor, unit: float) -> tuple[Any, Tensor, Tensor]:
    """Items drawn by weight, about one for each `unit` of it, with the weight that each stands for and its key."""
    chosen = (uniform_of(keys) * unit < weights).nonzero()[:, 0]
    items = items_at(items, chosen)
    return items.cpu() if isinstance(items, Tensor) else items, weights[chosen].clamp_min(unit), keys[chosen]
