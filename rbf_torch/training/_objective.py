"""What a task means for the targets, the loss and the metrics."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torchmetrics import AUROC, Accuracy, MeanSquaredError, MetricCollection, R2Score

from rbf_torch import checks


class _R2(R2Score):
    def compute(self) -> Tensor:
        """Undefined for a single row, where torchmetrics would end the run."""
        return super().compute() if self.total > 1 else torch.tensor(torch.nan, device=self.device)


@dataclass(frozen=True)
class Regression:
    out_features: int

    @property
    def terms_in_row(self) -> int:
        """How many terms of each row the loss is the mean of."""
        return self.out_features

    def require_targets(self, y: Tensor) -> None:
        checks.as_targets(y, len(y), self.out_features)

    def as_outputs(self, y: Tensor) -> Tensor:
        """Outputs that would fit the targets well."""
        return y

    def loss(self, outputs: Tensor, y: Tensor, weights: Tensor | None) -> Tensor:
        y = self.for_metrics(outputs, y)[1]
        if weights is None:
            return functional.mse_loss(outputs, y)
        return ((outputs - y).square().mean(1) * weights.to(outputs.dtype)).mean()

    def for_metrics(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return outputs, y.to(outputs.dtype).reshape(outputs.shape)

    def metrics(self) -> MetricCollection:
        return MetricCollection({"rmse": MeanSquaredError(squared=False), "r2": _R2()}, compute_groups=False)


@dataclass(frozen=True)
class Classification:
    """Cross-entropy of logits. A single output is the logit of class 1 against class 0."""

    out_features: int
    terms_in_row = 1

    def require_targets(self, y: Tensor) -> None:
        checks.as_class_numbers(y, self.out_features)

    def as_outputs(self, y: Tensor) -> Tensor:
        is_class = functional.one_hot(y.long().flatten(), max(self.out_features, 2))
        return 8.0 * is_class[:, -self.out_features :] - 4

    def loss(self, outputs: Tensor, y: Tensor, weights: Tensor | None) -> Tensor:
        if weights is None:
            return functional.cross_entropy(self._logits(outputs), y.long().flatten())
        losses = functional.cross_entropy(self._logits(outputs), y.long().flatten(), reduction="none")
        return (losses * weights.to(losses.dtype)).mean()

    def for_metrics(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return self._logits(outputs).softmax(1), y.long().flatten()

    def metrics(self) -> MetricCollection:
        n_classes = max(self.out_features, 2)
        return MetricCollection(
            {
                "accuracy": Accuracy("multiclass", num_classes=n_classes),
                "auroc": AUROC("multiclass", num_classes=n_classes, average="weighted"),
            },
            compute_groups=False,
        )

    def _logits(self, outputs: Tensor) -> Tensor:
        return functional.pad(outputs, (1, 0)) if self.out_features == 1 else outputs


TASKS: dict[str, type[Regression | Classification]] = {"regression": Regression, "classification": Classification}
