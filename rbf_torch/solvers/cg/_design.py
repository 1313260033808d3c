"""The design matrix Z, known only by its products with a few vectors, which are rows in float64."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from rbf_torch import ops


@dataclass(frozen=True, kw_only=True)
class Design:
    """Z for any features, which are evaluated in tiles. Items are the rows of a tensor, or a list of anything."""

    features: Callable[[Any], Tensor]  # from n items to (n, M), in float64 on the device
    get_centers: Callable[[], Any]  # the M items at which Z is the kernel matrix K. It may refuse
    n_centers: int
    device: torch.device
    dtype: torch.dtype  # that the centres and β are stored in
    is_radial: bool  # the centres are points among the rows, and the features depend on the distances to them
    is_definite: bool  # K is known to be symmetric and positive semidefinite
    allows_float32: bool = False  # for the products of most steps

    @cached_property
    def centers(self) -> Any:
        return self.get_centers()

    @property
    def is_radial_kernel(self) -> bool:
        """Then K has ones on its diagonal, and the centres can stand in for the rows."""
        return self.is_radial and self.is_definite

    def rows(self, items: Any, dtype: torch.dtype = torch.float64) -> Tensor:
        """Z itself, for a few items."""
        z = torch.empty(len(items), self.n_centers, dtype=dtype, device=self.device)
        for tile, part in self._tiles(items, self.n_centers):
            z[tile] = self.features(part)
        return z

    def times(self, items: Any, vectors: Tensor, in_float32: bool = False) -> Tensor:
        """vZᵀ, as (k, n)."""
        parts = [vectors @ self.features(part).mT for _, part in self._tiles(items, self.n_centers)]
        return torch.cat([vectors[:, :0], *parts], 1)

    def transposed_times(self, items: Any, vectors: Tensor) -> Tensor:
        """vZ, as (k, M)."""
        sums = vectors.new_zeros(len(vectors), self.n_centers)
        for tile, part in self._tiles(items, self.n_centers):
            sums.addmm_(vectors[:, tile], self.features(part))
        return sums

    def normal(self, items: Any, weights: Tensor | None, vectors: Tensor, z_mean: Tensor, in_float32: bool) -> Tensor:
        """v(Z − z̄)ᵀW(Z − z̄), as (k, M)."""
        sums = torch.zeros_like(vectors)
        for tile, part in self._tiles(items, self.n_centers):
            z = self.features(part) - z_mean
            outputs = vectors @ z.mT
            sums.addmm_(outputs if weights is None else outputs * weights[tile].to(self.device), z)
        return sums

    def diagonal(self, items: Any) -> Tensor:
        """Of Z at M items that are the centres."""
        if self.is_radial_kernel:
            return torch.ones(len(items), dtype=torch.float64, device=self.device)
        tiles = ops.row_tiles(len(items), len(items), self.device)
        return torch.cat([self.rows(items[tile])[:, tile].diagonal().clone() for tile in tiles])

    def is_symmetric(self, items: Any) -> bool:
        """Whether Z at M items that are the centres is, as far as products with a few random vectors show."""
        if self.is_radial_kernel:
            return True
        vectors = ops.uniform((4, len(items)), self.device, ops.seeded(0)) - 0.5
        images = self.times(items, vectors)
        pairs = images @ vectors.mT
        return not (pairs - pairs.mT).abs().max() > 1e-5 * images.square().mean().sqrt()

    def _tiles(self, items: Any, width: int) -> Iterator[tuple[slice, Any]]:
        for tile in ops.row_tiles(len(items), max([width, *getattr(items, "shape", ())[1:]]), self.device):
            yield tile, items[tile].to(self.device) if isinstance(items, Tensor) else items[tile]


@dataclass(frozen=True, kw_only=True)
class GaussianDesign(Design):
    """Gaussian features have tuned products, which can run in float32, and with `fused` in a Triton kernel."""

    gamma: Tensor
    projection: Tensor | None
    fused: bool | None

    def __post_init__(self) -> None:
        if self.fused:  # so that a kernel which cannot run says so before any pass
            self.times(self.centers[:1], self.centers.new_zeros(1, self.n_centers), True)

    def times(self, items: Any, vectors: Tensor, in_float32: bool = False) -> Tensor:
        mu, gamma, projection = self._geometries[in_float32]
        x = mu if items is self.centers else items.to(self.device)  # `ops` makes use of the centres' symmetry
        return ops.gaussian_product(x, mu, gamma, projection, vectors.mT, fused=self.fused and in_float32).mT

    def transposed_times(self, items: Any, vectors: Tensor) -> Tensor:
        sums = vectors.new_zeros(len(vectors), self.n_centers)
        for tile, part in self._tiles(items, self.n_centers):
            sums += ops.gaussian_transposed_product(part, *self._geometries[False], vectors[:, tile].mT).mT
        return sums

    def normal(self, items: Any, weights: Tensor | None, vectors: Tensor, z_mean: Tensor, in_float32: bool) -> Tensor:
        geometry, fused = self._geometries[in_float32], self.fused and in_float32
        offsets, sums = vectors @ z_mean, torch.zeros_like(vectors)
        # Tiles are as large as their rows allow, as `ops` cuts them further.
        for tile, part in self._tiles(items, items.shape[1] + len(vectors)):
            part_weights = None if weights is None else weights[tile].to(self.device)
            products, totals = ops.gaussian_normal_product(
                part, *geometry, vectors.mT, offsets, part_weights, fused=fused
            )
            sums += products.mT - totals[:, None] * z_mean
        return sums

    @cached_property
    def _geometries(self) -> dict[bool, tuple[Tensor, Tensor, Tensor | None]]:
        """The centres, widths and projection, by whether they are in float32."""
        mu, gamma, projection = self.centers, self.gamma, self.projection
        in_float32 = mu.float(), gamma.float(), None if projection is None else projection.float()
        return {False: (mu, gamma, projection), True: in_float32}


def items_at(items: Any, indices: Tensor) -> Any:
    return items[indices.to(items.device)] if isinstance(items, Tensor) else [items[i] for i in indices.tolist()]
