"""The closed-form fit of a network's head."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rbf_torch import checks, ops
from rbf_torch.errors import InputError, warn
from rbf_torch.fitting._rows import Rows
from rbf_torch.nn import RBFNetwork
from rbf_torch.solvers import NormalEquations, RidgePath, require_memory


@dataclass(frozen=True)
class RidgeFit:
    alpha: float  # the λ that the head was set with
    alphas: Tensor  # (A,) every λ that was scored, ascending
    errors: Tensor  # (A,) their cross-validated mean squared errors
    cv: str  # how those were found: "loo" or "gcv"


def fit_ridge(
    network: RBFNetwork,
    x: Tensor | Iterable[Sequence[Tensor]],
    y: Tensor | None = None,
    *,
    alpha: float | str | Sequence[float] | Tensor = "auto",
    sample_weight: Tensor | None = None,
    cv: str = "auto",
) -> RidgeFit:
    """Set the head to β = (ZᵀZ + λI)⁻¹Zᵀy, where Z = layer(x) and the bias is not penalised.

    Tiles of Z are summed in float64, so memory is O(M²) whatever N is.

    Args:
        network: Its head is set in place. Its layer is left as it is.
        x: Rows (N, d), or an iterable of (x, y) or (x, y, sample_weight) batches.
        y: Targets (N, out), or (N,) for one output.
        alpha: λ, several values to choose from, or "auto" for a wide path. All are scored from one
            factorisation. At λ = 0 a singular system gets its minimum-norm solution.
        sample_weight: (N,) weights of the squared errors.
        cv: "loo" is exact leave-one-out, and takes a second pass over the rows. "gcv" is generalised
            cross-validation, which needs none. "auto" takes "loo" where it is cheap or rows are few.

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
    head = network.head
    require_memory(head.in_features, head.out_features, head.weight.device)
    batches = _as_batches(x, y, sample_weight)
    one_shot = isinstance(batches, Iterator)
    if cv == "loo" and one_shot:
        raise InputError(
            "cv='loo' reads the batches twice, and an iterator can be read once. Pass a list or a DataLoader."
        )

    with torch.no_grad(), ops.without_autocast(head.weight.device):
        path, probes = _factorize(network, batches)
        alphas = alphas_to_score(alpha, path, head.weight.dtype)
        if cv == "auto":
            cv = _choose_cv(path, one_shot, choosing=len(alphas) > 1)
        errors = _errors(network, batches, path, alphas, cv)
        best = int(errors.argmin())
        set_head(network, path, alphas[best])
        rounding = _rounding_error(network, probes)

    spread = float(path.y_squares / (path.total_weight * head.out_features)) ** 0.5
    if rounding > 1e-3 * spread > 0:
        warn(
            f"Rounding in {head.weight.dtype} moves this network's predictions by up to {rounding:.1g}. "
            "Use float64 (network.double(), then fit again), a smaller gamma or a larger alpha."
        )
    if isinstance(alpha, str) and spread > 0 and best in (0, len(alphas) - 1):
        advice = (
            f"A smaller one would be lost to rounding in {head.weight.dtype}: try a larger gamma, or more centres."
            if best == 0
            else "The activations explain next to nothing of y: try another gamma, and scale the columns of x."
        )
        warn(f"The best alpha, {float(alphas[best]):.2g}, lies at the edge of the path. {advice}")
    return RidgeFit(float(alphas[best]), alphas, errors, cv)


@torch.no_grad()
def cross_validated_alpha(network: RBFNetwork, rows: Rows) -> float:
    """The λ that `fit_ridge` would choose. It leaves the head as it is, and does not warn."""
    batches = [(rows.x, rows.y, rows.weights)]
    with ops.without_autocast(network.head.weight.device):
        path, _ = _factorize(network, batches)
        alphas = path.alphas(network.head.weight.dtype)
        return float(alphas[_errors(network, batches, path, alphas, _choose_cv(path, False, choosing=True)).argmin()])


def set_head(network: RBFNetwork, path: RidgePath, alpha: Tensor) -> None:
    head, (beta, bias) = network.head, path.solve(alpha[None])
    head.weight.copy_(beta[:, 0].mT.to(head.weight.dtype))
    if head.bias is not None:
        head.bias.copy_(bias[0].to(head.bias.dtype))


