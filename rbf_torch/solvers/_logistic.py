"""Logistic regression on streamed features: min Σ w_n·cross-entropy(z_n β + b, y_n) + λ‖β‖²."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from rbf_torch.solvers._ridge import RidgePath

_CURVATURE = 0.03  # a typical p(1 − p) near the solution
_ROUNDING = 1e-15


@dataclass(frozen=True)
class LogisticSolution:
    beta: Tensor  # (M, out)
    bias: Tensor  # (out,)
    n_iter: int
    converged: bool


def logistic_regression(
    tiles: Callable[[], Iterable[tuple[Tensor, Tensor, Tensor | None]]],
    path: RidgePath,
    alpha: float,
    max_iter: int,
    tol: float,
    after_pass: Callable[[Tensor, Tensor], None] = lambda beta, bias: None,
) -> LogisticSolution:
    """L-BFGS, in coordinates in which the ridge system is the identity. Without them it would crawl.

    Args:
        tiles: Gives one pass of float64 (z, y, weights). y is one-hot, or for a single output 0 or 1.
        path: The factorisation of the same z.
        tol: It has converged when the gradient of the mean loss is this small, in those coordinates.
        after_pass: Called with β and b whenever they are the best so far.
    """
    total = path.total_weight
    whitening = path.vectors * (total / (_CURVATURE * path.eigenvalues + 2 * alpha)).sqrt()
    # The last row is the logit at the mean of z.
    point = whitening.new_zeros(whitening.shape[1] + 1, len(path.y_mean))
    intercept_scale, best = path.bias / _CURVATURE**0.5, torch.inf

    def head() -> tuple[Tensor, Tensor]:
        beta = whitening @ point[:-1]
        return beta, intercept_scale * point[-1] - path.z_mean @ beta

    @torch.no_grad()
    def evaluate() -> Tensor:
        nonlocal best
        beta, bias = head()
        loss, of_beta, of_bias = alpha * beta.square().sum(), 2 * alpha * beta, torch.zeros_like(bias)
        for z, y, weights in tiles():
            losses, slopes = _cross_entropy(torch.addmm(bias, z, beta), y)
            if weights is not None:
                losses, slopes = losses * weights, slopes * weights[:, None]
            loss, of_bias = loss + losses.sum(), of_bias + slopes.sum(0)
            of_beta += (slopes.mT @ z).mT
        of_beta -= path.z_mean[:, None] * of_bias
        point.grad = torch.cat([whitening.mT @ of_beta, intercept_scale * of_bias[None]]) / total
        if loss < best:
            best = float(loss)
            after_pass(beta, bias)
        return loss / total

    optimizer = torch.optim.LBFGS(
        [point],
        max_iter=max_iter,
        max_eval=2 * max_iter + 25,
        history_size=30,
        tolerance_grad=tol,
        tolerance_change=_ROUNDING,
        line_search_fn="strong_wolfe",
    )
    optimizer.step(evaluate)
    n_iter = optimizer.state[point]["n_iter"]
    return LogisticSolution(*head(), n_iter, converged=n_iter < max_iter)


def _cross_entropy(logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's loss, and its slope along the logits."""
    if logits.shape[1] == 1:
        return functional.binary_cross_entropy_with_logits(logits, y, reduction="none")[:, 0], logits.sigmoid() - y
    log_shares = logits.log_softmax(1)
    return -(log_shares * y).sum(1), log_shares.exp() - y
