"""The closed-form fit of a network's head."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rbf_torch import checks, distributed, ops
from rbf_torch.data import Rows
from rbf_torch.errors import warn
from rbf_torch.fitting._iterative import Heads, iterative_heads
from rbf_torch.fitting._kernel_penalty import center_kernel, full_kernel_path, kernel_sign
from rbf_torch.fitting._options import Options
from rbf_torch.fitting._shards import Shard, require_same
from rbf_torch.fitting._streams import BehindBackbone, as_batches, in_float64, warn_of_rounding
from rbf_torch.nn import RBFLayer, RBFNetwork
from rbf_torch.solvers import Job, KernelPath, NormalEquations, RidgePath

_ROWS_FOR_A_CENTER = 10


@dataclass(frozen=True)
class RidgeFit:
    alpha: float  # the λ that the head was set with
    alphas: Tensor  # (A,) every λ that was scored, ascending
    errors: Tensor  # (A,) their cross-validated mean squared errors
    cv: str  # how those were found: "loo" or "gcv"
    solver: str = "direct"  # or "cg", for conjugate gradients
    n_iter: int = 0  # their steps, each of which is one pass over the rows
    converged: bool = True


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
    group: distributed.Group = None,
    solver: str = "auto",
    max_iter: int | None = None,
    tol: float | None = None,
    fused: bool | None = None,
) -> RidgeFit:
    """Set the head to β = (ZᵀZ + λI)⁻¹Zᵀy, where Z = layer(x) and the bias is not penalised.

    Z is never held. The direct solver sums its tiles in float64, in O(M²) memory whatever N is. Past 2,048 centres,
    preconditioned conjugate gradients take over where they are faster or alone fit in memory.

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
        group: A process group. Each rank passes the same network and its own rows, which may be none. All get
            the same head and result, or all raise and keep their head. None is this process alone.
        solver: "direct", "cg" or "auto". "cg" reads the rows once for each step, needs a positive λ, and scores
            λ by an estimate of generalised cross-validation.
        max_iter: The most steps of "cg", by default 500. It warns if they do not suffice.
        tol: "cg" stops when it estimates the objective to be within a share tol² of its least. Fitted values are
            then within about tol times the fit's own error of the exact solution's. The default is 1e-3, or 1e-6
            for a network in float64 with N·M up to 2²⁶.
        fused: True takes the products of "cg" with the Triton kernel, for a Gaussian layer in float32 on CUDA.

    >>> from rbf_torch import RBFLayer
    >>> x = torch.linspace(-3, 3, 200)[:, None]
    >>> network = RBFNetwork(RBFLayer.from_centers(x[::20], gamma=0.5), 1)
    >>> fit_ridge(network, x, x.sin(), alpha=1e-4).alpha
    0.0001
    >>> (network.predict(x) - x.sin()).abs().max().item() < 0.05
    True
    """
    options = Options(alpha, penalty, cv, solver, max_iter, tol, fused)
    with distributed.together(group):
        options.check()
        batches = as_batches(x, y, sample_weight, for_backbone=backbone is not None)
        one_shot = isinstance(batches, Iterator)
        n_rows = checks.count_rows(x) if y is not None or (isinstance(x, list) and not x) else None
        if backbone is not None:
            batches = BehindBackbone(backbone, batches, network.layer)
    require_same(network, options.shared, group)
    one_shots, counts = zip(*distributed.gathered((one_shot, n_rows), group), strict=True)
    shard = Shard(batches, group, any(one_shots))
    with distributed.together(group):
        job = options.job(network, None if None in counts else sum(counts))
        # Batches may come from a disk, and nothing tells how many there are.
        rereading_is_dear = backbone is not None or job.n_rows is None
        is_direct = options.takes_direct(network.layer, job, shard.one_shot, rereading_is_dear)
    # Ranks may differ in their free memory.
    votes, fallbacks = zip(*distributed.gathered((is_direct, options.may_fall_back(job)), group), strict=True)

    with torch.no_grad(), ops.without_autocast(network.head.weight.device):
        if not all(votes):
            with distributed.together(group):
                products = options.products(network, job)
            steps = options.most_steps(job, all(fallbacks))
            heads = iterative_heads(
                network, shard, products, job, options.alphas, steps, options.tolerance(network, job)
            )
            if heads.converged or not all(fallbacks):
                return _iterative_fit(network, heads, group)
            del heads, products
        return _direct_fit(network, shard, options, job)


def _direct_fit(network: RBFNetwork, shard: Shard, options: Options, job: Job) -> RidgeFit:
    head = network.head
    # K's small eigenvalues are divided by, and would be all rounding in float32.
    solved = in_float64(network) if options.penalty == "kernel" else network
    path: KernelPath | RidgePath | None = full_kernel_path(solved, network, shard) if job.is_dual else None
    if path is None:
        path, probes = factorize(solved, shard, options.penalty)
    else:
        probes = _some_centers(network)
    alphas = path.alphas(options.alpha, head.weight.dtype)
    fit = _choose_alpha(solved, shard, path, alphas, options.cv)
    set_head(network, path, fit.alphas.new_tensor(fit.alpha), shard.group)

    if shard.one_shot and options.cv == "auto" and len(alphas) > 1 and isinstance(path, RidgePath) and _few_rows(path):
        warn(
            "With so few rows for each centre, one pass over them may choose too small an alpha. "
            "Pass a list or a DataLoader, which can be read twice."
        )
    spread = float(path.y_squares / (path.total_weight * head.out_features)) ** 0.5
    best = int(fit.errors.argmin())
    at_edge = options.alphas is None and best in (0, len(fit.alphas) - 1)
    _doubts(network, fit, probes, spread, at_edge)
    return fit


def _iterative_fit(network: RBFNetwork, heads: Heads, group: distributed.Group) -> RidgeFit:
    best = heads.best
    write_head(network, heads.beta[:, best], heads.bias[best], group)
    alphas, errors = heads.bias.new_tensor(heads.alphas), heads.bias.new_tensor(heads.errors)
    fit = RidgeFit(heads.alphas[best], alphas, errors, "gcv", "cg", heads.n_iter, heads.converged)
    _doubts(network, fit, _some_centers(network), heads.spread, heads.at_edge)
    if not fit.converged:
        warn(
            f"Conjugate gradients have not converged in {fit.n_iter:,} steps, so the head is only roughly solved, at "
            f"alpha={fit.alpha:.2g}. Use a larger alpha or gamma, or raise fit_ridge's max_iter."
        )
    return fit


def _some_centers(network: RBFNetwork) -> Tensor:
    return getattr(network.layer, "mu", network.head.weight[:0])[:: 1 + network.head.in_features // 256]


def _doubts(network: RBFNetwork, fit: RidgeFit, probes: Tensor, spread: float, at_edge: bool) -> None:
    cures = "Use float64 (network.double(), then fit again), a smaller gamma or a larger alpha."
    warn_of_rounding(network, probes, spread, cures)
    if at_edge and spread > 0:
        advice = (
            f"A smaller one would be lost to rounding in {network.head.weight.dtype}: "
            "try a larger gamma, or more centres."
            if fit.errors.argmin() == 0
            else "The activations explain next to nothing of y: try another gamma, and scale the columns of x."
        )
        warn(f"The best alpha, {fit.alpha:.2g}, lies at the edge of the path. {advice}")


@torch.no_grad()
def cross_validated_alpha(network: RBFNetwork, rows: Rows) -> float:
    """The λ that `fit_ridge` would choose. It leaves the head as it is, and does not warn."""
    shard = Shard([(rows.x, rows.y, rows.weights)])
    with ops.without_autocast(network.head.weight.device):
        path, _ = factorize(network, shard)
        return _choose_alpha(network, shard, path, path.alphas("auto", network.head.weight.dtype)).alpha


@torch.no_grad()
def left_out_outputs(network: RBFNetwork, rows: Rows, alpha: float, penalty: str) -> Tensor:
    """The outputs (N, out) at each row, of a ridge head that is fitted on all the others."""
    shard = Shard([(rows.x, rows.y, rows.weights)])
    path, _ = factorize(network, shard, penalty)
    alphas = path.alphas(alpha, network.layer.dtype)
    tiles = shard.activations(network)
    return torch.cat([path.leave_one_out(tile.x, tile.y, tile.weights, alphas)[:, 0] for _, tile in tiles])


def set_head(network: RBFNetwork, path: RidgePath | KernelPath, alpha: Tensor, group: distributed.Group = None) -> None:
    beta, bias = path.solve(alpha[None])
    if isinstance(path, KernelPath):
        beta = beta * kernel_sign(network.layer)
    write_head(network, beta[:, 0], bias[0], group)


def write_head(network: RBFNetwork, beta: Tensor, bias: Tensor, group: distributed.Group = None) -> None:
    """Every rank gets the first one's β (M, out) and b (out,)."""
    head, solution = network.head, distributed.broadcast(torch.cat([beta, bias[None]]), group)
    distributed.gathered(None, group)  # a sender does not learn that a receiver has died
    head.weight.copy_(solution[:-1].mT.to(head.weight.dtype))
    if head.bias is not None:
        head.bias.copy_(solution[-1].to(head.bias.dtype))


