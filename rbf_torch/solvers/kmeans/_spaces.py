"""Rows in memory together with their distance: all that k-means needs to know of either."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.errors import InputError
from rbf_torch.solvers.kmeans._lloyd import Assignment

Distance = str | Callable[[Tensor, Tensor], Tensor]


class Space(ABC):
    """B data sets of N rows, in the coordinates that suit the distance.

    Centres have shape (B, R, k, d): R restarts for each data set.
    """

    def __init__(self, points: Tensor, weights: Tensor | None, fused: bool | None = None) -> None:
        self.points = points
        self.weights = weights
        self.fused = fused

    @abstractmethod
    def over(self, x: Tensor, weights: Tensor | None) -> "Space":
        """The same distance and coordinates, for other rows."""

    @abstractmethod
    def pairwise(self, a: Tensor, b: Tensor) -> Tensor:
        """Distances from a (..., n, d) to b (..., m, d), as (..., n, m)."""

    @abstractmethod
    def paired(self, a: Tensor, b: Tensor) -> Tensor:
        """Distances between matching rows of two (..., n, d) tensors, as exactly as can be."""

    @abstractmethod
    def nearest(self, centers: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's distance to its nearest centre, and that centre's index, both (B, R, N)."""

    def assign(self, centers: Tensor) -> Assignment:
        errors, labels = self.nearest(centers)
        sizes = ops.sum_by_label(torch.ones_like(self.points[..., :1]), labels, centers.shape[2], self.weights)
        return Assignment(centers, labels, sizes[..., 0], self.total(errors))

    def sums(self, state: Assignment) -> Tensor:
        """Of each cluster's weighted rows, as (B, R, k, d)."""
        return ops.sum_by_label(self.points, state.labels, state.centers.shape[2], self.weights)

    def means(self, state: Assignment, sums: Tensor | None = None) -> Tensor:
        sums, sizes = self.sums(state) if sums is None else sums, state.sizes[..., None]
        return torch.where(sizes > 0, self.project((sums / sizes).to(self.points.dtype)), state.centers)

    def any_moved(self, before: Assignment, after: Assignment) -> Tensor:
        return (before.labels != after.labels).any(-1)

    def draw_by_error(self, state: Assignment, generator: torch.Generator | None) -> Tensor:
        return self.rows(ops.draw(self.removable_errors(state), state.centers.shape[2], generator))

    def exact_errors(self, state: Assignment) -> Tensor:
        """Each row's distance to its centre from their difference, free of the search's cancellation."""
        batch, restarts, k, width = state.centers.shape
        offsets = k * torch.arange(batch * restarts, device=state.labels.device).view(batch, restarts, 1)
        all_centers = state.centers.reshape(-1, width)
        errors = self.points.new_empty(state.labels.shape)
        for tile in ops.row_tiles(errors.shape[2], 4 * batch * restarts * width, errors.device):
            own_centers = torch.nn.functional.embedding(state.labels[..., tile] + offsets, all_centers)
            errors[..., tile] = self.paired(self.points[:, None, tile], own_centers)
        return errors

    def removable_errors(self, state: Assignment) -> Tensor:
        """Weighted errors, less what a row would keep with a centre on it, as a zero vector does under cosine."""
        batch, n_rows, width = self.points.shape
        parts = [self.points[:, None, tile] for tile in ops.row_tiles(n_rows, batch * width, self.points.device)]
        floor = torch.cat([self.paired(part, part) for part in parts], -1)
        return self.weighted((self.exact_errors(state) - floor).clamp_min_(0))

    def rounding_error(self) -> Tensor:
        """About how far off a sum of `nearest` distances can be, as (B, 1)."""
        return self.points.new_zeros(len(self.points), 1)

    def project(self, means: Tensor) -> Tensor:
        """The best centres for clusters with these means, which under cosine lie on the sphere."""
        return means

    def enter(self, centers: Tensor) -> Tensor:
        """Centres in the caller's coordinates, moved into this space's."""
        return self.project(centers)

    def leave(self, centers: Tensor) -> Tensor:
        return centers

    def rows(self, indices: Tensor) -> Tensor:
        """The rows at indices (B, R, n), as (B, R, n, d)."""
        data_sets = torch.arange(len(indices), device=indices.device)
        return self.points[data_sets[:, None, None], indices]

    def weighted(self, per_row: Tensor) -> Tensor:
        """Values (B, R, N) times the rows' weights."""
        return per_row if self.weights is None else per_row * self.weights[:, None]

    def total(self, per_row: Tensor) -> Tensor:
        return self.weighted(per_row).sum(-1, dtype=ops.wide_dtype(per_row.device))


