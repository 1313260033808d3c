"""The closed-form recipe: choose on most rows, score on the rest, then fit on all."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch import checks, ops
from rbf_torch.errors import warn
from rbf_torch.fitting import MOST_CENTERS, Rows, Score, fit_network, select
from rbf_torch.nn import RBFNetwork
from rbf_torch.recipe._held_out import HeldOut, score_held_out
from rbf_torch.solvers import require_memory

_FEWEST_ROWS_TO_HOLD_OUT = 10
_MOST_HELD_OUT_ROWS = 20_000


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the user fixed. Validation chooses the rest."""

    n_centers: int | str | None = None  # a number, or "all"
    gamma: float | None = None
    alpha: float | str = "auto"
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        if self.n_centers not in (None, "all"):
            checks.require_count("The number of centres, unless it is 'all',", self.n_centers)
        if self.gamma is not None:
            checks.require_gamma(self.gamma)
        checks.require_alpha(self.alpha)
        checks.require_device(self.device)

    def most_centers(self, n_rows: int) -> int:
        return n_rows if self.n_centers == "all" else min(int(self.n_centers or MOST_CENTERS), n_rows)

    def require_memory(self, n_rows: int, n_outputs: int) -> None:
        """Refuse at once a fit whose largest system would not fit."""
        require_memory(self.most_centers(n_rows), n_outputs, torch.device(self.device))


@dataclass(frozen=True)
class Fit:
    network: RBFNetwork  # fitted on all rows
    gamma: float
    alpha: float
    held_out: HeldOut | None  # None if there were too few rows


def fit(
    x: Tensor,
    y: Tensor,
    settings: Settings,
    *,
    n_classes: int | None = None,
    progress: Callable[[Score], None] | None = None,
) -> Fit:
    """The best ridge network for scaled rows x (N, d).

    Args:
        y: Targets (N,), or with `n_classes`, class numbers from 0.
        progress: Called with the best validation score at each number of centres.
    """
    device, classify = torch.device(settings.device), n_classes is not None
    settings.require_memory(len(x), n_classes or 1)
    # The best closed-form models often pair wide units with a tiny λ, which float32 cannot carry.
    x, y = x.to(ops.wide_dtype(device)).to(device), y if classify else y.to(ops.wide_dtype(device))
    rows = Rows.of_classes(x, y.to(device), n_classes) if n_classes else Rows(x, y.to(device)[:, None])
    generator = torch.Generator().manual_seed(settings.seed % 2**64)

    n_held_out = min(len(rows) // 5, _MOST_HELD_OUT_ROWS) if len(rows) >= _FEWEST_ROWS_TO_HOLD_OUT else 0
    fitted, held_out = rows.split(n_held_out, classify, generator)
    size = settings.n_centers
    chosen = select(
        fitted.x,
        fitted.y,
        n_centers=len(ops.distinct_rows(fitted.x, size)) if isinstance(size, int) else size,
        gamma=settings.gamma,
        alpha=settings.alpha,
        task="classification" if classify else "regression",
        generator=generator,
        progress=progress,
    )
    scores = score_held_out(chosen.network, fitted, held_out, classify) if len(held_out) else None

    if size is None:
        every_row_won = len(ops.distinct_rows(fitted.x, chosen.n_centers + 1)) == chosen.n_centers
        size = MOST_CENTERS if every_row_won else chosen.n_centers
    start = chosen.network.layer.mu.detach()
    network = fit_network(rows, size, chosen.gamma, chosen.alpha, start=start, generator=generator)
    if isinstance(settings.n_centers, int) and network.layer.n_centers < settings.n_centers:
        warn(f"Using {network.layer.n_centers:,} centres, not {size:,}: there are no more distinct rows.")
    return Fit(network, chosen.gamma, chosen.alpha, scores)
