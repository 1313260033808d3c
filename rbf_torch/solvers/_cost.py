"""What each ridge solver needs in memory and time, so that one is chosen, or the job refused, before any work."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from rbf_torch import memory, ops
from rbf_torch.solvers.cg import Footprint

# Square float64 matrices alive at once: the sums, their centred copy, the eigenvectors and LAPACK's two.
_MATRICES_TO_FACTORISE = 5
_MATRICES_OF_A_KERNEL_PENALTY = 2  # K, and its whitening
_FEWEST_CENTERS_TO_ADVISE = 16
_ALWAYS_DIRECT, _MOST_CENTERS_TO_FALL_BACK = 2048, 8192
_ROWS_TO_LEAVE_ONE_OUT = 5_000  # up to here λ is chosen by exact leave-one-out, which only the direct solve has
_USUAL_STEPS = 50  # of conjugate gradients


@dataclass(frozen=True)
class RidgeCost:
    """Of one ridge problem, by its size."""

    n_centers: int
    n_outputs: int
    device: torch.device
    n_rows: int | None = None  # None for batches
    penalty: str = "l2"
    entry_seconds: float = 2e-9  # to make one activation, on one core
    may_leave_one_out: bool = False  # to choose among several λ

    @property
    def is_dual(self) -> bool:
        return self.penalty == "kernel" and self.n_rows == self.n_centers

    def fits_directly(self) -> bool:
        return self._fits(self._direct_bytes()) and ops.eigh_takes(self.n_centers, ops.solving_device(self.device))

    def prefers_direct(self) -> bool:
        has_few_rows = self.n_rows is not None and self.n_rows <= _ROWS_TO_LEAVE_ONE_OUT
        is_small = self.n_centers <= _ALWAYS_DIRECT or (has_few_rows and self.may_leave_one_out)
        is_better = is_small or self.steps_in_direct_time() < _USUAL_STEPS or not self._fits(self._cg_bytes())
        return is_better and self.fits_directly()

    def may_fall_back(self) -> bool:
        """Whether the direct solve is a fair way out, should conjugate gradients prove slow."""
        return self.n_centers <= _MOST_CENTERS_TO_FALL_BACK and self.fits_directly()

    def steps_in_direct_time(self) -> int:
        m, n = self.n_centers, self.n_rows or 10 * self.n_centers
        direct = n * m * (self.entry_seconds + 2e-11 * m) + 4e-10 * m**3
        return int(direct / (n * m * (self.entry_seconds + 1.5e-10 * self.n_outputs)))

    def require_direct_memory(self, otherwise: str = "") -> None:
        """`otherwise` is a second way out, which is named if conjugate gradients would have room."""
        self._require(RidgeCost._direct_bytes, otherwise)

    def require_cg_memory(self) -> None:
        self._require(lambda cost: min(cost._cg_bytes(), cost._direct_bytes()))

    def _require(self, needed: Callable[["RidgeCost"], int], otherwise: str = "") -> None:
        def fix(budget: int) -> str:
            most = memory.most_that_fit(lambda size: needed(replace(self, n_centers=size)), self.n_centers, budget)
            advice = f"Use at most {most:,} centres"
            if most < _FEWEST_CENTERS_TO_ADVISE:
                advice = "Free some memory, or use fewer outputs or classes"
            return f"{advice}, or {otherwise}." if otherwise and self._cg_bytes() <= budget else f"{advice}."

        work = f"Solving for {self.n_centers:,} centres and {self.n_outputs:,} output(s)"
        memory.require_room(work, needed(self), ops.solving_device(self.device), fix, is_peak=True)

    def _fits(self, n_bytes: int) -> bool:
        return memory.fits(n_bytes, ops.solving_device(self.device))

    def _direct_bytes(self) -> int:
        whitens = self.penalty == "kernel" and not self.is_dual
        matrices = _MATRICES_TO_FACTORISE + whitens * _MATRICES_OF_A_KERNEL_PENALTY
        return matrices * 8 * (self.n_centers + self.n_outputs) ** 2

    def _cg_bytes(self) -> int:
        return Footprint(self.n_centers, self.n_outputs, self.device, self.n_rows, self.penalty).least_bytes()


def require_memory(n_centers: int, n_outputs: int, device: torch.device, otherwise: str = "") -> None:
    """Refuse a direct solve that would not fit, before any of it is built. `otherwise` is a second way out."""
    RidgeCost(n_centers, n_outputs, device).require_direct_memory(otherwise)


def systems_that_fit(n_centers: int, n_outputs: int, device: torch.device) -> int:
    """How many systems can be summed side by side, and then factorised one by one, with room to spare."""
    matrices = memory.free_memory(ops.solving_device(device)) // (8 * (n_centers + n_outputs) ** 2)
    return max(1, (matrices - _MATRICES_TO_FACTORISE) // 4)
