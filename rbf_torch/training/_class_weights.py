"""How much each class counts in the loss."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rbf_torch import checks, distributed
from rbf_torch.errors import InputError
from rbf_torch.task import Task


class ClassWeights(nn.Module):
    """A weight for each class, which multiplies its rows' sample weights. With labels, it weighs each label's ones.

    Attributes:
        given: The argument `class_weight` as plain data: "balanced", or a number for each class.
        weights: A buffer. Only balanced ones are stored with the module's state, and they are 0 until counted.
    """

    weights: Tensor

    def __init__(self, task: Task, given: Any) -> None:
        super().__init__()
        if not task.has_logits:
            raise InputError("class_weight is for classes. Set task='classification', or weigh rows by sample_weight.")
        self.task, size = task, task.n_classes or task.out_features
        if isinstance(given, str):
            checks.require_choice("class_weight", given, ["balanced"])
        self.given = given if isinstance(given, str) else _as_list(given, size)
        weights = torch.zeros(size) if self.is_balanced else torch.tensor(self.given)
        self.register_buffer("weights", weights, persistent=self.is_balanced)

    @property
    def is_balanced(self) -> bool:
        return self.given == "balanced"

    @property
    def awaits_balance(self) -> bool:
        return self.is_balanced and not self.weights.any()

    def forget_balance(self) -> None:
        if self.is_balanced:
            self.weights = torch.zeros_like(self.weights)

    def forward(self, y: Tensor, sample_weight: Tensor | None) -> Tensor:
        """(N, 1) for classes, and (N, labels) for labels."""
        by_class = self.weights.where(self.weights > 0, 1) if self.is_balanced else self.weights
        y = y.reshape(len(y), -1)
        weights = by_class[y.long()] if self.task.n_classes else 1 + (by_class - 1) * y
        return weights if sample_weight is None else weights * sample_weight[:, None]

    def balance(self, batches: Iterable[tuple[Any, ...]], group: distributed.Group) -> None:
        """Make the classes of all ranks' rows weigh the same in all, or each label's ones as much as its zeros."""
        n_classes = self.task.n_classes
        task, counts, total = Task.of(n_classes, len(self.weights)), torch.zeros(len(self.weights)).double(), 0.0
        with distributed.together(group):
            for x, y, *given in batches:
                self.task.require_targets(y)
                weights = (
                    checks.as_weights(given[0], (len(x),)).cpu().double() if given else torch.ones(len(x)).double()
                )
                counts += weights @ task.encode(y.cpu(), torch.float64)
                total += weights.sum().item()
        counts, total = map(sum, zip(*distributed.gathered((counts, total), group), strict=True))  # type: ignore[assignment]
        wanted = total / counts.count_nonzero() if n_classes else total - counts
        self.weights.copy_(torch.where((counts > 0) & (wanted > 0), wanted / counts, 1))


def _as_list(given: Any, size: int) -> list[float]:
    if isinstance(given, Mapping):
        by_number = {str(number): weight for number, weight in given.items()}  # YAML's keys may be text
        given = [by_number.pop(str(number), 1.0) for number in range(size)]
        for unknown in by_number:
            raise InputError(f"class_weight names the class {unknown}. Use the numbers from 0 to {size - 1}.")
    weights = checks.as_numbers("class_weight", given)
    if weights.shape != (size,):
        raise InputError(
            f"class_weight must be 'balanced' or {size} numbers, one for each class, not {weights.numel()}."
        )
    if not (weights.isfinite().all() and weights.min() >= 0 and weights.any()):
        raise InputError(f"class_weight must be finite numbers of 0 or more, and not all 0, not {weights.tolist()}.")
    return weights.tolist()