def alphas_to_score(alpha: float | str | Sequence[float] | Tensor, path: RidgePath, dtype: torch.dtype) -> Tensor:
    if isinstance(alpha, str):
        return path.alphas(dtype)
    return torch.as_tensor(alpha, dtype=torch.float64, device="cpu").flatten().unique().to(path.vectors.device)


def _choose_cv(path: RidgePath, one_shot: bool, *, choosing: bool) -> str:
    # With many rows for each centre, leverages are small and the two agree.
    n_centers = len(path.eigenvalues)
    few_rows, cheap = path.effective_rows < 10 * n_centers, path.effective_rows * n_centers**2 <= 2**30
    if one_shot and few_rows and choosing:
        warn(
            "With so few rows for each centre, one pass over them may choose too small an alpha. "
            "Pass a list or a DataLoader, which can be read twice.",
            depth=2,
        )
    return "loo" if (few_rows or cheap) and not one_shot else "gcv"


def _as_batches(x: Any, y: Tensor | None, sample_weight: Tensor | None) -> Iterable[Sequence[Any]]:
    if y is not None:
        return [(x, y, sample_weight)]
    if hasattr(x, "shape") or not hasattr(x, "__iter__"):
        raise InputError("y is missing. Pass targets, or make x an iterable of (x, y) batches.")
    if sample_weight is not None:
        raise InputError("With batches, weights go into each batch: (x, y, sample_weight).")
    return x


def _tiles(network: RBFNetwork, batches: Iterable[Sequence[Any]], width: int) -> Iterator[Rows]:
    """Checked rows on the network's device, for work that makes `width` numbers from each."""
    device, seen = network.head.weight.device, 0
    for batch in batches:
        if not isinstance(batch, Sequence) or len(batch) not in (2, 3):
            raise InputError("Each batch must be a tuple (x, y) or (x, y, sample_weight).")
        if getattr(batch[0], "shape", None) == (0, network.layer.in_features):
            continue
        x = checks.as_rows("x", batch[0], network.layer.in_features, first_row=seen)
        y = checks.as_targets(batch[1], len(x), network.head.out_features, first_row=seen)
        weights = (
            None if len(batch) == 2 or batch[2] is None else checks.as_weights(batch[2], (len(x),), first_row=seen)
        )
        yield from Rows(x, y, weights).tiles(max(width, x.shape[1]), device)
        seen += len(x)
    if seen == 0:
        raise InputError("x has no rows. Give it at least one.")


def _factorize(network: RBFNetwork, batches: Iterable[Sequence[Any]]) -> tuple[RidgePath, Tensor]:
    """The factorised system, and some rows from all over the data to check the result on."""
    head = network.head
    equations = NormalEquations(head.in_features, head.out_features, head.weight.device, bias=head.bias is not None)
    probes = network.layer.mu[:0]
    for tile in _tiles(network, batches, head.in_features):
        equations.add(network.layer(tile.x), tile.y, tile.weights)
        probes = torch.cat([probes[:: 1 + len(probes) // 256], tile.x[:: 1 + len(tile.x) // 64].to(probes.dtype)])
    return equations.factorize(), probes


def _errors(network: RBFNetwork, batches: Iterable[Sequence[Any]], path: RidgePath, alphas: Tensor, cv: str) -> Tensor:
    if cv == "gcv":
        return path.generalized_errors(alphas)
    head, totals = network.head, torch.zeros_like(alphas)
    for tile in _tiles(network, batches, max(head.in_features, len(alphas) * head.out_features)):
        predictions = path.leave_one_out(network.layer(tile.x), tile.y, tile.weights, alphas)
        totals += tile.total((predictions - tile.y.to(alphas.device)[:, None]).square_().mean(-1))
    return totals / path.total_weight


def _rounding_error(network: RBFNetwork, probes: Tensor) -> float:
    """The most that the network's dtype moves a prediction. `forward` cannot check this and still compile."""
    if network.head.weight.dtype == torch.float64:
        return 0.0
    device = ops.solving_device(probes.device)
    exact = copy.deepcopy(network).to(device).double().predict(probes.to(device).double())
    return float((network.predict(probes).to(device) - exact).abs().max())
