"""A network's ridge problem in the forms that the iterative solvers take.

Every rank builds a form and takes part in `product`. Only the first calls `solver` and `head`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from rbf_torch import checks, distributed, ops
from rbf_torch.data import Rows, require_same_pass, row_keys
from rbf_torch.errors import InputError
from rbf_torch.fitting._kernel_penalty import asymmetry_error
from rbf_torch.fitting._products import Products, is_definite, taken
from rbf_torch.fitting._row_keys import shares, signs
from rbf_torch.fitting._shards import Shard
from rbf_torch.nn import RBFLayer, RBFNetwork
from rbf_torch.solvers import (
    ConjugateGradients,
    LowRank,
    Preconditioner,
    RidgeSystem,
    SaddlePoint,
    Solver,
    Square,
    WithConstant,
    pivoted_cholesky,
)

Product = Callable[[Tensor, bool], Tensor]

_NOISE_VALUES, _MOST_NOISES = 8192, 16  # few rows need several targets of noise to show their leverage
_SAMPLE_FOR_EACH_CENTER = 3


@dataclass(frozen=True)
class Survey:
    """Of the rows of all ranks."""

    n_rows: int
    total_weight: float
    y_mean: Tensor  # zero without a bias

    @classmethod
    def of(cls, network: RBFNetwork, shard: Shard, device: torch.device) -> Self:
        sums = torch.zeros(network.head.out_features + 1, dtype=torch.float64, device=device)
        with distributed.together(shard.group):
            for rows in shard.batches(network):
                for tile in ops.row_tiles(len(rows), len(sums), device):
                    weights = _weights(rows[tile], device)
                    sums += torch.cat([weights @ rows.y[tile].to(device).double(), weights.sum()[None]])
        n_rows, sums = shard.total_rows(), distributed.summed(sums, shard.group)
        checks.require_some_weight(sums[-1])
        return cls(n_rows, float(sums[-1]), sums[:-1] / sums[-1] * (network.head.bias is not None))

    def targets(self, rows: Rows, products: Products) -> tuple[Tensor, Tensor]:
        """The centred outputs and the noises as (out + noises, n), and the rows' keys."""
        if isinstance(rows.x, Tensor):
            keys = row_keys(rows.x, rows.y, products.device)
        else:
            tiles = ops.row_tiles(len(rows), products.layer.n_centers, products.device)
            parts = ((products.rows(rows.x[tile], torch.float32), rows.y[tile]) for tile in tiles)
            keys = torch.cat([row_keys(z, y, products.device) for z, y in parts])
        return torch.cat([(rows.y.to(products.device) - self.y_mean).mT, signs(keys, self.n_noises)]), keys

    @property
    def n_noises(self) -> int:
        return min(math.ceil(_NOISE_VALUES / self.n_rows), _MOST_NOISES)


