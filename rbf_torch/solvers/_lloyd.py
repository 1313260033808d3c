"""Lloyd's algorithm on B data sets and R restarts at once."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.solvers._spaces import Space


@dataclass(frozen=True)
class Assignment:
    centers: Tensor  # (B, R, k, d)
    labels: Tensor  # (B, R, N)
    errors: Tensor  # (B, R, N) distance to the nearest centre
    inertia: Tensor  # (B, R) weighted sum of the errors

    def updated(self, where: Tensor, other: "Assignment") -> "Assignment":
        """Take the other's runs where the (B, R) mask is set."""
        return Assignment(
            torch.where(where[..., None, None], other.centers, self.centers),
            torch.where(where[..., None], other.labels, self.labels),
            torch.where(where[..., None], other.errors, self.errors),
            torch.where(where, other.inertia, self.inertia),
        )


def assign(space: Space, centers: Tensor) -> Assignment:
    errors, labels = space.nearest(centers)
    return Assignment(centers, labels, errors, space.total(errors))


def lloyd(
    space: Space, centers: Tensor, max_iter: int, tol: float, generator: torch.Generator | None
) -> tuple[Assignment, list[Tensor]]:
    """The final assignment, and the inertia at the start and after each step."""
    state = assign(space, centers)
    history = [state.inertia]
    running = torch.ones_like(state.inertia, dtype=torch.bool)
    while len(history) <= max_iter and running.any():
        step = _fill_empty_clusters(space, assign(space, _cluster_means(space, state)), generator)
        # Rounding can raise the error, and so can a distance whose best centre is not the mean.
        accepted = running & (step.inertia <= state.inertia)
        improved = state.inertia - step.inertia > tol * state.inertia
        running = accepted & improved & (step.labels != state.labels).any(-1)
        state = state.updated(accepted, step)
        history.append(state.inertia)
    return state, history


def cluster_weights(space: Space, state: Assignment) -> Tensor:
    """The total weight of each cluster's rows, as (B, R, k)."""
    ones = torch.ones_like(space.points[..., :1])
    return ops.sum_by_label(ones, state.labels, state.centers.shape[2], space.weights)[..., 0]


def exact_errors(space: Space, state: Assignment) -> Tensor:
    """Each row's distance to its centre from their difference, free of the search's cancellation."""
    batch, restarts, k, width = state.centers.shape
    offsets = k * torch.arange(batch * restarts, device=state.labels.device).view(batch, restarts, 1)
    all_centers = state.centers.reshape(-1, width)
    errors = torch.empty_like(state.errors)
    for tile in ops.row_tiles(errors.shape[2], 4 * batch * restarts * width, errors.device):
        own_centers = torch.nn.functional.embedding(state.labels[..., tile] + offsets, all_centers)
        errors[..., tile] = space.paired(space.points[:, None, tile], own_centers)
    return errors


def winnable_errors(space: Space, state: Assignment) -> Tensor:
    """Weighted errors, less what a row would keep with a centre on top of it, as a zero vector does under cosine."""
    return space.weighted((exact_errors(space, state) - _self_distances(space)).clamp_min_(0))


def _cluster_means(space: Space, state: Assignment) -> Tensor:
    weights = cluster_weights(space, state)[..., None]
    sums = ops.sum_by_label(space.points, state.labels, state.centers.shape[2], space.weights)
    return torch.where(weights > 0, space.settle((sums / weights).to(space.points.dtype)), state.centers)


def _fill_empty_clusters(space: Space, state: Assignment, generator: torch.Generator | None) -> Assignment:
    """Move centres that have no rows onto rows drawn by their error, for as long as that helps."""
    while (empty := cluster_weights(space, state) == 0).any():
        seeds = space.rows(ops.draw(winnable_errors(space, state), empty.shape[2], generator))
        filled = assign(space, torch.where(empty[..., None], seeds, state.centers))
        helped = empty.any(-1) & (filled.inertia < state.inertia)
        if not helped.any():
            break
        state = state.updated(helped, filled)
    return state


def _self_distances(space: Space) -> Tensor:
    batch, n_rows, width = space.points.shape
    parts = [space.points[:, None, tile] for tile in ops.row_tiles(n_rows, batch * width, space.points.device)]
    return torch.cat([space.paired(part, part) for part in parts], -1)
