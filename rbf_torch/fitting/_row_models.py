"""Models in which every training row is a centre: the vote, nearest neighbours and interpolation."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from rbf_torch import checks, ops
from rbf_torch.data import Rows, distinct_rows
from rbf_torch.errors import InputError, warn
from rbf_torch.fitting._checked_rows import checked_rows
from rbf_torch.fitting._streams import warn_of_rounding
from rbf_torch.fitting._width import TOLERATED_MISS, best_solution
from rbf_torch.nn import Interpolant, NearestNeighbors, RBFLayer, RowNetwork, basis_of, starting_gamma
from rbf_torch.solvers import BorderedSystem, require_memory

_WORST_CONDITION = 1e14
_TOLERATED_RESIDUAL = 1e-6  # of the largest target
_POOR_ERROR = 0.1  # of the targets' spread

Network = TypeVar("Network", bound=RowNetwork)


def uniform_vote(
    x: Tensor,
    y: Tensor,
    *,
    gamma: float | None = None,
    basis: str | Callable[[Tensor], Tensor] = "gaussian",
    task: str = "regression",
) -> RowNetwork:
    """h(x) = Σ y_n·z_n(x) / Σ z_n(x): every row votes, by its similarity. At large γ only the nearest counts.

    Args:
        x: Rows (N, d).
        y: Targets (N,) or (N, out). Outputs have the same shape.
        gamma: By default 1 / (sum of the columns' variances).
        basis: As in `RBFLayer`. It should fall with distance.
        task: With "classification", y is labels, and the outputs are the shares of the network's `classes`.

    >>> uniform_vote(torch.tensor([[0.0], [2.0]]), torch.tensor([-1.0, 1.0]), gamma=1e4)(torch.tensor([[0.9], [50.0]]))
    tensor([-1.,  1.])
    """
    rows, classes = checked_rows(x, y, task)
    gamma = starting_gamma(rows.x) if gamma is None else gamma
    layer = RBFLayer.from_centers(rows.x, gamma=gamma, basis=basis, normalize=True)
    network = _with_head(RowNetwork(layer, _output_shape(y, rows, classes)), rows.y, classes)
    spread = float(rows.y.std(0, correction=0).mean())
    warn_of_rounding(network, rows.x[:: 1 + len(rows) // 256], spread, "Give x in float64.")
    return network


def nearest_neighbors(
    x: Tensor, y: Tensor, *, k: int = 1, gamma: float | None = None, task: str = "regression"
) -> NearestNeighbors:
    """The mean y of the k nearest rows. Of rows at the same distance, the earlier counts as nearer.

    Args:
        x, y, task: As in `uniform_vote`.
        k: How many neighbours.
        gamma: If given, a neighbour's weight is exp(−γ·distance²).

    >>> x, y = torch.tensor([[0.0], [1.0], [5.0]]), torch.tensor([10.0, 20.0, 90.0])
    >>> nearest_neighbors(x, y, k=2)(torch.tensor([[0.2]]))
    tensor([15.])
    """
    rows, classes = checked_rows(x, y, task)
    layer = RBFLayer.from_centers(rows.x, gamma=1.0 if gamma is None else gamma)
    return _with_head(NearestNeighbors(layer, _output_shape(y, rows, classes), k, gamma is not None), rows.y, classes)


@torch.no_grad()
def interpolate(
    x: Tensor,
    y: Tensor,
    *,
    gamma: float | None = None,
    basis: str | Callable[[Tensor], Tensor] = "gaussian",
    degree: int | None = None,
    alpha: float = 0.0,
    sample_weight: Tensor | None = None,
) -> Interpolant:
    """The network with β = Z⁻¹y, which passes through every row. It is held and evaluated in float64.

    Repeated rows get the mean of their targets. That, and an ill-conditioned system, give a warning.

    Args:
        x: Rows (N, d).
        y: Targets (N,) or (N, out). Outputs have the same shape.
        gamma: SciPy's epsilon². By default it is chosen by leave-one-out error, among those that pass through the rows.
        basis: As in `RBFLayer`.
        degree: Of a polynomial that is added, or −1 for none. By default the least that the basis needs:
            0 for "linear" and "multiquadric", 1 for "cubic" and "thin_plate_spline", and otherwise none.
            If γ is chosen too, there is at least a constant.
        alpha: λ on the diagonal of Z, which smooths in place of passing through the rows.
        sample_weight: (N,) weights, which divide each row's λ and weigh the mean of repeated rows.

    >>> x = torch.tensor([[0.0], [1.0], [3.0]])
    >>> interpolate(x, x[:, 0] ** 2, basis="linear")(torch.tensor([[1.0], [2.0]]))
    tensor([1., 5.])
    """
    rows, _ = checked_rows(x, y, "regression", sample_weight)
    alpha = checks.as_number("alpha", alpha)
    checks.require_below("alpha", alpha)
    device = ops.solving_device(rows.x.device)
    weights = torch.ones_like(rows.x[:, 0]) if rows.weights is None else rows.weights
    merged = _merged(*(part.to(device).double() for part in (rows.x, rows.y, weights)))
    layer = RBFLayer.from_centers(merged.x, gamma=1.0 if gamma is None else gamma, basis=basis)
    kind = basis_of(basis)
    chooses_gamma = gamma is None and kind.has_width
    if degree is None:
        degree = max(kind.tail_degree, 0) if chooses_gamma else kind.tail_degree
    checks.require_count("degree", degree, -1)
    if degree >= 0 and (n_terms := math.comb(layer.in_features + degree, degree)) > len(merged):
        raise InputError(
            f"A polynomial of degree {degree} has {n_terms:,} terms, and is fitted to {len(merged):,} distinct rows. "
            "Lower the degree, or add rows."
        )
    require_memory(len(merged), rows.y.shape[1], device)

    network = Interpolant(layer, _output_shape(y, rows, None), degree)
    with ops.without_autocast(device):
        if chooses_gamma:
            trouble = _solve_at_best_gamma(network, merged, alpha, torch.finfo(rows.y.dtype).eps)
        else:
            trouble = _solve(network, merged, alpha)
    if len(merged) < len(rows):
        count = f"{len(rows) - len(merged):,}" if rows.weights is None else "Some"  # a weight may stand for many
        warn(f"{count} row(s) repeat an earlier one, so their targets were averaged.")
    if trouble:
        warn(trouble)
    return network


def _solve(network: Interpolant, rows: Rows, alpha: float) -> str | None:
    """Set β and the tail, and return what there is to warn of."""
    kind = basis_of(network.layer.basis)
    kernel, border = network.layer(rows.x), network.monomials(rows.x)
    kernel.diagonal().add_(kind.sign * alpha / rows.weights)  # type: ignore[operator]
    system = BorderedSystem(kernel, border)
    condition = system.condition()
    beta, tail = system.solve(rows.y, least_norm=condition * torch.finfo(kernel.dtype).eps > 1)
    network.beta.copy_(beta)
    network.tail.copy_(tail)
    residual = float((kernel @ beta + border @ tail - rows.y).abs().max())
    if condition <= _WORST_CONDITION and residual <= _TOLERATED_RESIDUAL * float(rows.y.abs().max()):
        return None
    return (
        f"The system is ill-conditioned (about {condition:.0e}), and misses a row by {residual:.1g}. "
        f"Use {'a larger gamma (γ), or ' * kind.has_width}a larger alpha (λ), such as {max(100 * alpha, 1e-8):g}."
    )


def _solve_at_best_gamma(network: Interpolant, rows: Rows, alpha: float, y_eps: float) -> str | None:
    """`_solve`, which sets γ too."""
    best = best_solution(network, rows, alpha, y_eps)
    network.layer.log_gamma.fill_(math.log(best.gamma))
    network.beta.copy_(best.beta)
    network.tail.copy_(best.tail)
    cure = f"If y is noisy, smooth it with a larger alpha (λ), such as {max(100 * alpha, 1e-4):g}."
    if best.miss > TOLERATED_MISS:
        return (
            f"Some rows lie too close together for how much their targets differ, so one is missed by {best.miss:.1g} "
            f"of the targets' spread. {cure}"
        )
    if best.error > max(_POOR_ERROR, 5 * best.least_error):
        return f"To pass through every row, the surface errs far more between the rows than a smoother one. {cure}"
    return None


def neighbor_gamma(x: Tensor) -> float:
    """The γ at which a typical row's nearest neighbour has an activation of 1 / e."""
    if len(x) < 2:
        return 1.0
    r2 = ops.nearest_rows(x[:: 1 + len(x) // 256], x, 2)[0][:, 1]
    return 1 / float(r2[r2 > 0].median()) if r2.any() else starting_gamma(x)


def _merged(x: Tensor, y: Tensor, weights: Tensor) -> Rows:
    """The distinct rows in their order, with mean targets and summed weights."""
    first = distinct_rows(x, len(x))
    if len(first) == len(x):
        return Rows(x, y, weights)
    labels = ops.nearest_rows(x, x[first], 1)[1][:, 0]
    terms = torch.cat([y, torch.ones_like(y[:, :1])], 1)
    totals = ops.sum_by_label(terms[None], labels[None, None], len(first), weights[None])
    return Rows(x[first], totals[0, 0, :, :-1] / totals[0, 0, :, -1:], totals[0, 0, :, -1])


def _output_shape(y: Any, rows: Rows, classes: Tensor | None) -> tuple[int, ...]:
    return () if classes is None and checks.as_tensor("y", y).ndim == 1 else (rows.y.shape[1],)


def _with_head(network: Network, beta: Tensor, classes: Tensor | None) -> Network:
    network.beta.copy_(beta)
    network.classes = classes
    return network