class NormalForm:
    """(ZᵀWZ + λB)β = ZᵀWy, where B is I or K. Each product is a pass over the rows."""

    def __init__(
        self, network: RBFNetwork, shard: Shard, products: Products, survey: Survey, penalty: str, rank: int | None
    ) -> None:
        self._network, self._shard, self._products, self._survey = network, shard, products, survey
        self._rank, self._by_kernel, self._has_bias = rank, penalty == "kernel", network.head.bias is not None
        layer, device = products.layer, products.device
        # Only a kernel's centres can stand in for the rows. Other layers need a sample of these.
        self._is_sampled = not self._by_kernel and not (is_definite(layer) and isinstance(layer, RBFLayer))
        wanted = (rank or _SAMPLE_FOR_EACH_CENTER * layer.n_centers) * self._is_sampled
        n_columns = len(survey.y_mean) + survey.n_noises
        sums = torch.zeros(n_columns + 1, layer.n_centers + 2, dtype=torch.float64, device=device)
        sample: list[tuple[Any, Tensor, Tensor]] = []
        with distributed.together(shard.group):
            for batch in shard.batches(network):
                all_keys = []
                for tile in ops.row_tiles(len(batch), 4 * n_columns, device):
                    rows = batch[tile]
                    weights, (targets, keys) = _weights(rows, device), survey.targets(rows, products)
                    targets = torch.cat([targets, torch.ones_like(targets[:1])])
                    sums[:, :-2] += products.transposed_times(rows.x, targets * weights)
                    sums[:, -2:] += torch.stack([targets @ weights, targets.square() @ weights], 1)
                    all_keys.append(keys)
                if wanted:
                    weights, keys = _weights(batch, device).cpu(), torch.cat(all_keys).cpu()
                    sample.append(_sampled(batch.x, weights, keys, survey.total_weight / wanted))
        self._sample = [part for parts in distributed.gathered(sample, shard.group) for part in parts]
        sums = distributed.summed(sums, shard.group)
        if not sums.isfinite().all():
            raise InputError(
                "The activations or targets are too large, or are not numbers. Check that the layer's "
                "parameters and basis are finite, and scale x and y."
            )
        self._z_sum = sums[-1, :-2]
        self._z_mean = self._z_sum * (self._has_bias / survey.total_weight)
        self._moments = sums[:-1, :-2] - sums[:-1, -2:-1] * self._z_mean
        self._squares = sums[:-1, -1] - sums[:-1, -2].square() * (self._has_bias / survey.total_weight)

    def product(self, vectors: Tensor, rough: bool) -> Tensor:
        sums = torch.zeros_like(vectors)
        with distributed.together(self._shard.group):
            n_rows = self._shard.n_rows
            for rows in self._shard.batches(self._network):
                sums += self._products.normal(rows.x, rows.weights, vectors, self._z_mean, rough)
            require_same_pass(n_rows, self._shard.n_rows)
        return distributed.summed(sums, self._shard.group)

    def solver(self, product: Product) -> Solver:
        products, total = self._products, self._survey.total_weight

        def multiply(vectors: Tensor, rough: bool) -> tuple[Tensor, Tensor]:
            of_b = products.times(products.centers, vectors) if self._by_kernel else vectors
            return product(vectors, rough), of_b

        if self._is_sampled:
            preconditioner, z_squares = self._from_sample()
        else:
            preconditioner, z_squares = self._from_centers()
            if self._has_bias:
                mean = products.times(products.centers, torch.ones_like(self._z_mean[None]))[0]
                preconditioner = WithConstant(preconditioner, mean, lambda v: multiply(v, products.may_be_rough))
        scale = z_squares * products.layer.n_centers
        if self._by_kernel:
            scale = total * float(_diagonal(products, products.centers).mean())
        system = RidgeSystem(
            moments=self._moments,
            squares=self._squares.clamp_min(0),
            n_outputs=len(self._survey.y_mean),
            total_weight=total,
            scale=max(scale, 1e-100),
            z_squares=z_squares,
            first_alpha=max(scale, 1e-100) * (1e-6 if self._by_kernel else 1e-9 if self._rank is None else 1e-8),
            may_be_rough=products.may_be_rough,
        )
        return ConjugateGradients(system, "kernel" if self._by_kernel else "l2", multiply, preconditioner)

    def head(self, solutions: Tensor) -> tuple[Tensor, Tensor]:
        """β (M, A, out) and b (A, out)."""
        return solutions.permute(2, 0, 1), self._survey.y_mean - solutions @ self._z_mean

    def _from_centers(self) -> tuple[Preconditioner, float]:
        products, total, by_kernel = self._products, self._survey.total_weight, self._by_kernel
        centers, n_centers = products.centers, products.layer.n_centers
        if by_kernel and not is_symmetric(products, centers):
            raise asymmetry_error()
        z_squares = total * float(products.rows(centers[:: 1 + n_centers // 64]).square().mean())
        weight = total / n_centers
        if self._rank is None:
            weights = torch.full_like(self._z_sum, weight)
            if isinstance(products.layer, RBFLayer) and is_definite(products.layer):
                # How many rows each centre stands for, from the two densities at it.
                weights = self._z_sum / products.times(centers, torch.ones_like(weights[None]))[0]
            form = "kernel" if by_kernel else "l2"
            return Square(
                lambda dtype: products.rows(centers, dtype), weights.clamp_min(1e-9 * weight), form
            ), z_squares
        if not is_definite(products.layer):
            raise InputError(
                f"With {n_centers:,} centres there is no room to check that the similarity is positive definite, "
                "which penalty='kernel' needs here. Use penalty='l2', or fewer centres."
            )
        factor, rest = pivoted_cholesky(
            lambda indices: products.rows(taken(centers, indices)), _diagonal(products, centers), self._rank
        )
        return LowRank(factor, rest, lambda s, alpha: weight * s**2 + alpha * (s if by_kernel else 1)), z_squares

    def _from_sample(self) -> tuple[Preconditioner, float]:
        products, n_centers = self._products, self._products.layer.n_centers
        parts, weights, keys = zip(*self._sample, strict=True)
        items: Any = torch.cat(parts) if isinstance(parts[0], Tensor) else [item for part in parts for item in part]
        order = torch.cat(keys).argsort(stable=True)[: self._rank]
        if len(order) == 0:
            return LowRank(self._z_mean[None] * 0, 0.0), float(self._z_sum.square().mean())
        items, roots = taken(items, order), torch.cat(weights)[order].to(products.device).sqrt()
        offset = self._survey.total_weight * float(self._z_mean.square().mean())
        if self._rank is not None:
            factor = products.rows(items).sub_(self._z_mean).mul_(roots[:, None])
            return LowRank(factor, None), float(factor.norm()) ** 2 / n_centers + offset
        gram = ops.Gram(n_centers, products.device)
        for tile in ops.row_tiles(len(items), n_centers, products.device):
            gram.add(products.rows(items[tile]).sub_(self._z_mean).mul_(roots[tile, None]))
        matrix = gram.matrix()
        return Square(lambda dtype: matrix.to(dtype, copy=True), torch.ones_like(self._z_mean), "gram"), float(
            matrix.diagonal().mean()
        ) + offset


class DualForm:
    """(√W·K·√W + λI)a = √W·y and β = √W·a, where the rows are the centres. Ranks share out the rows of K."""

    def __init__(
        self,
        rows: Rows,
        items: Any,
        products: Products,
        survey: Survey,
        has_bias: bool,
        rank: int,
        group: distributed.Group,
    ) -> None:
        self._items, self._products, self._survey, self._rank, self._group = items, products, survey, rank, group
        self._roots = _weights(rows, products.device).sqrt()
        self._constant = self._roots * (has_bias / survey.total_weight**0.5)  # the direction that the bias owns
        self._moments = self._centred(survey.targets(rows, products)[0] * self._roots)

    def product(self, vectors: Tensor, rough: bool) -> Tensor:
        if self._group is None:
            return self._products.times(self._items, vectors, rough)
        index, count, sums = self._group.rank(), self._group.size(), torch.zeros_like(vectors)
        own = slice(len(self._items) * index // count, len(self._items) * (index + 1) // count)
        with distributed.together(self._group):
            sums[:, own] = self._products.times(self._items[own], vectors, rough)
        return distributed.summed(sums, self._group)

    def solver(self, product: Product) -> Solver:
        products, roots = self._products, self._roots
        self._product = product

        def multiply(vectors: Tensor, rough: bool) -> tuple[Tensor, Tensor]:
            return self._centred(product(self._centred(vectors) * roots, rough) * roots), vectors

        def rows_at(indices: Tensor) -> Tensor:
            return products.rows(taken(self._items, indices)).mul_(roots).mul_(roots[indices, None])

        diagonal = _diagonal(products, self._items) * roots.square()
        factor, rest = pivoted_cholesky(rows_at, diagonal, self._rank)
        factor.addr_(factor @ self._constant, self._constant, alpha=-1)
        scale = float(diagonal.sum())
        system = self._system(scale, scale, max(1e-6 * scale, rest / 10))
        return ConjugateGradients(system, "dual", multiply, LowRank(factor, rest))

    def _system(self, scale: float, z_squares: float, first_alpha: float) -> RidgeSystem:
        return RidgeSystem(
            moments=self._moments,
            squares=self._moments.square().sum(1),
            n_outputs=len(self._survey.y_mean),
            total_weight=self._survey.total_weight,
            scale=scale,
            z_squares=z_squares,
            first_alpha=first_alpha,
            may_be_rough=self._products.may_be_rough,
        )

    def head(self, solutions: Tensor) -> tuple[Tensor, Tensor]:
        """β (M, A, out) and b (A, out)."""
        beta, z_mean = self._beta(solutions), self._constant
        if z_mean.any():
            z_mean = self._product(z_mean.square()[None], False)[0]
        return beta.permute(2, 0, 1), self._survey.y_mean - beta @ z_mean

    def _beta(self, solutions: Tensor) -> Tensor:
        return self._centred(solutions) * self._roots

    def _centred(self, vectors: Tensor) -> Tensor:
        return vectors - (vectors @ self._constant)[..., None] * self._constant


class SaddleForm(DualForm):
    """The same rows under the penalty λ‖β‖², for a positive definite K and positive weights."""

    def solver(self, product: Product) -> Solver:
        products, items, total = self._products, self._items, self._survey.total_weight
        self._product = product
        factor, rest = pivoted_cholesky(
            lambda indices: products.rows(taken(items, indices)), _diagonal(products, items), self._rank
        )
        z_squares = total * float(products.rows(items[:: 1 + len(items) // 64]).square().mean())
        scale = z_squares * len(items)
        system = self._system(scale, z_squares, max(1e-11 * scale, total / len(items) * (rest / 10) ** 2))
        return SaddlePoint(system, product, LowRank(factor, rest), self._roots, bool(self._constant.any()))

    def _beta(self, solutions: Tensor) -> Tensor:
        return solutions


def is_symmetric(products: Products, items: Any) -> bool:
    """Whether the activations at these M items are, as far as products with a few random vectors show."""
    if isinstance(products.layer, RBFLayer) and is_definite(products.layer):  # whose items are its centres
        return True
    vectors = ops.uniform((4, len(items)), products.device, ops.seeded(0)) - 0.5
    images = products.times(items, vectors)
    pairs = images @ vectors.mT
    return not (pairs - pairs.mT).abs().max() > 1e-5 * images.square().mean().sqrt()


def _diagonal(products: Products, items: Any) -> Tensor:
    if isinstance(products.layer, RBFLayer) and is_definite(products.layer):
        return torch.ones(len(items), dtype=torch.float64, device=products.device)
    tiles = ops.row_tiles(len(items), len(items), products.device)
    return torch.cat([products.rows(items[tile])[:, tile].diagonal().clone() for tile in tiles])


def _weights(rows: Rows, device: torch.device) -> Tensor:
    if rows.weights is None:
        return torch.ones(len(rows), dtype=torch.float64, device=device)
    return rows.weights.to(device).double()


def _sampled(items: Any, weights: Tensor, keys: Tensor, unit: float) -> tuple[Any, Tensor, Tensor]:
    """Rows that are drawn by weight, about one for each `unit` of it, and the weight that each stands for."""
    chosen = (shares(keys) * unit < weights).nonzero()[:, 0]
    items = taken(items, chosen)
    return items.cpu() if isinstance(items, Tensor) else items, weights[chosen].clamp_min(unit), keys[chosen]
