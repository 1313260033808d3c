"""Lloyd's algorithm: give each row to its nearest centre, move each centre to the mean of its rows, and repeat.

It runs on B data sets with R restarts each at once, so a condition is a (B, R) mask.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import torch
from torch import Tensor


@dataclass(frozen=True)
class Assignment:
    centers: Tensor  # (B, R, k, d)
    labels: Tensor  # (B, R, N) each row's nearest centre
    sizes: Tensor  # (B, R, k) the total weight of each cluster's rows
    inertia: Tensor  # (B, R) the weighted sum of the rows' errors, which are their distances to those centres

    def updated(self, where: Tensor, other: Self) -> Self:
        """Take the other's runs where the (B, R) mask is set."""
        return type(self)(
            torch.where(where[..., None, None], other.centers, self.centers),
            torch.where(where[..., None], other.labels, self.labels),
            torch.where(where[..., None], other.sizes, self.sizes),
            torch.where(where, other.inertia, self.inertia),
        )


State = TypeVar("State", bound=Assignment)


class Clusterable(Protocol[State]):
    """What the algorithm asks of the rows. A `Space` answers from memory, and `Passes` by reading batches."""

    def assign(self, centers: Tensor) -> State: ...

    def means(self, state: State) -> Tensor:
        """The new centres. That of an empty cluster stays."""

    def any_moved(self, before: State, after: State) -> Tensor:
        """Whether some row changed its cluster."""

    def draw_by_error(self, state: State, generator: torch.Generator | None) -> Tensor | None:
        """k rows, drawn in proportion to the error that a centre on them would remove. None if there is none."""


def lloyd(
    rows: Clusterable[State],
    centers: Tensor,
    max_iter: int,
    tol: float,
    generator: torch.Generator | None,
    gives_up: Callable[[State], bool] = lambda _: False,
) -> tuple[State, list[Tensor]]:
    """The final assignment, and the inertia at the start and after each step."""
    state = rows.assign(centers)
    history = [state.inertia]
    running = torch.ones_like(state.inertia, dtype=torch.bool)
    while len(history) <= max_iter and running.any() and not gives_up(state):
        step = rows.assign(rows.means(state))
        step = _reseed_empty_clusters(rows, step, generator)
        # Rounding can raise the error, and so can a distance whose best centre is not the mean.
        accepted = running & (step.inertia <= state.inertia)
        improved = state.inertia - step.inertia > tol * state.inertia
        running = accepted & improved & rows.any_moved(state, step)
        state = state.updated(accepted, step)
        history.append(state.inertia)
    return state, history


def _reseed_empty_clusters(rows: Clusterable[State], state: State, generator: torch.Generator | None) -> State:
    """Move centres that have no rows onto rows drawn by their error, for as long as that helps."""
    while (empty := state.sizes == 0).any() and (seeds := rows.draw_by_error(state, generator)) is not None:
        reseeded = rows.assign(torch.where(empty[..., None], seeds, state.centers))
        helped = empty.any(-1) & (reseeded.inertia < state.inertia)
        if not helped.any():
            break
        state = state.updated(helped, reseeded)
    return state