def _choose_alpha(
    network: RBFNetwork, shard: Shard, path: RidgePath | KernelPath, alphas: Tensor, cv: str = "auto"
) -> RidgeFit:
    if shard.group is not None:
        alphas = alphas.new_tensor(distributed.gathered(alphas.tolist(), shard.group)[0])
    if isinstance(path, KernelPath):
        cv, errors = "loo", path.leave_one_out_errors(alphas)
    else:
        if cv == "auto":
            cv = _choose_cv(path, shard.one_shot)
            # Among many distinct rows, copies cannot make a head learn noise, and a second pass would be dear.
            most = None if cv == "loo" else _ROWS_FOR_A_CENTER * len(path.eigenvalues)
            if len(alphas) > 1 and (merged := shard.with_copies_merged(network, most)) is not shard:
                cv, shard = "loo", merged  # or each copy would vouch for the others
        errors = _errors(network, shard, path, alphas, cv)
    errors = distributed.broadcast(errors, shard.group)
    return RidgeFit(float(alphas[errors.argmin()]), alphas, errors, cv)


def _choose_cv(path: RidgePath, one_shot: bool) -> str:
    cheap = path.effective_rows * len(path.eigenvalues) ** 2 <= 2**30
    return "loo" if (_few_rows(path) or cheap) and not one_shot else "gcv"


