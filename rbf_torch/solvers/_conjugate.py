"""Conjugate gradients on (H + λB)β = b that keep their directions, so that every λ profits from all steps."""

import torch
from torch import Tensor

_MOST_DIRECTIONS, _FEWEST_DIRECTIONS = 64, 12
_ELEMENTS = 2**23  # of one stack of directions, unless the fewest take more
_KEPT_FACTORS = (1.0, 0.1, 10.0, 0.01, 100.0)  # on λ, of the solutions that outlive a restart
_LOST = 1e-14


def kept_directions(size: int, n_columns: int) -> int:
    return min(max(_ELEMENTS // (size * n_columns), _FEWEST_DIRECTIONS), _MOST_DIRECTIONS)


class Directions:
    """For each of C right-hand sides, some directions V with their products HV and BV.

    The solution for any λ is the best one in their span. While λ and the preconditioner stay the same, that is the
    iterate of preconditioned conjugate gradients. Unlike there, both may change at any step. Vectors are rows.
    """

    def __init__(self, moments: Tensor, plain_penalty: bool) -> None:
        n_columns, size = moments.shape
        room = kept_directions(size, n_columns)
        self._moments, self._count = moments, 0
        # V, HV and, unless B is the identity, BV.
        self._stacks = [moments.new_zeros(n_columns, room, size) for _ in range(3 - plain_penalty)]
        self._of_b = 0 if plain_penalty else 2
        self._project()

    def solve(self, alpha: float) -> tuple[Tensor, Tensor, Tensor]:
        """The coordinates (C, 1, k) of the solutions in the directions, and their bᵀβ and βᵀBβ (C,)."""
        roots = self._inverse_roots(alpha)
        coordinates = self._b @ roots @ roots.mT
        return coordinates, (coordinates * self._b).sum((1, 2)), (coordinates @ self._s * coordinates).sum((1, 2))

    def vectors(self, coordinates: Tensor) -> Tensor:
        return (coordinates @ self._stack(0))[:, 0]

    def residuals(self, coordinates: Tensor, alpha: float) -> Tensor:
        return self._moments - (coordinates @ self._stack(1) + alpha * (coordinates @ self._stack(self._of_b)))[:, 0]

    def conjugated(self, steps: Tensor, alpha: float) -> Tensor:
        """What is new in the steps (C, M). It makes room for them first."""
        if self._count == self._stacks[0].shape[1]:
            self._restart(alpha)
        roots, rows = self._inverse_roots(alpha), steps[:, None]
        overlaps = rows @ self._stack(1).mT + alpha * (rows @ self._stack(self._of_b).mT)
        return steps - self.vectors(overlaps @ roots @ roots.mT)

    def add(self, directions: Tensor, of_h: Tensor, of_b: Tensor) -> None:
        for stack, rows in zip(self._stacks, (directions, of_h, of_b), strict=False):
            stack[:, self._count] = rows
        self._count += 1
        known = self._g, self._s
        self._g, self._s = (torch.nn.functional.pad(matrix, (0, 1, 0, 1)) for matrix in known)
        forwards, backwards = of_h[:, None] @ self._stack(0).mT, directions[:, None] @ self._stack(1).mT
        self._skew = (forwards - backwards)[:, 0]
        # Residuals hold the earlier products, so the system must too, or their rounding would stall the steps.
        for matrix, line in ((self._g, backwards), (self._s, of_b[:, None] @ self._stack(0).mT)):
            matrix[:, -1], matrix[:, :, -1] = line[:, 0], line[:, 0]
        self._b = torch.cat([self._b, (self._moments * directions).sum(1)[:, None, None]], 2)

    def clear(self) -> None:
        self._count = 0
        self._project()

    def last_step(self, alpha: float) -> tuple[float, bool]:
        """How far H seemed from symmetric, which measures its products' rounding, and whether it curved down."""
        curvatures = (self._g + alpha * self._s).diagonal(dim1=1, dim2=2)
        sizes = (curvatures * curvatures[:, -1:]).abs().sqrt().clamp_min(1e-300)
        return float((self._skew.abs() / sizes).max()), bool((curvatures[:, -1] < 0).any())

    def _stack(self, index: int) -> Tensor:
        return self._stacks[index][:, : self._count]

    def _project(self) -> None:
        v = self._stack(0)
        g = v @ self._stack(1).mT
        self._g = g.tril() + g.tril(-1).mT  # as in `add`
        self._s, self._b = v @ self._stack(self._of_b).mT, self._moments[:, None] @ v.mT

    def _inverse_roots(self, alpha: float) -> Tensor:
        """R (C, k, k) with RRᵀ = (Vᵀ(H + λB)V)⁻¹. Directions that are zero or lost in rounding are left out."""
        system = self._g + alpha * self._s
        if self._count == 0:
            return system
        diagonal = system.diagonal(dim1=1, dim2=2)
        scales = torch.where(diagonal > 0, diagonal, torch.inf).rsqrt()[..., None]
        values, vectors = torch.linalg.eigh(system * scales * scales.mT)
        return scales * vectors * torch.where(values > _LOST, values, torch.inf).rsqrt()[:, None]

    def _restart(self, alpha: float) -> None:
        """Keep the solutions near this λ and the last direction, which is all that conjugate gradients need."""
        roots, system = self._inverse_roots(alpha), self._g + alpha * self._s
        solutions = [self.solve(alpha * factor)[0] for factor in _KEPT_FACTORS]
        last = torch.zeros_like(solutions[0])
        last[..., -1] = 1
        whitened = torch.cat([solutions[0], last, *solutions[1:]], 1) @ system @ roots
        mixing = (roots @ torch.linalg.qr(whitened.mT).Q).mT
        for stack in self._stacks:
            stack[:, : mixing.shape[1]] = mixing @ stack
        self._count = mixing.shape[1]
        self._project()
