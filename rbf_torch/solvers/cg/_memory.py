"""The memory that conjugate gradients take, and the preconditioner that there is room for."""

import math
from dataclasses import dataclass

import torch

from rbf_torch import memory, ops
from rbf_torch.solvers.cg._directions import kept_directions

_MOST_CENTERS_FOR_SQUARES = 8192  # unless rows are so many that a pass costs as much as a factorisation
_RANK_PER_ROOT = 13.5  # so that the factor costs a fixed number of passes, whatever M is
_WORKSPACE = 2**27  # bytes, for tiles


@dataclass(frozen=True)
class Footprint:
    n_centers: int
    n_outputs: int
    device: torch.device
    n_rows: int | None
    penalty: str

    def least_bytes(self) -> int:
        return self._vector_bytes() + self._factor_bytes(self._least_rank())

    def preconditioner_rank(self) -> int | None:
        """Of the low-rank preconditioner, or None for the square one. The rank shrinks where memory is short."""
        m, room = self.n_centers, memory.free_memory(ops.solving_device(self.device)) - self._vector_bytes()
        # Under the kernel penalty, all of K's small eigenvalues slow the steps, and no low rank holds them.
        suits_square = m <= _MOST_CENTERS_FOR_SQUARES or (self.n_rows or 0) >= 4 * m or self.penalty == "kernel"
        is_dual = self.penalty == "kernel" and self.n_rows == m
        if suits_square and not is_dual and 8 * m**2 * 3 <= room:
            return None
        rank = self._full_rank()
        while rank > self._least_rank() and self._factor_bytes(rank) > room:
            rank = max(rank * 3 // 4, self._least_rank())
        return rank

    def _full_rank(self) -> int:
        return max(min(int(_RANK_PER_ROOT * math.sqrt(self.n_centers)), self.n_centers // 3), 1)

    def _least_rank(self) -> int:
        return max(self._full_rank() // 2, 1)

    def _factor_bytes(self, rank: int) -> int:
        """The factor, three blocks of its pivots, and the five square matrices of an eigendecomposition."""
        return 8 * ((rank + 3 * min(rank, 128)) * self.n_centers + 5 * rank**2)

    def _vector_bytes(self) -> int:
        is_saddle = self.n_rows == self.n_centers and self.penalty != "kernel"
        columns = (self.n_outputs + 1) * (2 if is_saddle else 1)
        return _WORKSPACE + 8 * columns * self.n_centers * (3 * kept_directions(self.n_centers, columns) + 40)
