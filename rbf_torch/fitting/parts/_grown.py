"""Grown units: each new one is an earlier unit times the bump, along one column, that best fits the residual.

Several folds grow side by side, each blind to its own rows. Tensors are (folds, ..., rows).
"""

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.fitting.parts._bumps import BumpSearch
from rbf_torch.fitting.parts._problem import Pace, Part, Problem
from rbf_torch.nn.parts import GrownUnits

_MOST_ROWS = 32_000
_PARENTS, _DEPTH = 24, 4  # new units in a round, and the most bumps in one
_POOL = 256  # the latest units, which can still become parents
_ROUNDS_BETWEEN_CHECKS, _PATIENCE = 4, 4  # the latter in rounds at a rate of 1
_NEGLIGIBLE = 1e-3  # of the residual variance, which the pruned units may explain together


@torch.no_grad()
def fit_grown(
    problem: Problem, pace: Pace, *, n_folds: int, rounds: int, learning_rate: float, hopeless: float
) -> Part:
    """In each round, a damped Newton step sets the weights of the new units and corrects those of their parents.

    It gives up if the held-out loss is above `hopeless` after a fifth of the rounds.
    """
    n_scored, task, bias = problem.n_scored, problem.task, problem.constant
    problem = problem.first(_MOST_ROWS)
    fold, device = problem.folds(n_folds), problem.device
    weights = (fold != torch.arange(n_folds, device=device)[:, None])[:, None] * problem.weights
    y, search = problem.y.mT.contiguous(), BumpSearch(problem, weights[:, 0])
    family = _Family(n_folds, rounds, len(problem), problem.generator, device)
    outputs = bias[:, None].repeat(n_folds, 1, len(problem))
    beta = y.new_zeros(n_folds, family.capacity, len(y))

    def held_out() -> Tensor:
        return outputs.gather(0, fold.expand(1, len(y), -1))[0].mT

    best, least, gained_at = (beta.clone(), held_out()), float(problem.loss(held_out())), 0
    for number in range(1, rounds + 1):
        # The less noise there is, the more a few rows can be believed.
        penalty = 1.0 if task.n_classes else 6 * max(least, 1e-6) ** 0.5
        expected = task.expected(outputs)
        residuals, curvature = (y - expected) * weights, task.curvature(expected) * weights
        units, z = family.parents()
        parents, children = z.chunk(2, 1)
        units += family.add(units, search.best(parents, residuals, curvature, penalty, children), children)

        hessian = torch.stack([(of_fold * own) @ of_fold.mT for of_fold, own in zip(z, curvature, strict=True)])
        hessian.diagonal(dim1=1, dim2=2).mul_(1 + 1e-5).add_(penalty)
        step = learning_rate * torch.linalg.solve_ex(hessian, (residuals @ z.mT).mT).result
        outputs.baddbmm_(step.mT, z)
        for unit, change in zip(units[:_PARENTS], step.unbind(1), strict=False):
            beta[:, unit] += change
        beta[:, units[_PARENTS] : units[-1] + 1] = step[:, _PARENTS:]

        is_over = pace(number / rounds) >= 1
        if number % _ROUNDS_BETWEEN_CHECKS == 0 or is_over:  # only here does the loop wait for the device
            loss = float(problem.loss(current := held_out()))
            best = (beta.clone(), current) if loss < 1.001 * least else best
            least, gained_at = (loss, number) if loss < 0.9995 * least else (least, gained_at)
            if is_over or number - gained_at >= _PATIENCE / learning_rate or (5 * number >= rounds and loss > hopeless):
                break

    units, beta, shift = _pruned(
        problem, search, family.factors.flatten(0, 1), best[0].flatten(0, 1) / n_folds, best[1]
    )
    return Part(units, beta, bias + shift, best[1][:n_scored], is_mean_of_folds=True)


class _Family:
    """The units so far. Unit 0 is the constant, and a unit's number and depth are the same in every fold."""

    def __init__(
        self, n_folds: int, rounds: int, n_rows: int, generator: torch.Generator, device: torch.device
    ) -> None:
        self.capacity, self._generator = 1 + rounds * _PARENTS, generator
        self.factors = torch.zeros(n_folds, self.capacity, _DEPTH, dtype=torch.int64, device=device)
        self._depths, self._fertile = [0], list[int]()
        self._activations = {0: torch.ones(n_folds, n_rows, dtype=torch.float32, device=device)}
        self._z = self._activations[0].new_empty(n_folds, 2 * _PARENTS, n_rows)

    def parents(self) -> tuple[list[int], Tensor]:
        """The constant, some of the newest units and some of any age. Their activations leave room for children."""
        pool, newest = self._fertile or [0], self._fertile[-_PARENTS:] or [0]
        draws = torch.randint(2**30, (_PARENTS - 2,), generator=self._generator).tolist()
        units = [
            0,
            0,
            *(newest[draw % len(newest)] if n % 2 else pool[draw % len(pool)] for n, draw in enumerate(draws)),
        ]
        for place, unit in enumerate(units):
            self._z[:, place] = self._activations[unit]
        return units, self._z

    def add(self, parents: list[int], bumps: Tensor, activations: Tensor) -> list[int]:
        """Children with these further bumps (folds, parents), by their numbers."""
        children = list(range(len(self._depths), len(self._depths) + len(parents)))
        inherited = torch.stack([self.factors[:, parent, :-1] for parent in parents], 1)
        self.factors[:, children[0] : children[-1] + 1] = torch.cat([bumps[..., None], inherited], 2)
        for place, (child, parent) in enumerate(zip(children, parents, strict=True)):
            self._depths.append(self._depths[parent] + 1)
            if self._depths[child] < _DEPTH:
                self._fertile.append(child)
                self._activations[child] = activations[:, place].clone()
        while len(self._fertile) > _POOL:
            del self._activations[self._fertile.pop(0)]
        return children


def _pruned(
    problem: Problem, search: BumpSearch, factors: Tensor, beta: Tensor, held_out: Tensor
) -> tuple[GrownUnits, Tensor, Tensor]:
    """Equal units are merged, and those that hardly vary go into a shift of the bias."""
    is_used = beta.any(1)
    is_used[0] = True
    distinct, which = factors[is_used].sort(1).values.unique(dim=0, return_inverse=True)
    beta = ops.sum_by_label(beta[is_used][None], which[None, None], len(distinct))[0, 0].float()
    units, cells = search.units(distinct), problem.cells[:2_048]
    sums = beta.new_zeros(2, len(beta))
    for tile in ops.row_tiles(len(cells), 4 * len(beta), problem.device):
        z = units(problem.columns, cells[tile])
        sums += torch.stack([z.sum(0), z.square_().sum(0)])
    mean, mean_square = sums / len(cells)
    # A unit that this sample missed may still hold a row or two.
    variances = (mean_square - mean**2 + (len(cells) < len(problem)) / len(cells)) * beta.square().mean(1)
    allowed = _NEGLIGIBLE * (1.0 if problem.task.n_classes else problem.loss(held_out))
    ordered, order = variances.sort(stable=True)
    n_dropped = min(int((ordered.cumsum(0) <= allowed).sum()), len(order) - 1)
    dropped, kept = order[:n_dropped], order[n_dropped:].flip(0)
    return search.units(distinct[kept]), beta[kept], mean[dropped] @ beta[dropped]
