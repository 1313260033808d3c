"""Exact interpolation: every row is a centre, and β = Z⁻¹y."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from rbf_torch import checks, ops
from rbf_torch.data import Rows, distinct_rows
from rbf_torch.errors import InputError, warn
from rbf_torch.fitting._inputs import checked_rows
from rbf_torch.fitting._interpolation_width import TOLERATED_MISS, Solution, best_solution
from rbf_torch.nn import Interpolant, RBFLayer, basis_of
from rbf_torch.solvers import BorderedSystem, require_memory

_WORST_CONDITION = 1e14
_TOLERATED_RESIDUAL = 1e-6  # of the largest target
_POOR_ERROR = 0.1  # of the targets' spread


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
    if len(merged) < len(rows):
        count = f"{len(rows) - len(merged):,}" if rows.weights is None else "Some"  # a weight may stand for many
        warn(f"{count} row(s) repeat an earlier one, so their targets were averaged.")

    network = Interpolant(layer, () if checks.as_tensor("y", y).ndim == 1 else (rows.y.shape[1],), degree)
    with ops.without_autocast(device):
        if chooses_gamma:
            solution = best_solution(network, merged, alpha, torch.finfo(rows.y.dtype).eps)
            layer.log_gamma.fill_(math.log(solution.gamma))
        else:
            solution = _solve(network, merged, alpha)
    network.beta.copy_(solution.beta)
    network.tail.copy_(solution.tail)
    _warn_of_poor_fit(solution, alpha, float(merged.y.abs().max()), kind.has_width)
    return network


def _solve(network: Interpolant, rows: Rows, alpha: float) -> Solution:
    """(Z + λW⁻¹)β + Pc = y with Pᵀβ = 0, at the layer's own γ."""
    layer = network.layer
    kernel, border = layer(rows.x), network.monomials(rows.x)
    kernel.diagonal().add_(basis_of(layer.basis).sign * alpha / rows.weights)  # type: ignore[operator]
    system = BorderedSystem(kernel, border)
    condition = system.condition()
    beta, tail = system.solve(rows.y, least_norm=condition * torch.finfo(kernel.dtype).eps > 1)
    residual = float((kernel @ beta + border @ tail - rows.y).abs().max())
    return Solution(float(layer.gamma.mean()), beta, tail, condition=condition, residual=residual)


def _warn_of_poor_fit(solution: Solution, alpha: float, largest_target: float, has_width: bool) -> None:
    smooth = f"If y is noisy, smooth it with a larger alpha (λ), such as {max(100 * alpha, 1e-4):g}."
    if not (solution.condition <= _WORST_CONDITION and solution.residual <= _TOLERATED_RESIDUAL * largest_target):
        warn(
            f"The system is ill-conditioned (about {solution.condition:.0e}), and misses a row by "
            f"{solution.residual:.1g}. Use {'a larger gamma (γ), or ' * has_width}a larger alpha (λ), "
            f"such as {max(100 * alpha, 1e-8):g}."
        )
    elif solution.miss > TOLERATED_MISS:
        warn(
            "Some rows lie too close together for how much their targets differ, so one is missed by "
            f"{solution.miss:.1g} of the targets' spread. {smooth}"
        )
    elif solution.error > max(_POOR_ERROR, 5 * solution.least_error):
        warn(f"To pass through every row, the surface errs far more between the rows than a smoother one. {smooth}")


def _merged(x: Tensor, y: Tensor, weights: Tensor) -> Rows:
    """The distinct rows in their order, with mean targets and summed weights."""
    first = distinct_rows(x, len(x))
    if len(first) == len(x):
        return Rows(x, y, weights)
    labels = ops.nearest_rows(x, x[first], 1)[1][:, 0]
    terms = torch.cat([y, torch.ones_like(y[:, :1])], 1)
    totals = ops.sum_by_label(terms[None], labels[None, None], len(first), weights[None])
    return Rows(x[first], totals[0, 0, :, :-1] / totals[0, 0, :, -1:], totals[0, 0, :, -1])
