"""Preconditioned conjugate gradients on (H + λB)β = b."""

from collections.abc import Callable

import torch
from torch import Tensor

from rbf_torch.solvers._directions import Directions
from rbf_torch.solvers._preconditioners import IndefiniteError, Preconditioner
from rbf_torch.solvers._stepping import LEAST_OBJECTIVE, RidgeSystem, Solver

_MOST_SKEW = 0.02


class ConjugateGradients(Solver):
    """H = ZᵀWZ and b = ZᵀWy, with B = I for the penalty "l2" and B = K for "kernel". With a bias, all is centred.

    The form "dual" has H = √W·K·√W, B = I and b = √W·y. `multiply` gives Hv and Bv, with True in float32.
    """

    def __init__(
        self,
        system: RidgeSystem,
        form: str,
        multiply: Callable[[Tensor, bool], tuple[Tensor, Tensor]],
        preconditioner: Preconditioner,
    ) -> None:
        super().__init__(system)
        self._is_dual, self._multiply, self._preconditioner = form == "dual", multiply, preconditioner
        self._directions = Directions(system.moments, plain_penalty=form != "kernel")
        self._gains: dict[float, list[Tensor]] = {}  # what each step at a λ took off the objectives

    def solution(self, alpha: float) -> Tensor:
        return self._directions.vectors(self._directions.solve(alpha)[0])[: self.system.n_outputs]

    def _objectives_and_residuals(self, alpha: float) -> tuple[Tensor, Tensor]:
        _, explained, penalties = self._directions.solve(alpha)
        if self._is_dual:
            return alpha * explained, alpha**2 * penalties
        return self.system.squares - explained, self.system.squares - explained - alpha * penalties

    def _distances(self, alpha: float) -> Tensor:
        inverse, (coordinates, explained, _) = self._preconditioner(alpha), self._directions.solve(alpha)
        self._residuals = self._directions.residuals(coordinates, alpha)
        self._steps = inverse.apply(self._residuals)
        excess = (self._steps * self._residuals).sum(1).abs() * inverse.overstatement**0.5
        # A poor preconditioner can hide what is left. The latest gains show it whatever the preconditioner is.
        if gains := self._gains.get(alpha):
            excess = excess.maximum(torch.stack(gains[-1 - len(gains) // 12 :]).sum(0))
        squares = self.system.squares
        objectives = explained if self._is_dual else (squares - explained).maximum(LEAST_OBJECTIVE * squares)
        return (excess / objectives.clamp_min(1e-300)).sqrt()

    def _step(self, alpha: float, is_open: Tensor) -> None:
        vectors, of_h, of_b = self._add(self._directions.conjugated(self._steps, alpha), is_open, self.is_rough)
        curvatures = (vectors * (of_h + alpha * of_b)).sum(1)
        gains = (vectors * self._residuals).sum(1).square() / torch.where(curvatures > 0, curvatures, torch.inf)
        self._gains.setdefault(alpha, []).append(gains)
        skew, curves_down = self._directions.last_step(alpha)
        if self.is_rough and (curves_down or not skew < _MOST_SKEW):
            self.is_rough = False
            self._recompute(alpha)
        elif curves_down and self._is_dual and alpha > 1e-13 * self.system.scale:
            raise IndefiniteError

    def _add(self, vectors: Tensor, is_open: Tensor, rough: bool) -> tuple[Tensor, Tensor, Tensor]:
        lengths = vectors.norm(dim=1, keepdim=True)
        vectors = vectors * is_open[:, None] / torch.where(lengths > 0, lengths, 1.0)
        of_h, of_b = torch.zeros_like(vectors), torch.zeros_like(vectors)
        of_h[is_open], of_b[is_open] = self._multiply(vectors[is_open], rough)
        self._directions.add(vectors, of_h, of_b)
        return vectors, of_h, of_b

    def _recompute(self, alpha: float) -> None:
        solution = self._directions.vectors(self._directions.solve(alpha)[0])
        self._directions.clear()
        self._add(solution, torch.ones_like(solution[:, 0], dtype=torch.bool), False)
