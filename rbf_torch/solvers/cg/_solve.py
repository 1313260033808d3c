"""Ridge by conjugate gradients. Of several ranks the first takes the steps, and the others multiply on request."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rbf_torch import distributed
from rbf_torch.data import Rows, gathered_rows, in_order_of
from rbf_torch.solvers.cg._design import Design
from rbf_torch.solvers.cg._dual import DualForm, SaddleForm
from rbf_torch.solvers.cg._iterations import Product
from rbf_torch.solvers.cg._memory import Footprint
from rbf_torch.solvers.cg._primal import PrimalForm
from rbf_torch.solvers.cg._search import solve_path
from rbf_torch.solvers.cg._targets import Targets


@dataclass(frozen=True)
class Solutions:
    """One for each λ that was scored. With several ranks, only the first has β and b, and the others zeros."""

    alphas: list[float]  # ascending
    errors: list[float]  # estimates of generalised cross-validation
    beta: Tensor  # (M, A, out)
    bias: Tensor  # (A, out)
    n_iter: int
    converged: bool  # at the best λ. The others are solved only well enough to be scored
    at_edge: bool  # the search for λ would have gone on past the end of its range
    spread: float  # the targets' standard deviation

    @property
    def best(self) -> int:
        return self.errors.index(min(self.errors))


def conjugate_gradients(
    design: Design,
    source: Iterable[Rows],
    n_outputs: int,
    alphas: list[float] | None,
    *,
    penalty: str,
    bias: bool,
    max_iter: int,
    tol: float,
    group: distributed.Group = None,
) -> Solutions:
    """Minimise Σ w_n ‖z_n β + b − y_n‖² + λ‖β‖², or with λ·βᵀKβ under the penalty "kernel", without holding Z.

    Args:
        design: Makes Z from the rows' inputs.
        source: This rank's rows, which are read once for each step.
        alphas: Positive values of λ, or None to search for one.
        tol: It has converged when the objective is estimated to be within a share tol² of its least.
    """
    targets = Targets.of(source, n_outputs, bias, design.device, group)
    form = _form(design, source, targets, penalty, group)

    def solve(product: Product) -> Solutions:
        solver = form.solver(product)
        path = solve_path(solver, alphas, design.dtype, max_iter, tol)
        beta, b = form.coefficients(path.solutions, product)
        spread = float(solver.system.squares[:n_outputs].mean() / targets.total_weight) ** 0.5
        return Solutions(path.alphas, path.errors, beta, b, solver.n_iter, path.converged, path.at_edge, spread)

    if group is None:
        return solve(form.product)
    if group.rank() == 0:
        return _lead(solve, form.product, group)
    return _follow(form.product, design, n_outputs, group)


def _form(
    design: Design, source: Iterable[Rows], targets: Targets, penalty: str, group: distributed.Group
) -> PrimalForm | DualForm:
    """A dual form if the rows are the centres and it pays, and otherwise the normal equations."""

    def preconditioner_rank(n_rows: int) -> int | None:
        footprint = Footprint(design.n_centers, targets.n_outputs, design.device, n_rows, penalty)
        return distributed.gathered(footprint.preconditioner_rank(), group)[0]

    rank, is_dual = preconditioner_rank(targets.n_rows), penalty == "kernel"
    # A square preconditioner does better than the saddle point, where there is room for one.
    suits_saddle = rank is not None and design.is_radial_kernel
    if targets.n_rows == design.n_centers and (is_dual or suits_saddle):
        rows, form = gathered_rows(source, group), None
        with distributed.together(group):
            items = design.centers if design.is_radial else rows.x
            ordered = in_order_of(items.to(design.dtype), rows) if design.is_radial else rows
            is_usable = is_dual or rows.weights is None or bool(rows.weights.gt(0).all())
            if ordered is not None and is_usable and design.is_symmetric(items):
                form = (DualForm if is_dual else SaddleForm)(design, ordered, items, targets, rank or 1, group)
        if form is not None:
            return form
        rank = preconditioner_rank(targets.n_rows + 1)  # as many rows, but other ones
    return PrimalForm(design, source, targets, penalty, rank, group)


def _lead(solve: Callable[[Product], Solutions], product: Product, group: distributed.Group) -> Solutions:
    """Each product is announced to `_follow`. None announces the end, and then whether it was an error."""
    is_in_product = False

    def announced(vectors: Tensor, in_float32: bool) -> Tensor:
        nonlocal is_in_product
        is_in_product = True
        distributed.gathered((len(vectors), in_float32), group)
        sums = product(distributed.broadcast(vectors, group), in_float32)
        is_in_product = False
        return sums

    try:
        solutions = solve(announced)
    except Exception:
        if is_in_product:  # the other ranks have raised too
            raise
        distributed.gathered(None, group)
        with distributed.together(group):
            raise
    distributed.gathered(None, group)
    with distributed.together(group):
        summary = replace(solutions, beta=torch.empty(0), bias=torch.empty(0))
    distributed.gathered(summary, group)
    return solutions


def _follow(product: Product, design: Design, n_outputs: int, group: distributed.Group) -> Solutions:
    while (request := distributed.gathered(None, group)[0]) is not None:
        n_vectors, in_float32 = request
        vectors = torch.empty(n_vectors, design.n_centers, dtype=torch.float64, device=design.device)
        product(distributed.broadcast(vectors, group), in_float32)
    with distributed.together(group):  # which raises if the first rank has failed
        pass
    solutions: Solutions = distributed.gathered(None, group)[0]  # type: ignore[assignment]
    bias = torch.zeros(len(solutions.alphas), n_outputs, dtype=torch.float64, device=design.device)
    return replace(solutions, beta=bias.expand(design.n_centers, -1, -1), bias=bias)
