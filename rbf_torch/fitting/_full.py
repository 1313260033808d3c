"""The full RBF: every row a centre, widths and noise by the marginal likelihood, and exact leave-one-out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rbf_torch import checks, memory, ops
from rbf_torch.data import Rows
from rbf_torch.errors import InputError
from rbf_torch.nn.parts import FullNetwork, Kernel
from rbf_torch.solvers import Adam

# Without a pull towards each other, a hundred widths overfit a few hundred rows.
_PULL_OF_COLUMNS, _PULL_OF_FEATURES = 8.0, 24.0
_LEAST_NOISE = {torch.float32: 1e-4, torch.float64: 1e-10}  # of the kernel's size, which Cholesky can then factorise
_NEIGHBORHOODS = 4  # in a batch of near rows
_MOST_TRIES = 30
_PANEL = 256


@dataclass(frozen=True)
class KernelFit:
    """A kernel, and the variance of the noise at a row of weight 1, for targets of variance 1."""

    kernel: Kernel
    noise: Tensor

    @classmethod
    def mean_of(cls, fits: Sequence["KernelFit"]) -> "KernelFit":
        def geometric(*tensors: Tensor) -> Tensor:
            return torch.stack(tensors).log().mean(0).exp()

        scales = [*map(geometric, *(fit.kernel.scales for fit in fits))]
        kernel = Kernel(scales, geometric(*(fit.kernel.sizes for fit in fits)))
        return cls(kernel, geometric(*(fit.noise for fit in fits)))

    def solve(self, features: Sequence[Tensor], y: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """β = (K + noise)⁻¹y, and the leave-one-out predictions y − β / diag((K + noise)⁻¹)."""
        rows, centers = self.kernel.lifted(features), self.kernel.lifted(features, as_centers=True)
        factor, noise = y.new_zeros(len(y), len(y)), self.noise / weights
        for _ in range(_MOST_TRIES):
            for start in range(0, len(y), _PANEL):  # only the lower triangle is read
                panel, before = slice(start, start + _PANEL), slice(start + _PANEL)
                factor[panel, before] = self.kernel([a[panel] for a in rows], [b[before] for b in centers])
            factor.diagonal().add_(noise)
            if ops.cholesky_(factor):
                break
            noise = 4 * noise  # rounding has outweighed it
        else:
            raise InputError("The full RBF cannot be solved for these rows. Scale x and y, or use --method ridge.")
        beta = ops.cholesky_solved(factor, y.mT).mT
        return beta, y - beta / ops.diagonal_of_inverse_(factor)[:, None]


def fit_full(x: Any, y: Any, noise: float | str = "auto", *, generator: torch.Generator | None = None) -> FullNetwork:
    """h(x) = Σ_n β_n·k(x, x_n) + ȳ, with β = (K + σ²I)⁻¹(y − ȳ): the mean of a Gaussian process, in float64.

    k is Matérn ½ plus Matérn 5/2, each with a width for every column. The widths, the two terms' sizes and σ maximise
    the marginal likelihood, so the columns need no scaling. It takes O(N²) memory and O(N³) time.

    Args:
        x: Rows (N, d).
        y: Values (N,) or (N, ...). Several outputs share the widths, and each counts on its own scale.
        noise: σ in y's units, or "auto". At 0 the network passes through the rows.
        generator: Draws the batches of a long table. Without one the result is always the same.

    >>> x = torch.linspace(0, 6, 40)[:, None]
    >>> model = fit_full(x, x[:, 0].sin())
    >>> model(torch.tensor([[1.0]])).round(decimals=2), model.leave_one_out.shape
    (tensor([0.8400]), torch.Size([40]))
    """
    x, y = checks.as_rows("x", x), checks.as_floats("y", y)
    shape, device = y.shape, ops.solving_device(x.device)
    x, y = x.to(device).double(), checks.as_targets(y.flatten(1) if y.ndim > 2 else y, len(x)).to(device).double()
    if isinstance(noise, str):
        checks.require_choice("noise, unless it is a number,", noise, ["auto"])
    else:
        checks.require_below("noise", noise)
    if len(x) < 2:
        raise InputError("The full RBF needs at least 2 rows. Add rows.")
    fix = "Fit a sample of them, or use k-means centres with fit_ridge."
    memory.require_room(f"The full RBF on {len(x):,} rows", 8 * len(x) * (len(x) + 8 * _PANEL), device, lambda _: fix)

    x_scale, y_scale = (_spread(values) for values in (x, y))
    rows = Rows((x - x.mean(0)) / x_scale, (y - y.mean(0)) / y_scale, torch.ones_like(x[:, 0]))
    given = None if isinstance(noise, str) else float((noise / y_scale).square().mean())
    columns = torch.arange(x.shape[1], device=device)
    fit = fit_kernel([rows.x] * 2, [columns] * 2, rows, 100, 400, generator or ops.seeded(0), noise=given)
    beta, left_out = fit.solve([rows.x] * 2, rows.y, torch.ones_like(x[:, 0]))

    kernel = Kernel([scale / x_scale for scale in fit.kernel.scales], fit.kernel.sizes)
    network = FullNetwork(
        x.clone(), kernel, (left_out * y_scale + y.mean(0)).view(shape), (fit.noise.sqrt() * y_scale).view(shape[1:])
    )
    network.beta.copy_(beta * y_scale)
    network.head.bias.copy_(y.mean(0))
    return network


@torch.inference_mode(False)
@torch.enable_grad()
def fit_kernel(
    features: Sequence[Tensor],
    columns: Sequence[Tensor],
    rows: Rows,
    steps: int,
    batch_size: int,
    generator: torch.Generator,
    *,
    noise: float | None = None,
    pace: Callable[[float], float] = lambda done: done,
) -> KernelFit:
    """Raise the marginal likelihood of batches of standardised targets, by Adam.

    Args:
        features: For each term of the kernel, (N, its features).
        columns: For each term, the column of each feature. A feature's log scale is its term's, plus its column's,
            plus its own.
        pace: From the share of the steps that are done to the share of the work, which a clock may put higher.
    """
    y, weights, device = rows.y, rows.weights, rows.y.device
    assert weights is not None
    of_terms = torch.stack([-0.5 * term.var(0).sum().clamp_min(1e-6).log() for term in features])
    of_columns = y.new_zeros(int(columns[0].max()) + 1)
    of_features = [y.new_zeros(term.shape[1]) for term in features]
    log_sizes, log_noise = y.new_full((len(features),), -1.0), y.new_tensor(-2.0)
    parameters = [of_terms, of_columns, *of_features, log_sizes, *[log_noise] * (noise is None)]
    adam = Adam([parameter.requires_grad_() for parameter in parameters], momentum=0.8)

    def current() -> KernelFit:
        terms = zip(of_terms, columns, of_features, strict=True)
        scales = [(of_term + of_columns[own] + of_own).exp() for of_term, own, of_own in terms]
        least = _LEAST_NOISE[y.dtype] * log_sizes.exp().sum()
        return KernelFit(Kernel(scales, log_sizes.exp()), least + (log_noise.exp() if noise is None else noise))

    for step in range(steps):
        if (done := pace(step / steps)) >= 1:
            break
        fit, batch = current(), ops.permutation(len(y), device, generator)[:batch_size]
        if step % 2 and len(y) > 2 * batch_size:  # near rows show the fine detail that a random sample hides
            scaled = features[0] * fit.kernel.scales[0].detach()
            distances = ops.squared_distances(scaled[batch[:_NEIGHBORHOODS]], scaled)
            batch = distances.topk(batch_size // _NEIGHBORHOODS, largest=False).indices.unique()
        own = [term[batch] for term in features]
        covariance = fit.kernel(fit.kernel.lifted(own), fit.kernel.lifted(own, as_centers=True))
        variances = fit.noise / weights[batch]
        slope = _slope_of_evidence(covariance.detach(), variances.detach(), y[batch])
        pull = _PULL_OF_COLUMNS * of_columns.square().sum() + _PULL_OF_FEATURES * torch.cat(of_features).square().sum()
        # The batch gets its share of the prior.
        prior = pull / 2 * min(batch_size / len(y), 1)
        with ops.without_autocast(device):
            loss = ops.matmul(slope.flatten(), covariance.flatten()) + ops.matmul(slope.diagonal(), variances)
            (loss + prior).backward()
        adam.step(0.25 * (1 - done))
    with torch.no_grad():
        return current()


def _slope_of_evidence(kernel: Tensor, noise: Tensor, y: Tensor) -> Tensor:
    """The gradient of −log p(y) for each output, by the covariance C: (C⁻¹ − ββᵀ) / 2 with β = C⁻¹y."""
    factor, failure = torch.linalg.cholesky_ex(kernel + noise.diag())
    identity = torch.eye(len(y), dtype=y.dtype, device=y.device)
    # If rounding has made C indefinite, ask only for more noise.
    inverse = torch.cholesky_inverse(factor.where(failure == 0, identity))
    beta = ops.matmul(inverse, y)
    return ops.add_product(inverse / 2, beta, beta.mT * (-0.5 / y.shape[1])).where(failure == 0, -identity)


def _spread(values: Tensor) -> Tensor:
    spread = (values - values[0]).std(0, correction=0)
    return spread.where(spread > 0, 1.0)
