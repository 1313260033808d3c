"""Logistic regression on streamed features: min Σ w_n·cross-entropy(z_n β + b, y_n) + λ‖β‖²."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from rbf_torch.solvers._ridge import Tile, factorize

_STEPS_IN_A_ROUND = 30
_ROUNDING = 1e-15

# One pass of float64 (z, y, weights). y is one-hot, or for a single output 0 or 1.
Tiles = Callable[[], Iterable[Tile]]


class LogisticRegression:
    """L-BFGS in rounds, each in coordinates that make the loss about equally curved in all directions.

    The curvature moves to the rows near a boundary as the fit goes on, and fixed coordinates would crawl.

    Attributes:
        beta, bias: The best so far, of shapes (M, out) and (out,).
    """

    def __init__(self, tiles: Tiles, zeros: Tensor, alpha: float, has_bias: bool) -> None:
        self._tiles, self._alpha, self._has_bias = tiles, alpha, has_bias
        self.beta, self.bias, self.n_iter, self._loss = zeros, zeros[0].clone(), 0, torch.inf

    def solve(self, max_iter: int, tol: float, on_progress: Callable[[], None]) -> bool:
        """Whether it converged: the gradient of the mean loss is under `tol`, in those coordinates."""
        while self.n_iter < max_iter:
            allowed = min(_STEPS_IN_A_ROUND, max_iter - self.n_iter)
            taken = self._round(allowed, tol, on_progress)
            self.n_iter += taken
            if taken < allowed:
                return True
        return False

    def _round(self, steps: int, tol: float, on_progress: Callable[[], None]) -> int:
        whitening, z_mean, intercept_scale, total = self._coordinates()
        start_beta, start_bias = self.beta, self.bias
        point = whitening.new_zeros(len(whitening) + 1, len(start_bias))  # the last row moves the logits at z_mean

        @torch.no_grad()
        def evaluate() -> Tensor:
            change = whitening @ point[:-1]
            beta, bias = start_beta + change, start_bias + intercept_scale * point[-1] - z_mean @ change
            loss, of_beta, of_bias = self._alpha * beta.square().sum(), 2 * self._alpha * beta, torch.zeros_like(bias)
            for z, y, weights in self._tiles():
                losses, slopes = _cross_entropy(torch.addmm(bias, z, beta), y)
                if weights is not None:
                    losses, slopes = losses * weights, slopes * weights[:, None]
                loss, of_bias = loss + losses.sum(), of_bias + slopes.sum(0)
                of_beta += (slopes.mT @ z).mT
            of_beta -= z_mean[:, None] * of_bias
            point.grad = torch.cat([whitening.mT @ of_beta, intercept_scale * of_bias[None]]) / total
            if loss <= self._loss:
                self.beta, self.bias, self._loss = beta, bias, float(loss)
                on_progress()
            return loss / total

        optimizer = torch.optim.LBFGS(
            [point],
            max_iter=steps,
            max_eval=25 * steps,
            tolerance_grad=tol,
            tolerance_change=_ROUNDING,
            line_search_fn="strong_wolfe",
        )
        optimizer.step(evaluate)
        return optimizer.state[point]["n_iter"]

    def _coordinates(self) -> tuple[Tensor, Tensor, float, float]:
        """From the ridge system in which each row weighs its mean p(1 − p). Also the rows' total weight."""
        total = 0.0

        def by_curvature() -> Iterator[Tile]:
            nonlocal total
            for z, y, weights in self._tiles():
                shares = _cross_entropy(torch.addmm(self.bias, z, self.beta), y)[1] + y
                weights = torch.ones_like(y[:, 0]) if weights is None else weights.double()
                total += float(weights.sum())
                yield z, y[:, :1], weights * ((shares * (1 - shares)).mean(1) + 1e-9)

        path = factorize(by_curvature(), len(self.beta), 1, self.beta.device, bias=self._has_bias)
        whitening = path.vectors * (total / (path.eigenvalues + 2 * self._alpha)).sqrt()
        return whitening, path.z_mean, self._has_bias * (total / path.total_weight) ** 0.5, total


def _cross_entropy(logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's loss, and its slope along the logits."""
    if logits.shape[1] == 1:
        return functional.binary_cross_entropy_with_logits(logits, y, reduction="none")[:, 0], logits.sigmoid() - y
    log_shares = logits.log_softmax(1)
    return -(log_shares * y).sum(1), log_shares.exp() - y