def _few_rows(path: RidgePath) -> bool:
    """With many rows for each centre, leverages are small and the two kinds of cross-validation agree."""
    return path.effective_rows < _ROWS_FOR_A_CENTER * len(path.eigenvalues)


def factorize(network: RBFNetwork, shard: Shard, penalty: str = "l2") -> tuple[RidgePath, Tensor]:
    """The factorised system, and for an `RBFLayer` some rows from all over the data to check the result on."""
    head, layer = network.head, network.layer
    with distributed.together(shard.group):
        kernel = center_kernel(layer) if penalty == "kernel" else None
    equations = NormalEquations(
        head.in_features, head.out_features, layer.device, bias=head.bias is not None, kernel=kernel, group=shard.group
    )
    probes = getattr(layer, "mu", head.weight)[:0]
    with distributed.together(shard.group):
        for x, tile in shard.activations(network):
            equations.add(tile.x, tile.y, tile.weights)
            if isinstance(layer, RBFLayer):
                probes = torch.cat([probes[:: 1 + len(probes) // 256], x[:: 1 + len(x) // 64].to(probes.dtype)])
    shard.total_rows()
    return equations.factorize(), probes


def _errors(network: RBFNetwork, shard: Shard, path: RidgePath, alphas: Tensor, cv: str) -> Tensor:
    if cv == "gcv":
        return path.generalized_errors(alphas)
    totals = torch.zeros_like(alphas)
    with distributed.together(shard.group):
        for _, tile in shard.activations(network, len(alphas) * network.head.out_features):
            predictions = path.leave_one_out(tile.x, tile.y, tile.weights, alphas)
            totals += tile.total((predictions - tile.y.to(alphas.device)[:, None]).square_().mean(-1))
    return distributed.summed(totals, shard.group) / path.total_weight
