"""The torchmetrics that a `Task` offers for training. That library takes seconds to load, so they are kept apart."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import AUROC, Accuracy, F1Score, MeanSquaredError, MetricCollection, R2Score


class _R2(R2Score):
    def compute(self) -> Tensor:
        """Undefined for a single row, where torchmetrics would end the run."""
        return super().compute() if self.total > 1 else torch.tensor(torch.nan, device=self.device)


def of_values() -> MetricCollection:
    return MetricCollection({"rmse": MeanSquaredError(squared=False), "r2": _R2()}, compute_groups=False)


def of_classes(n_classes: int) -> MetricCollection:
    accuracy = Accuracy("multiclass", num_classes=n_classes)
    auroc = AUROC("multiclass", num_classes=n_classes, average="weighted")
    return MetricCollection({"accuracy": accuracy, "auroc": auroc}, compute_groups=False)


def of_labels(n_labels: int) -> MetricCollection:
    """Each is the mean over the labels."""
    options: dict[str, Any] = {"task": "multilabel", "num_labels": n_labels} if n_labels > 1 else {"task": "binary"}
    kinds = {"accuracy": Accuracy, "f1": F1Score, "auroc": AUROC}
    metrics: dict[str, Any] = {name: kind(**options, average="macro") for name, kind in kinds.items()}
    return MetricCollection(metrics, compute_groups=False)
