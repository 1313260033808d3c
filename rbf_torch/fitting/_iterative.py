"""A network's head by conjugate gradients. Of several ranks the first leads, and the others multiply on request."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rbf_torch import distributed
from rbf_torch.fitting._products import Products, is_definite
from rbf_torch.fitting._shards import Shard, in_order_of_centers
from rbf_torch.fitting._systems import DualForm, NormalForm, SaddleForm, Survey, is_symmetric
from rbf_torch.nn import RBFLayer, RBFNetwork
from rbf_torch.solvers import Job, solve_iteratively


@dataclass(frozen=True)
class Heads:
    """One for each λ that was scored. With several ranks, only the first has β and b, and the others zeros."""

    alphas: list[float]  # ascending
    errors: list[float]
    n_iter: int
    converged: bool
    at_edge: bool
    spread: float  # of the targets
    beta: Tensor  # (M, A, out)
    bias: Tensor  # (A, out)

    @property
    def best(self) -> int:
        return self.errors.index(min(self.errors))


def iterative_heads(
    network: RBFNetwork,
    shard: Shard,
    products: Products,
    job: Job,
    alphas: list[float] | None,
    max_iter: int,
    tol: float,
) -> Heads:
    """Solve for the given values of λ, or for None search among them. The network is left as it is."""
    group, device = shard.group, products.device
    form = _form(network, shard, products, job)
    if group is not None and group.rank() > 0:
        while (request := distributed.gathered(None, group)[0]) is not None:
            n_vectors, rough = request
            vectors = torch.empty(n_vectors, job.n_centers, dtype=torch.float64, device=device)
            form.product(distributed.broadcast(vectors, group), rough)
        with distributed.together(group):
            pass
        heads: Heads = distributed.gathered(None, group)[0]  # type: ignore[assignment]
        bias = torch.zeros(len(heads.alphas), job.n_outputs, dtype=torch.float64, device=device)
        return replace(heads, beta=bias.expand(job.n_centers, -1, -1), bias=bias)

    is_shared_failure = False

    def product(vectors: Tensor, rough: bool) -> Tensor:
        nonlocal is_shared_failure
        is_shared_failure = True  # what goes wrong from here to the end goes wrong on every rank
        distributed.gathered((len(vectors), rough), group)
        sums = form.product(distributed.broadcast(vectors, group), rough)
        is_shared_failure = False
        return sums

    try:
        solver = form.solver(product)
        system = solver.system
        path = solve_iteratively(solver, alphas, network.head.weight.dtype, max_iter, tol)
        beta, bias = form.head(path.solutions)
    except Exception:
        if is_shared_failure:
            raise
        distributed.gathered(None, group)
        with distributed.together(group):
            raise
    distributed.gathered(None, group)
    with distributed.together(group):
        spread = float(system.squares[: job.n_outputs].mean() / system.total_weight) ** 0.5
    summary = path.alphas.tolist(), path.errors.tolist(), path.n_iter, path.converged, path.at_edge, spread
    distributed.gathered(Heads(*summary, torch.empty(0), torch.empty(0)), group)
    return Heads(*summary, beta, bias)


def _form(network: RBFNetwork, shard: Shard, products: Products, job: Job) -> NormalForm | DualForm:
    survey, group = Survey.of(network, shard, products.device), shard.group
    job = replace(job, n_rows=survey.n_rows)
    rank, layer = distributed.gathered(job.rank(), group)[0], network.layer
    # A square preconditioner does better still, where there is room for one.
    suits_saddle = job.penalty == "l2" and rank is not None and isinstance(layer, RBFLayer) and is_definite(layer)
    if job.n_rows == job.n_centers and (job.is_dual or suits_saddle):
        rows, form = shard.joined(network), None
        with distributed.together(group):
            if isinstance(layer, RBFLayer):
                ordered, items = in_order_of_centers(rows, network), products.centers
            else:
                ordered, items = rows, rows.x
            is_usable = job.is_dual or rows.weights is None or bool(rows.weights.gt(0).all())
            if ordered is not None and is_usable and is_symmetric(products, items):
                kind = DualForm if job.is_dual else SaddleForm
                form = kind(ordered, items, products, survey, network.head.bias is not None, rank or 1, group)
        if form is not None:
            return form
        rank = distributed.gathered(replace(job, n_rows=survey.n_rows + 1).rank(), group)[
            0
        ]  # as many rows, but other ones
    return NormalForm(network, shard, products, survey, job.penalty, rank)
