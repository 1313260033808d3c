"""The closed-form fit of a network's head."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rbf_torch import checks, ops
from rbf_torch.errors import InputError, warn
from rbf_torch.fitting._kernel_penalty import center_kernel, full_kernel_path, kernel_sign
from rbf_torch.fitting._rows import Rows
from rbf_torch.fitting._streams import Batches, BehindBackbone, activations, as_batches, in_float64, warn_of_rounding
from rbf_torch.nn import RBFLayer, RBFNetwork
from rbf_torch.solvers import KernelPath, NormalEquations, RidgePath, require_memory


@dataclass(frozen=True)
class RidgeFit:
    alpha: float  # the λ that the head was set with
    alphas: Tensor  # (A,) every λ that was scored, ascending
    errors: Tensor  # (A,) their cross-validated mean squared errors
    cv: str  # how those were found: "loo" or "gcv"


def fit_ridge(
    network: RBFNetwork,
    x: Any,
    y: Tensor | None = None,
    *,
    alpha: float | str | Sequence[float] | Tensor = "auto",
    penalty: str = "l2",
    sample_weight: Tensor | None = None,
    cv: str = "auto",
    backbone: nn.Module | None = None,
) -> RidgeFit:
    """Set the head to β = (ZᵀZ + λI)⁻¹Zᵀy, where Z = layer(x) and the bias is not penalised.

    Tiles of Z are summed in float64, so memory is O(M²) whatever N is.

    Args:
        network: Its head is set in place. Its layer is left as it is.
        x: Rows (N, d), the items of a `SimilarityLayer`, or an iterable of (x, y) or (x, y, sample_weight) batches.
        y: Targets (N, out), or (N,) for one output. With several outputs, integers (N,) are class numbers
            from 0, and are fitted as one-hot rows.
        alpha: λ, several values to choose from, or "auto" for a wide path. All are scored from one
            factorisation. At λ = 0 a singular system gets its minimum-norm solution.
        penalty: "l2" is λ‖β‖². "kernel" is λ·βᵀKβ, where K holds the centres' activations at the centres.
            If the centres are the rows, that is kernel ridge: β = (K + λI)⁻¹y.
        sample_weight: (N,) weights of the squared errors.
        cv: "loo" is exact leave-one-out, and takes a second pass over the rows. "gcv" is generalised
            cross-validation, which needs none. "auto" takes "loo" where it is cheap or rows are few.
        backbone: A module that x goes through first, so x may be images or token ids. It runs in evaluation
            mode, and keeps its modes, statistics and weights.

    >>> from rbf_torch import RBFLayer
    >>> x = torch.linspace(-3, 3, 200)[:, None]
    >>> network = RBFNetwork(RBFLayer.from_centers(x[::20], gamma=0.5), 1)
    >>> fit_ridge(network, x, x.sin(), alpha=1e-4).alpha
    0.0001
    >>> (network.predict(x) - x.sin()).abs().max().item() < 0.05
    True
    """
    checks.require_alpha(alpha)
    checks.require_choice("cv", cv, ["auto", "loo", "gcv"])
    checks.require_choice("penalty", penalty, ["l2", "kernel"])
    head = network.head
    require_memory(head.in_features, head.out_features, head.weight.device)
    batches = as_batches(x, y, sample_weight, for_backbone=backbone is not None)
    one_shot = isinstance(batches, Iterator)
    if cv == "loo" and one_shot:
        raise InputError(
            "cv='loo' reads the batches twice, and an iterator can be read once. Pass a list or a DataLoader."
        )
    if backbone is not None:
        batches = BehindBackbone(backbone, batches, network.layer)

    with torch.no_grad(), ops.without_autocast(head.weight.device):
        # K's small eigenvalues are divided by, and would be all rounding in float32.
        solved = in_float64(network) if penalty == "kernel" else network
        path: KernelPath | RidgePath | None = None
        if penalty == "kernel" and y is not None:
            path = full_kernel_path(solved, batches, x, head.weight.dtype)
        if path is None:
            path, probes = factorize(solved, batches, penalty)
        else:
            probes = getattr(network.layer, "mu", head.weight[:0])[:: 1 + head.in_features // 256]
        fit = _choose_alpha(solved, batches, path, alphas_to_score(alpha, path, head.weight.dtype), cv, one_shot)
        set_head(network, path, fit.alphas.new_tensor(fit.alpha))
        spread = float(path.y_squares / (path.total_weight * head.out_features)) ** 0.5
        cures = "Use float64 (network.double(), then fit again), a smaller gamma or a larger alpha."
        warn_of_rounding(network, probes, spread, cures)

    best = int(fit.errors.argmin())
    if isinstance(alpha, str) and spread > 0 and best in (0, len(fit.alphas) - 1):
        advice = (
            f"A smaller one would be lost to rounding in {head.weight.dtype}: try a larger gamma, or more centres."
            if best == 0
            else "The activations explain next to nothing of y: try another gamma, and scale the columns of x."
        )
        warn(f"The best alpha, {fit.alpha:.2g}, lies at the edge of the path. {advice}")
    return fit


@torch.no_grad()
def cross_validated_alpha(network: RBFNetwork, rows: Rows) -> float:
    """The λ that `fit_ridge` would choose. It leaves the head as it is, and does not warn."""
    batches = [(rows.x, rows.y, rows.weights)]
    with ops.without_autocast(network.head.weight.device):
        path, _ = factorize(network, batches)
        return _choose_alpha(network, batches, path, path.alphas(network.head.weight.dtype)).alpha


@torch.no_grad()
def left_out_outputs(network: RBFNetwork, rows: Rows, alpha: float, penalty: str) -> Tensor:
    """The outputs (N, out) at each row, of a ridge head that is fitted on all the others."""
    batches = [(rows.x, rows.y, rows.weights)]
    path, _ = factorize(network, batches, penalty)
    alphas = alphas_to_score(alpha, path, network.layer.dtype)
    tiles = activations(network, batches)
    return torch.cat([path.leave_one_out(tile.x, tile.y, tile.weights, alphas)[:, 0] for _, tile in tiles])


def set_head(network: RBFNetwork, path: RidgePath | KernelPath, alpha: Tensor) -> None:
    head, (beta, bias) = network.head, path.solve(alpha[None])
    if isinstance(path, KernelPath):
        beta = beta * kernel_sign(network.layer)
    head.weight.copy_(beta[:, 0].mT.to(head.weight.dtype))
    if head.bias is not None:
        head.bias.copy_(bias[0].to(head.bias.dtype))


def alphas_to_score(
    alpha: float | str | Sequence[float] | Tensor, path: RidgePath | KernelPath, dtype: torch.dtype
) -> Tensor:
    if isinstance(alpha, str):
        return path.alphas(dtype)
    return torch.as_tensor(alpha, dtype=torch.float64, device="cpu").flatten().unique().to(path.vectors.device)


def _choose_alpha(
    network: RBFNetwork,
    batches: Batches,
    path: RidgePath | KernelPath,
    alphas: Tensor,
    cv: str = "auto",
    one_shot: bool = False,
) -> RidgeFit:
    if isinstance(path, KernelPath):
        cv, errors = "loo", path.leave_one_out_errors(alphas)
    else:
        cv = _choose_cv(path, one_shot, choosing=len(alphas) > 1) if cv == "auto" else cv
        errors = _errors(network, batches, path, alphas, cv)
    return RidgeFit(float(alphas[errors.argmin()]), alphas, errors, cv)


def _choose_cv(path: RidgePath, one_shot: bool, *, choosing: bool) -> str:
    # With many rows for each centre, leverages are small and the two agree.
    n_centers = len(path.eigenvalues)
    few_rows, cheap = path.effective_rows < 10 * n_centers, path.effective_rows * n_centers**2 <= 2**30
    if one_shot and few_rows and choosing:
        warn(
            "With so few rows for each centre, one pass over them may choose too small an alpha. "
            "Pass a list or a DataLoader, which can be read twice.",
            depth=3,
        )
    return "loo" if (few_rows or cheap) and not one_shot else "gcv"


def factorize(network: RBFNetwork, batches: Batches, penalty: str = "l2") -> tuple[RidgePath, Tensor]:
    """The factorised system, and for an `RBFLayer` some rows from all over the data to check the result on."""
    head, layer = network.head, network.layer
    kernel = center_kernel(layer) if penalty == "kernel" else None
    equations = NormalEquations(
        head.in_features, head.out_features, layer.device, bias=head.bias is not None, penalty=kernel
    )
    probes = getattr(layer, "mu", head.weight)[:0]
    for x, tile in activations(network, batches):
        equations.add(tile.x, tile.y, tile.weights)
        if isinstance(layer, RBFLayer):
            probes = torch.cat([probes[:: 1 + len(probes) // 256], x[:: 1 + len(x) // 64].to(probes.dtype)])
    return equations.factorize(), probes


def _errors(network: RBFNetwork, batches: Batches, path: RidgePath, alphas: Tensor, cv: str) -> Tensor:
    if cv == "gcv":
        return path.generalized_errors(alphas)
    totals = torch.zeros_like(alphas)
    for _, tile in activations(network, batches, len(alphas) * network.head.out_features):
        predictions = path.leave_one_out(tile.x, tile.y, tile.weights, alphas)
        totals += tile.total((predictions - tile.y.to(alphas.device)[:, None]).square_().mean(-1))
    return totals / path.total_weight
