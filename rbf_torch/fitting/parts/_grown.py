"""Grown units: each new one is an earlier unit times the bump, along one column, that best fits the residual.

Several folds grow side by side, each blind to its own rows. Tensors are (folds, ..., rows).
"""

from collections import deque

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
    n_scored, task = problem.n_scored, problem.task
    problem = problem[: problem.n_apart + _MOST_ROWS]
    folds, device, n_checked = problem.folds(n_folds), problem.device, problem.n_apart or len(problem)
    weights = folds.weights[:, None]
    y, search = problem.y.mT.contiguous(), BumpSearch(problem, weights[:, 0])
    family = _Family(n_folds, len(problem), problem.generator, device)
    outputs = folds.constants[..., None].repeat(1, 1, len(problem))
    moved, steps = [0], [y.new_zeros(n_folds, 1, len(y))]  # the unit of each change of β, and those changes

    def held_out() -> Tensor:
        return (outputs[..., :n_checked] * folds.shares[:, None, :n_checked]).sum(0).mT

    best_round, best_outputs, least, gained_at = 0, held_out(), float(problem.loss(held_out())), 0
    for number in range(1, rounds + 1):
        # The less noise there is, the more a few rows can be believed.
        penalty = 1.0 if task.n_classes else 6 * max(least, 1e-6) ** 0.5
        residuals, curvature = (term * weights for term in task.descent(outputs, y))
        numbers, z = family.parents()
        parents, children = z.chunk(2, 1)
        moved += numbers + family.add(numbers, search.best(parents, residuals, curvature, penalty, children), children)

        hessian = torch.stack([ops.matmul(units * own, units.mT) for units, own in zip(z, curvature, strict=True)])
        hessian.diagonal(dim1=1, dim2=2).mul_(1 + 1e-5).add_(penalty)
        steps.append(learning_rate * torch.linalg.solve_ex(hessian, ops.matmul(residuals, z.mT).mT).result)
        outputs = ops.add_product(outputs, steps[-1].mT, z)

        is_over = pace(number / rounds) >= 1
        if number % _ROUNDS_BETWEEN_CHECKS == 0 or is_over:  # only here does the loop wait for the device
            loss = float(problem.loss(current := held_out()))
            if loss < 1.001 * least:
                best_round, best_outputs = number, current
            if loss < 0.9995 * least:
                least, gained_at = loss, number
            if is_over or number - gained_at >= _PATIENCE / learning_rate or (5 * number >= rounds and loss > hopeless):
                break

    changes = torch.cat(steps[: best_round + 1], 1) / n_folds
    factors = family.factors()[:, moved[: changes.shape[1]]]
    units, beta, shift = _pruned(problem, search, factors.flatten(0, 1), changes.flatten(0, 1), best_outputs)
    return Part(
        units, beta, folds.constants.mean(0) + shift, best_outputs[:n_scored], is_mean_of_folds=not problem.n_apart
    )


class _Family:
    """The units so far. Unit 0 is the constant, and a unit's number and parent are the same in every fold."""

    def __init__(self, n_folds: int, n_rows: int, generator: torch.Generator, device: torch.device) -> None:
        self._generator, self._parents, self._depths = generator, [0], [0]
        self._bumps = [torch.zeros(n_folds, 1, dtype=torch.int64, device=device)]
        self._constant = torch.ones(n_folds, n_rows, dtype=torch.float32, device=device)
        self._pool = deque[tuple[int, Tensor]](maxlen=_POOL)  # numbers and activations
        self._z = self._constant.new_empty(n_folds, 2 * _PARENTS, n_rows)

    def parents(self) -> tuple[list[int], Tensor]:
        """The constant, some of the newest units and some of any age. Their activations leave room for children."""
        chosen = [(0, self._constant)] * (2 if self._pool else _PARENTS)
        for draw in torch.randint(2**30, (_PARENTS - len(chosen),), generator=self._generator).tolist():
            among = min(len(self._pool), _PARENTS if len(chosen) % 2 else _POOL)
            chosen.append(self._pool[-1 - draw % among])
        for place, (_, activations) in zip(self._z.unbind(1), chosen, strict=False):
            place.copy_(activations)
        return [number for number, _ in chosen], self._z

    def add(self, parents: list[int], bumps: Tensor, activations: Tensor) -> list[int]:
        """Children with these further bumps (folds, parents), by their numbers."""
        children = list(range(len(self._parents), len(self._parents) + len(parents)))
        self._parents += parents
        self._depths += [self._depths[parent] + 1 for parent in parents]
        self._bumps.append(bumps)
        pairs = zip(children, activations.unbind(1), strict=True)
        self._pool.extend((child, own.clone()) for child, own in pairs if self._depths[child] < _DEPTH)
        return children

    def factors(self) -> Tensor:
        """(folds, units, depth): each unit's bump and those of its ancestors."""
        parents, line = torch.tensor(self._parents), [torch.arange(len(self._parents))]
        for _ in range(_DEPTH - 1):
            line.append(parents[line[-1]])
        return torch.cat(self._bumps, 1)[:, torch.stack(line, 1)]


def _pruned(
    problem: Problem, search: BumpSearch, factors: Tensor, beta: Tensor, held_out: Tensor
) -> tuple[GrownUnits, Tensor, Tensor]:
    """Equal units are merged, and those that hardly vary go into a shift of the bias."""
    distinct, which = factors.sort(1).values.unique(dim=0, return_inverse=True)
    beta = ops.sum_by_label(beta[None], which[None, None], len(distinct))[0, 0].float()
    units, cells = search.units(distinct), problem.training.cells[:2_048]
    sums = beta.new_zeros(2, len(beta))
    for tile in ops.row_tiles(len(cells), 4 * len(beta), problem.device):
        z = units(problem.columns, cells[tile])
        sums += torch.stack([z.sum(0), z.square_().sum(0)])
    mean, mean_square = sums / len(cells)
    # A unit that this sample missed may still hold a row or two.
    variances = (mean_square - mean**2 + (len(cells) < len(problem)) / len(cells)) * beta.square().mean(1)
    allowed = _NEGLIGIBLE * (1.0 if problem.task.n_classes else problem.loss(held_out))
    ordered, order = variances.sort(stable=True)
    n_dropped = min(int((ops.running_sums(ordered) <= allowed).sum()), len(order) - 1)
    dropped, kept = order[:n_dropped], order[n_dropped:].flip(0)
    return search.units(distinct[kept]), beta[kept], ops.matmul(mean[dropped], beta[dropped])
