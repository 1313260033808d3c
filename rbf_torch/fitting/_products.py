"""A layer's matrix of activations Z, known only by its products with a few vectors, which are rows in float64."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.errors import InputError
from rbf_torch.fitting._streams import in_float64
from rbf_torch.nn import RBFLayer, SimilarityLayer

_DEFINITE_BASES = ("gaussian", "laplacian", "matern32", "matern52", "inverse_multiquadric", "inverse_quadratic")


def is_gaussian(layer: RBFLayer | SimilarityLayer) -> bool:
    return _is_plain(layer) and layer.basis == "gaussian"


def is_definite(layer: RBFLayer | SimilarityLayer) -> bool:
    """Whether the similarities among any centres are known to be symmetric and positive semidefinite."""
    if isinstance(layer, SimilarityLayer):
        return layer.name == "cosine"
    return _is_plain(layer) and layer.basis in _DEFINITE_BASES and len(layer.log_gamma) == 1


def entry_seconds(n_columns: int, gaussian: bool) -> float:
    """Roughly what one activation costs a core. Only its ratio to the cost of a matrix product matters."""
    return (1.5e-9 if gaussian else 1.5e-8) + 3e-11 * n_columns


def _is_plain(layer: RBFLayer | SimilarityLayer) -> bool:
    return type(layer).forward is RBFLayer.forward and not layer.normalize


class Products:
    """Gaussians take the tuned products, in float32 if `rough`. Other layers are evaluated in tiles, in float64."""

    def __init__(self, layer: RBFLayer | SimilarityLayer, may_be_rough: bool, fused: bool | None) -> None:
        self.layer, self._fused = in_float64(layer), fused
        self.device, self._is_gaussian = self.layer.device, is_gaussian(layer)
        self.may_be_rough = may_be_rough and self._is_gaussian
        if fused and not (self._is_gaussian and layer.dtype == torch.float32):
            raise InputError(
                "fused=True needs an RBFLayer in float32, with basis='gaussian' and normalize=False. "
                "Leave fused out for this model."
            )
        if self._is_gaussian and isinstance(self.layer, RBFLayer):
            mu, gamma, projection = self.layer.mu.detach(), self.layer.gamma, self.layer.projection
            rough = mu.float(), gamma.float(), None if projection is None else projection.float()
            self._geometries = {False: (mu, gamma, projection), True: rough}
        if fused:  # so that a kernel which cannot run says so before any pass
            self.times(self.centers[:1], self.centers.new_zeros(1, layer.n_centers), True)

    @property
    def centers(self) -> Any:
        return self._geometries[False][0] if self._is_gaussian else centers_of(self.layer)

    def rows(self, items: Any, dtype: torch.dtype = torch.float64) -> Tensor:
        """Z itself, for a few items."""
        z = torch.empty(len(items), self.layer.n_centers, dtype=dtype, device=self.device)
        for tile, part in self._tiles(items):
            z[tile] = self.layer(part)
        return z

    def times(self, items: Any, vectors: Tensor, rough: bool = False) -> Tensor:
        """vZᵀ, as (k, n). If the items are the centres, it makes use of their symmetry."""
        if not self._is_gaussian:
            parts = [vectors @ self.layer(part).mT for _, part in self._tiles(items)]
            return torch.cat([vectors[:, :0], *parts], 1)
        geometry = self._geometries[rough]
        x = geometry[0] if items is self.centers else items.to(self.device)
        return ops.gaussian_product(x, *geometry, vectors.mT, fused=self._fused and rough).mT

    def transposed_times(self, items: Any, vectors: Tensor) -> Tensor:
        """vZ, as (k, M)."""
        sums = vectors.new_zeros(len(vectors), self.layer.n_centers)
        for tile, part in self._tiles(items):
            if self._is_gaussian:
                sums += ops.gaussian_transposed_product(part, *self._geometries[False], vectors[:, tile].mT).mT
            else:
                sums.addmm_(vectors[:, tile], self.layer(part))
        return sums

    def normal(self, items: Any, weights: Tensor | None, vectors: Tensor, z_mean: Tensor, rough: bool) -> Tensor:
        """v(Z − z̄)ᵀW(Z − z̄), as (k, M)."""
        offsets, sums = vectors @ z_mean, torch.zeros_like(vectors)
        for tile, part in self._tiles(items, len(vectors)):
            part_weights = None if weights is None else weights[tile].to(self.device)
            if self._is_gaussian:
                geometry, fused = self._geometries[rough], self._fused and rough
                products, totals = ops.gaussian_normal_product(
                    part, *geometry, vectors.mT, offsets, part_weights, fused=fused
                )
                sums += products.mT - totals[:, None] * z_mean
            else:
                z = self.layer(part) - z_mean
                outputs = vectors @ z.mT
                sums.addmm_(outputs if part_weights is None else outputs * part_weights, z)
        return sums

    def _tiles(self, items: Any, n_vectors: int | None = None) -> Iterator[tuple[slice, Any]]:
        """With `n_vectors`, tiles of Gaussians are as large as their rows allow, as `ops` cuts them further."""
        width = max([1, *getattr(items, "shape", ())[1:]])
        width = width + n_vectors if self._is_gaussian and n_vectors else max(width, self.layer.n_centers)
        for tile in ops.row_tiles(len(items), width, self.device):
            yield tile, items[tile].to(self.device) if isinstance(items, Tensor) else items[tile]


def centers_of(layer: RBFLayer | SimilarityLayer) -> Any:
    """The items at which the layer gives the similarities among its own centres."""
    if isinstance(layer, SimilarityLayer) and layer.similarity is None and layer.matrix is None:
        raise InputError(
            "penalty='kernel' needs the similarities among the prototypes. Give the layer the whole matrix, "
            "or make every training row a prototype."
        )
    return layer.mu if isinstance(layer, RBFLayer) else layer.prototypes


def taken(items: Any, indices: Tensor) -> Any:
    return items[indices.to(items.device)] if isinstance(items, Tensor) else [items[i] for i in indices.tolist()]
