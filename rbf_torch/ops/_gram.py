"""A Gram matrix summed in float64 over a stream of rows."""

import torch
from torch import Tensor

_PANEL = 192


class Gram:
    """Σ aᵀa over all the rows a that are added, for rows of the given width."""

    def __init__(self, width: int, device: torch.device) -> None:
        self._lower = _aligned(width, width, device).zero_()

    def new_rows(self, n_rows: int) -> Tensor:
        """An unfilled (n, width) tensor in the layout that `add` is fastest on."""
        return _aligned(n_rows, len(self._lower), self._lower.device)

    def add(self, rows: Tensor) -> None:
        """Add float64 rows of shape (n, width)."""
        width = len(self._lower)
        # torch has no symmetric product. Panels under the diagonal do a little over half the work.
        step = _PANEL if rows.device.type == "cpu" else width
        for start in range(0, width, step):
            panel = slice(start, start + step)
            self._lower[start:, panel].addmm_(rows[:, start:].mT, rows[:, panel])

    def matrix(self) -> Tensor:
        return self._lower.tril().add_(self._lower.tril(-1).mT)


def _aligned(n_rows: int, width: int, device: torch.device) -> Tensor:
    """A float64 matrix each of whose rows starts on a cache line."""
    return torch.empty(n_rows, width + -width % 8, dtype=torch.float64, device=device)[:, :width]
