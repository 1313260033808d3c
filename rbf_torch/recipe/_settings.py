"""What the user fixed."""

from dataclasses import dataclass

import torch

from rbf_torch import checks
from rbf_torch.errors import InputError
from rbf_torch.fitting import MOST_CENTERS
from rbf_torch.solvers import require_memory


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the user fixed. Validation chooses the rest."""

    method: str = "ridge"  # or "gradient", "hybrid" or "auto"
    n_centers: int | str | None = None  # a number, or "all"
    gamma: float | None = None  # where widths are learned, their start
    alpha: float | str = "auto"
    learning_rate: float | None = None
    epochs: int | None = None
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        checks.require_choice("method", self.method, ["auto", "ridge", "gradient", "hybrid"])
        if self.n_centers not in (None, "all"):
            checks.require_count("The number of centres, unless it is 'all',", self.n_centers)
        if self.gamma is not None:
            checks.require_gamma(self.gamma)
        checks.require_alpha(self.alpha)
        if self.learning_rate is not None:
            checks.require_rate("The learning rate", self.learning_rate)
        if self.epochs is not None:
            checks.require_count("The number of epochs", self.epochs)
        if (self.learning_rate or self.epochs) and "gradient" not in self.methods:
            raise InputError("A learning rate and epochs are for gradient training. Use --method gradient.")
        checks.require_device(self.device)

    @property
    def methods(self) -> list[str]:
        """Those to try. Only ridge keeps a given γ, or every row as a centre."""
        if self.method != "auto":
            return [self.method]
        return ["ridge"] if self.gamma is not None or self.n_centers == "all" else ["ridge", "hybrid", "gradient"]

    @property
    def search_limit(self) -> int:
        """The most centres that validation may choose."""
        return MOST_CENTERS if self.method == "ridge" else 1024

    def most_centers(self, n_rows: int) -> int:
        return n_rows if self.n_centers == "all" else min(int(self.n_centers or self.search_limit), n_rows)

    def require_memory(self, n_rows: int, n_outputs: int) -> None:
        """Refuse at once a fit whose largest system would not fit."""
        require_memory(self.most_centers(n_rows), n_outputs, torch.device(self.device))