class Euclidean(Space):
    def __init__(self, x: Tensor, weights: Tensor | None, fused: bool | None, origin: Tensor | None = None) -> None:
        # Floats keep more digits near the origin. Unlike a mean, a median leaves whole numbers, and their ties, exact.
        if origin is None:
            sample = x[:, :: 1 + x.shape[1] // 255].sort(1).values
            origin = sample[:, None, sample.shape[1] // 2]
        self._origin = origin
        # The column of ones picks up |c|².
        self._lifted = x.new_empty(*x.shape[:2], x.shape[2] + 1)
        self._lifted[..., -1] = 1
        super().__init__(self._lifted[..., :-1].copy_(x).sub_(self._origin), weights, fused)
        self._squared_norms = torch.linalg.vector_norm(self.points, dim=-1).square()[:, None]

    def over(self, x: Tensor, weights: Tensor | None) -> Space:
        return Euclidean(x, weights, self.fused, self._origin)

    def pairwise(self, a: Tensor, b: Tensor) -> Tensor:
        a_norms, b_norms = (a * a).sum(-1, keepdim=True), (b * b).sum(-1, keepdim=True)
        lifted_a = torch.cat([a, a_norms, torch.ones_like(a_norms)], -1)
        lifted_b = torch.cat([-2 * b, torch.ones_like(b_norms), b_norms], -1)
        return ops.inner_products(lifted_a, lifted_b)

    def paired(self, a: Tensor, b: Tensor) -> Tensor:
        return (a - b).square_().sum(-1)

    def nearest(self, centers: Tensor) -> tuple[Tensor, Tensor]:
        vectors = torch.cat([2 * centers, -(centers * centers).sum(-1, keepdim=True)], -1)
        products, labels = ops.largest_products(self._lifted, vectors, fused=self.fused)
        return (self._squared_norms - products).clamp_min_(0), labels

    def rounding_error(self) -> Tensor:
        return torch.finfo(self.points.dtype).eps * self.total(self._squared_norms)

    def enter(self, centers: Tensor) -> Tensor:
        return centers - self._origin[:, None]

    def leave(self, centers: Tensor) -> Tensor:
        return centers + self._origin[:, None]


class Cosine(Space):
    """1 − cos, with centres of unit length. A zero vector is at distance 1 from everything."""

    def __init__(self, x: Tensor, weights: Tensor | None, fused: bool | None) -> None:
        super().__init__(self.project(x), weights, fused)

    def over(self, x: Tensor, weights: Tensor | None) -> Space:
        return Cosine(x, weights, self.fused)

    def pairwise(self, a: Tensor, b: Tensor) -> Tensor:
        return ops.inner_products(-a, b).add_(1)

    def paired(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.where(a.any(-1) & b.any(-1), (a - b).square_().sum(-1) / 2, 1.0)

    def nearest(self, centers: Tensor) -> tuple[Tensor, Tensor]:
        products, labels = ops.largest_products(self.points, centers, fused=self.fused)
        return (1 - products).clamp_min_(0), labels

    def rounding_error(self) -> Tensor:
        return torch.finfo(self.points.dtype).eps * self.total(torch.ones_like(self.points[:, None, :, 0]))

    def project(self, means: Tensor) -> Tensor:
        return torch.nn.functional.normalize(means, dim=-1, eps=torch.finfo(means.dtype).tiny)


class Custom(Space):
    """The caller's own distance, with means as centres."""

    def __init__(self, x: Tensor, weights: Tensor | None, distance: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(x, weights)
        self._distance = distance

    def over(self, x: Tensor, weights: Tensor | None) -> Space:
        return Custom(x, weights, self._distance)

    def pairwise(self, a: Tensor, b: Tensor) -> Tensor:
        distances = self._distance(a, b)
        if distances.shape != (*a.shape[:-1], b.shape[-2]):
            raise InputError(
                "distance must map shapes (..., n, d) and (..., m, d) to (..., n, m), as torch.cdist does, but "
                f"it mapped {tuple(a.shape)} and {tuple(b.shape)} to {tuple(distances.shape)}."
            )
        return distances

    def paired(self, a: Tensor, b: Tensor) -> Tensor:
        a, b = torch.broadcast_tensors(a, b)
        return self.pairwise(a[..., None, :], b[..., None, :])[..., 0, 0]

    def nearest(self, centers: Tensor) -> tuple[Tensor, Tensor]:
        points = self.points[:, None].expand(-1, centers.shape[1], -1, -1)
        # Tiles leave room for a distance that broadcasts over the columns.
        tiles = ops.row_tiles(points.shape[2], centers.numel(), points.device)
        found = [self.pairwise(points[:, :, tile], centers).min(-1) for tile in tiles]
        return torch.cat([part.values for part in found], -1), torch.cat([part.indices for part in found], -1)


def make_space(x: Tensor, weights: Tensor | None, distance: Distance, fused: bool | None = None) -> Space:
    if callable(distance):
        if fused:
            raise InputError("fused=True needs distance 'euclidean' or 'cosine'. Leave fused out for a function.")
        return Custom(x, weights, distance)
    return Cosine(x, weights, fused) if distance == "cosine" else Euclidean(x, weights, fused)
