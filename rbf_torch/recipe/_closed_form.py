"""The closed-form recipe: `select` chooses M, γ and λ, and the winner is fitted again on more rows."""

from collections.abc import Callable

import torch

from rbf_torch.data import Rows, distinct_rows
from rbf_torch.fitting import Score, Selection, select
from rbf_torch.recipe._plans import Model, Ridge
from rbf_torch.recipe._settings import Settings


def choose_ridge(
    rows: Rows, settings: Settings, classify: bool, generator: torch.Generator, progress: Callable[[Score], None] | None
) -> tuple[Ridge, Selection]:
    """The plan for any number of rows, and the selection on these."""
    size = settings.n_centers
    chosen = select(
        rows.x,
        rows.y,
        n_centers=len(distinct_rows(rows.x, size)) if isinstance(size, int) else size,
        gamma=settings.gamma,
        alpha="auto" if settings.method == "logistic" else settings.alpha,
        task="classification" if classify else "regression",
        basis=settings.basis,
        similarity=settings.similarity,
        penalty=settings.penalty,
        max_centers=settings.search_limit,
        sample_weight=rows.weights,
        copies=rows.group_numbers,
        generator=generator,
        progress=progress,
    )
    if size is None:
        every_row_won = len(distinct_rows(rows.x, chosen.n_centers + 1)) == chosen.n_centers
        size = settings.search_limit if every_row_won else chosen.n_centers
    return Ridge(n_centers=size, gamma=chosen.gamma, alpha=chosen.alpha, units=settings.units), chosen


def refit_ridge(rows: Rows, plan: Ridge, chosen: Selection, generator: torch.Generator) -> Model:
    start = None if plan.units.similarity else chosen.network.layer.mu.detach()
    return plan.fit_from(start, rows, generator)
