"""What each solver needs in memory and time, so that one is chosen, or the job refused, before any work."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from rbf_torch import memory, ops
from rbf_torch.errors import InputError
from rbf_torch.solvers._directions import kept_directions

# Square float64 matrices alive at once: the sums, their centred copy, the eigenvectors and LAPACK's two.
_MATRICES_TO_FACTORISE = 5
_MATRICES_OF_A_KERNEL_PENALTY = 2  # K, and its whitening
_ALWAYS_DIRECT = 2048  # centres
_ROWS_TO_LEAVE_ONE_OUT = 5_000  # up to here λ is chosen by exact leave-one-out, which only the direct solve has
_MOST_CENTERS_FOR_SQUARES = 8192  # unless rows are so many that a pass costs as much as a factorisation
_RANK_PER_ROOT = 13.5  # so that the factor costs a fixed number of passes, whatever M is
_USUAL_STEPS, MOST_STEPS = 50, 500
_WORKSPACE = 2**27  # bytes, for tiles


@dataclass(frozen=True)
class Job:
    """The size of one ridge problem."""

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
        # Asking the system takes as long as a small solve.
        return self._direct_bytes() <= 2**19 or self._direct_bytes() <= self._free()

    def prefers_direct(self) -> bool:
        has_few_rows = self.n_rows is not None and self.n_rows <= _ROWS_TO_LEAVE_ONE_OUT
        is_small = self.n_centers <= _ALWAYS_DIRECT or (has_few_rows and self.may_leave_one_out)
        is_better = is_small or self.steps_in_direct_time() < _USUAL_STEPS or self._iterative_bytes() > self._free()
        return is_better and self.fits_directly()

    def may_fall_back(self) -> bool:
        """Whether the direct solve is a fair way out, should conjugate gradients prove slow."""
        return self.n_centers <= _MOST_CENTERS_FOR_SQUARES and self.fits_directly()

    def steps_in_direct_time(self) -> int:
        m, n = self.n_centers, self.n_rows or 10 * self.n_centers
        direct = n * m * (self.entry_seconds + 2e-11 * m) + 4e-10 * m**3
        return int(direct / (n * m * (self.entry_seconds + 1.5e-10 * self.n_outputs)))

    def rank(self) -> int | None:
        """Of the low-rank preconditioner, or None for the square one. The rank shrinks where memory is short."""
        m, room = self.n_centers, self._free() - self._vector_bytes()
        # Under the kernel penalty, all of K's small eigenvalues slow the steps, and no low rank holds them.
        suits_square = m <= _MOST_CENTERS_FOR_SQUARES or (self.n_rows or 0) >= 4 * m or self.penalty == "kernel"
        if suits_square and not self.is_dual and 8 * m**2 * 3 <= room:
            return None
        rank = self._full_rank()
        while rank > self._least_rank() and self._factor_bytes(rank) > room:
            rank = max(rank * 3 // 4, self._least_rank())
        return rank

    def require_direct_memory(self, otherwise: str = "") -> None:
        """`otherwise` is a second way out, which is named if conjugate gradients would have room."""
        self._require(Job._direct_bytes, otherwise if self._iterative_bytes() <= self._free() else "")

    def require_iterative_memory(self) -> None:
        self._require(lambda job: min(job._iterative_bytes(), job._direct_bytes()), "")

    def _require(self, needed: Callable[["Job"], int], otherwise: str) -> None:
        free = self._free()
        if needed(self) <= free:
            return
        sizes = [2**power for power in range(4, self.n_centers.bit_length())]
        room = max((size for size in sizes if needed(replace(self, n_centers=size)) <= free), default=0)
        fix = f"Use at most {room:,} centres" if room else "Free some memory, or use fewer outputs or classes"
        raise InputError(
            f"Solving for {self.n_centers:,} centres and {self.n_outputs:,} output(s) needs {_gibibytes(needed(self))} "
            f"of memory, and {_gibibytes(free)} is free. {fix}{otherwise and ', or '}{otherwise}."
        )

    def _direct_bytes(self) -> int:
        whitens = self.penalty == "kernel" and not self.is_dual
        matrices = _MATRICES_TO_FACTORISE + whitens * _MATRICES_OF_A_KERNEL_PENALTY
        return matrices * 8 * (self.n_centers + self.n_outputs) ** 2

    def _iterative_bytes(self) -> int:
        return self._vector_bytes() + self._factor_bytes(self._least_rank())

    def _free(self) -> int:
        return memory.free_memory(ops.solving_device(self.device))

    def _full_rank(self) -> int:
        return max(min(int(_RANK_PER_ROOT * math.sqrt(self.n_centers)), self.n_centers // 3), 1)

    def _least_rank(self) -> int:
        return max(self._full_rank() // 2, 1)

    def _factor_bytes(self, rank: int) -> int:
        return 8 * ((rank + 3 * min(rank, 128)) * self.n_centers + _MATRICES_TO_FACTORISE * rank**2)

    def _vector_bytes(self) -> int:
        columns = (self.n_outputs + 1) * (2 if self.n_rows == self.n_centers and not self.is_dual else 1)
        return _WORKSPACE + 8 * columns * self.n_centers * (3 * kept_directions(self.n_centers, columns) + 40)


def require_memory(n_centers: int, n_outputs: int, device: torch.device, otherwise: str = "") -> None:
    """Refuse a direct solve that would not fit, before any of it is built. `otherwise` is a second way out."""
    Job(n_centers, n_outputs, device).require_direct_memory(otherwise)


def systems_that_fit(n_centers: int, n_outputs: int, device: torch.device) -> int:
    """How many systems can be summed side by side, and then factorised one by one, with room to spare."""
    matrices = memory.free_memory(ops.solving_device(device)) // (8 * (n_centers + n_outputs) ** 2)
    return max(1, (matrices - _MATRICES_TO_FACTORISE) // 4)


def _gibibytes(n_bytes: int) -> str:
    return f"{n_bytes / 2**30:{',.1f' if n_bytes >= 2**30 else '.2g'}} GiB"
