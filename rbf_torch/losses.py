"""Values under other losses than the squared error."""

from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from rbf_torch.data import Outputs
from rbf_torch.task import Regression

_LARGEST_LOG = 20.0  # of a mean over the mean of all rows


@dataclass(frozen=True)
class _OtherLoss(Regression):
    is_squared = False

    def loss(self, outputs: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        losses = self.row_losses(outputs, y.to(outputs.dtype).reshape(outputs.shape))
        return (losses if weights is None else losses * weights.to(outputs.dtype)).mean()

    def error(self, outputs: Outputs) -> float:
        return outputs.mean((self.expected(outputs.values) - outputs.y).square())

    def score(self, outputs: Outputs) -> float:
        return self.error(outputs) ** 0.5

    def newton_step(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        residuals, curvature = self.descent(outputs, targets)
        curvature = curvature.clamp_min(0.01)
        return residuals / curvature, curvature[:, 0]


@dataclass(frozen=True)
class Poisson(_OtherLoss):
    """Counts or amounts of 0 or more, with a mean of about 1. The output is the logarithm of the expected value."""

    has_link = True

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The deviance."""
        return 2 * (self.expected(outputs) - targets * (1 + outputs) + targets.xlogy(targets)).mean(1)

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.clamp_max(_LARGEST_LOG).exp()

    def curvature(self, expected: Tensor) -> Tensor:
        return expected.amax(1, keepdim=True)

    def link(self, expected: Tensor) -> Tensor:
        return expected.clamp_min(1e-6).log()

    def linearized(self, targets: Tensor) -> Tensor:
        return (targets + 0.2).log()


@dataclass(frozen=True)
class Quantile(_OtherLoss):
    """The pinball loss, whose best output has the share `level` of the targets below it. At ½ it is the median."""

    level: float = 0.5
    seeks_mean = False

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return ((targets - outputs) * (self.level - (targets < outputs).to(outputs.dtype))).mean(1)

    def descent(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The loss has no curvature. That of its mean is the residuals' density, which is taken to be normal."""
        density = NormalDist().pdf(NormalDist().inv_cdf(self.level))
        step = self.row_losses(outputs, targets).mean() / density**2
        return step * (self.level - (targets < outputs).to(outputs.dtype)), torch.ones_like(outputs[:, :1])

    def offset(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        residuals, order = (targets - outputs).cpu().sort(0)
        below = weights.cpu()[order].cumsum(0)
        return residuals.gather(0, (below < self.level * below[-1]).sum(0, keepdim=True))[0].to(outputs.device)
