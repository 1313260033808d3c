"""A batch's mean loss, under any loss function and the weights of rows and classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rbf_torch import ops
from rbf_torch.errors import InputError
from rbf_torch.task import Task
from rbf_torch.training._class_weights import ClassWeights

Loss = Callable[[Tensor, Tensor], Tensor]

_RETURN_ROWS = "Have it return a loss for each row, as torch's do with reduction='none'."


@dataclass
class Criterion:
    """Called as `Task.loss` is.

    Attributes:
        function: From what `Task.for_loss` gives, the mean loss or the losses (N, ...). None is the task's own.
        is_own: The function is the caller's, so y need not have the task's form.
        parameters: Those of a loss that learns.
    """

    task: Task
    function: Loss | None = None
    class_weights: ClassWeights | None = None
    is_own: bool = False
    parameters: Sequence[nn.Parameter] = ()
    _gives_mean: bool = False

    def __call__(self, outputs: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        if self.function is None:
            return self.task.loss(outputs, y, weights)
        outputs, targets = self.task.for_loss(outputs, y)
        if self.class_weights is not None:
            weights = self.class_weights(y, weights)
        if weights is None:
            return _as_tensor(self.function(outputs, targets)).mean()
        losses, weights = self._losses(self.function, outputs, targets), weights.reshape(len(y), -1)
        if weights.shape[1] not in (1, losses.shape[1]):
            raise InputError("With labels, class_weight needs a loss for each row and label, as from reduction='none'.")
        return (losses * weights.to(losses.dtype)).mean()

    def require_targets(self, y: Tensor) -> None:
        if self.task.fits(y) or not self.is_own or self.class_weights is not None:
            self.task.require_targets(y)

    def _losses(self, function: Loss, outputs: Tensor, y: Tensor) -> Tensor:
        """(N, terms). A function that returns only the mean is given each row as a batch of its own."""
        if not self._gives_mean:
            losses = _as_tensor(function(outputs, y))
            if losses.ndim and len(losses) == len(y):
                return losses.reshape(len(y), -1)
            _require_mean_of_rows(function, outputs.detach(), y)
            self._gives_mean = True
        return _row_by_row(function, outputs, y).reshape(len(y), -1)


def _row_by_row(function: Loss, outputs: Tensor, y: Tensor) -> Tensor:
    return torch.vmap(function)(outputs[:, None], y[:, None])


@torch.no_grad()
def _require_mean_of_rows(function: Loss, outputs: Tensor, y: Tensor) -> None:
    # Training starts at outputs that are all the same, where most functions would pass.
    outputs = outputs + ops.uniform(outputs.shape, outputs.device, ops.seeded(0)).to(outputs.dtype)
    problem = "Sample weights, class_weight and members weigh each row's loss, but the loss"
    try:
        by_rows = _row_by_row(function, outputs, y).mean()
    except RuntimeError as error:
        raise InputError(f"{problem} cannot be taken of single rows. {_RETURN_ROWS}") from error
    tolerance = max(1e-4, 4 * torch.finfo(outputs.dtype).eps)
    if not by_rows.isclose(function(outputs, y).mean(), rtol=tolerance, atol=1e-6, equal_nan=True):
        raise InputError(f"{problem} is not a plain mean over the rows. {_RETURN_ROWS}")


def _as_tensor(losses: object) -> Tensor:
    if not isinstance(losses, Tensor):
        raise InputError(f"The loss must return a tensor, not {type(losses).__name__}. Compute it with torch.")
    return losses
