"""Approximate inverses of ridge systems. Vectors are rows (k, M), and all is in float64."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.errors import InputError

_EPSILON = torch.finfo(torch.float64).eps
_PIVOTS = 128
_COARSE_SHIFT = 1e-5
# A factor serves for λ between these multiples of its own. Another costs as much as a few steps.
_REUSED_FROM, _REUSED_TO = 1 / 12, 4.0

Multiply = Callable[[Tensor], Tensor]


class IndefiniteError(InputError):
    def __init__(self) -> None:
        super().__init__(
            "The similarity is not positive definite, which conjugate gradients need under penalty='kernel'. "
            "Use penalty='l2', or solver='direct' with as many centres as that has memory for."
        )


@dataclass(frozen=True)
class Inverse:
    """P⁻¹, for P near H + λB."""

    apply: Multiply
    # Where P overstates part of the system κ times, rᵀP⁻¹r understates the error of an iterate about √κ times.
    overstatement: float = 1.0


class Preconditioner(Protocol):
    def __call__(self, alpha: float) -> Inverse: ...


class Square:
    """One or two M × M Cholesky factors, which are made again when λ has moved far.

    `matrix` makes a new K among the centres, in a given dtype. As in Falkon (Rudi, Carratino and Rosasco, 2017), the
    centres stand in for the rows, with the weights D, so that H is near KDK. The forms are:

    - "l2": KDK + λI, which is near SDS for S = K + √(λ / D). With even weights it is within a factor of 2.
    - "kernel": KDK + λK = KDS for S = K + λ / D.
    - "gram": the matrix is itself near H, and B = I.
    """

    def __init__(self, matrix: Callable[[torch.dtype], Tensor], weights: Tensor, form: str) -> None:
        self._matrix, self._weights, self._form = matrix, weights, form
        self._alpha, self._factor = math.inf, torch.empty(0)
        self._of_kernel = self._factorized(0.0) if form == "kernel" else None

    def __call__(self, alpha: float) -> Inverse:
        if not _REUSED_FROM <= alpha / self._alpha <= _REUSED_TO:
            self._alpha, self._factor = alpha, torch.empty(0)  # frees the old one first
            self._factor = self._factorized((alpha / self._weights) ** (0.5 if self._form == "l2" else 1.0))
        return Inverse(self._apply, max(self._alpha / alpha, 1.0))

    def _apply(self, rows: Tensor) -> Tensor:
        sizes = rows.abs().amax(1, keepdim=True).clamp_min(1e-300)  # for the range of float32
        rows = rows / sizes
        if self._form != "gram":
            rows = ops.cholesky_solved(self._factor if self._of_kernel is None else self._of_kernel, rows)
        unit = self._weights.mean()
        return ops.cholesky_solved(self._factor, rows * (unit / self._weights)) * (sizes / unit)

    def _factorized(self, shift: Tensor | float) -> Tensor:
        # float32 takes half the time and memory, and serves where the shift is far above its rounding.
        is_coarse = self._form == "l2" and torch.as_tensor(shift).median() > _COARSE_SHIFT * len(self._weights) ** 0.5
        attempts = [(torch.float32, 0.0)] * bool(is_coarse) + [
            (torch.float64, _EPSILON),
            (torch.float64, 1e4 * _EPSILON),
        ]
        for dtype, jitter in attempts:
            matrix = self._matrix(dtype)
            diagonal = matrix.diagonal()
            # Where K is next to 0, the factor would fill with denormal numbers, which are many times slower.
            matrix += torch.finfo(dtype).eps * diagonal.mean()
            diagonal += shift + jitter * diagonal.abs().sum()
            if ops.cholesky_(matrix):
                return matrix
            del matrix, diagonal
        raise IndefiniteError


class LowRank:
    """From a factor F (r, M), with FᵀF near a matrix whose remainder has a norm of about `rest`.

    Where that matrix has the eigenvalue s, the system has `eigenvalue(s, λ)`, by default s + λ.
    """

    def __init__(
        self, factor: Tensor, rest: float | None, eigenvalue: Callable[[Tensor, float], Tensor] = torch.add
    ) -> None:
        gram = ops.Gram(len(factor), factor.device)
        for tile in ops.row_tiles(factor.shape[1], len(factor), factor.device):
            gram.add(factor[:, tile].mT)
        values, vectors = torch.linalg.eigh(gram.matrix())
        # Of a plain sample of rows, only the upper half of the spectrum can be trusted.
        rest = float(values[len(values) // 2]) if rest is None else rest
        self._rest = (values[-1] * _EPSILON * len(values)).clamp_min(max(rest, 1e-100))
        self._values = values.clamp_min(self._rest)
        self._factor, self._vectors, self._eigenvalue = factor, vectors, eigenvalue

    def __call__(self, alpha: float) -> Inverse:
        def apply(rows: Tensor) -> Tensor:
            return self.mapped(rows, lambda s, parts: parts / self._eigenvalue(s, alpha))

        # Under the kernel penalty the system has no least eigenvalue, but those far below the rest hold no energy.
        return Inverse(apply, float(self._eigenvalue(self._rest, alpha) / self._eigenvalue(self._rest * 1e-4, alpha)))

    def mapped(self, rows: Tensor, function: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """The rows, after their parts along each eigenvector went through the linear `function(s, parts)`."""
        parts = rows @ self._factor.mT @ self._vectors
        changes = (function(self._values, parts) - function(self._rest, parts)) / self._values
        return torch.addmm(function(self._rest, rows), changes @ self._vectors.mT, self._factor)


class WithConstant:
    """Adds the direction that makes a constant output, which centring Z takes nearly all curvature from.

    A preconditioner made from K does not know that. `mean` is the mean row of K, and `multiply` gives Hv and Bv.
    """

    def __init__(
        self, inner: Preconditioner, mean: Tensor, multiply: Callable[[Tensor], tuple[Tensor, Tensor]]
    ) -> None:
        self._inner, self._mean, self._multiply = inner, mean[None], multiply
        self._alpha = math.inf

    def __call__(self, alpha: float) -> Inverse:
        inverse = self._inner(alpha)
        if not _REUSED_FROM <= alpha / self._alpha <= _REUSED_TO:
            self._alpha, self._direction = alpha, inverse.apply(self._mean)
            self._curvatures = [float((self._direction * part).sum()) for part in self._multiply(self._direction)]
        direction, curvature = self._direction, max(self._curvatures[0], 0.0) + alpha * self._curvatures[1]
        if not curvature > 0:
            return inverse
        return Inverse(
            lambda rows: inverse.apply(rows) + (rows @ direction.mT / curvature) * direction, inverse.overstatement
        )


def pivoted_cholesky(rows_at: Callable[[Tensor], Tensor], diagonal: Tensor, rank: int) -> tuple[Tensor, float]:
    """F (r, M) with FᵀF near K, and about the norm of K − FᵀF. `rows_at` gives the rows of K with some numbers.

    Pivots are drawn in blocks, in proportion to what is left of the diagonal. The seed is fixed.
    """
    factor, left, count = diagonal.new_empty(rank, len(diagonal)), diagonal.clone(), 0
    generator, largest = ops.seeded(0), float(diagonal.abs().max())
    block = factor[:0]
    while count < rank:
        if float(left.min()) < -1e-6 * largest or largest == 0:
            raise IndefiniteError
        pivots = ops.draw(left.clamp_min(0), min(_PIVOTS, rank - count), generator).unique()
        rows = rows_at(pivots).addmm_(factor[:count, pivots].mT, factor[:count], alpha=-1)
        values, vectors = torch.linalg.eigh(rows[:, pivots])
        if float(values[0]) < -1e-6 * largest:
            raise IndefiniteError
        is_sound = values > max(1e-8 * float(values[-1]), 1e-12 * largest)
        if not is_sound.any():  # K has no more rank than this
            return factor[:count], 0.0
        block = (vectors[:, is_sound] * values[is_sound].rsqrt()).mT @ rows
        factor[count : count + len(block)] = block
        left -= block.square().sum(0)
        count += len(block)
    # The last full block of pivots is a sample of the remainder.
    last = factor[-min(_PIVOTS, rank // 4 + 1) :]
    return factor, min(float(torch.linalg.eigvalsh(last @ last.mT)[-1]), float(left.clamp_min(0).sum()))
