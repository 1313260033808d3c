"""A caller's x, y and weights as checked rows."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rbf_torch import checks
from rbf_torch.data import Rows
from rbf_torch.errors import InputError
from rbf_torch.solvers import require_memory


def checked_rows(
    x: Any, y: Any, task: str, sample_weight: Any = None, copies: Any = None
) -> tuple[Rows, Tensor | None]:
    """The rows of positive weight and, for classification, the label of each column of their targets."""
    checks.require_choice("task", task, ["regression", "classification"])
    x = checks.as_rows("x", x)
    targets, classes = checks.as_targets(y, len(x)).to(x.device), None
    if task == "classification":
        if targets.shape[1] == 1:
            classes, labels = checks.as_tensor("y", y).to(x.device).flatten().unique(return_inverse=True)
        elif (targets > 0).sum(1).eq(1).all():
            classes, labels = torch.arange(targets.shape[1], device=x.device), targets.argmax(1)
        else:
            raise InputError("For classification, y must be labels of shape (rows,), or have one 1 in each row.")
        if (labels == labels[0]).all():
            raise InputError(f"y has a single class, {classes[labels[0]].item()}. Add rows of another class.")
        require_memory(1, len(classes), x.device)
        targets = Rows.of_classes(x, labels, len(classes)).y
    rows = Rows(x, targets)
    if copies is not None:
        copies = checks.as_tensor("copies", copies).cpu()
        if copies.shape != (len(x),):
            raise InputError(f"copies has shape {tuple(copies.shape)}. Give a number for each of the {len(x):,} rows.")
        rows = rows.in_groups(copies.unique(return_inverse=True)[1])
    if sample_weight is not None:
        weights = checks.as_weights(sample_weight, (len(x),)).to(x)
        checks.require_some_weight(weights.sum())
        rows = replace(rows, weights=weights)[weights > 0]
    return rows, classes
