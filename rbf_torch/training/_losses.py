"""The loss that a caller chose. One with a name takes what `Task.for_loss` gives, and returns each row's or entry's."""

import inspect
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from rbf_torch.errors import InputError
from rbf_torch.task import Task
from rbf_torch.training._choices import made, resolved
from rbf_torch.training._class_weights import ClassWeights
from rbf_torch.training._criterion import Criterion, Loss


def _focal(cross_entropy: Loss, logits: Tensor, y: Tensor) -> Tensor:
    """−(1 − p)²·log p, where p is the probability of the truth."""
    losses = cross_entropy(logits, y)
    return (-losses).expm1().square() * losses


def _binary_hinge(logits: Tensor, y: Tensor) -> Tensor:
    return (1 - (2 * y - 1) * logits).relu()


def _hinge(logits: Tensor, y: Tensor) -> Tensor:
    """By how much the true class fails to lead the best other one by 1."""
    truth = y[:, None]
    return (logits - logits.gather(1, truth) + 1).scatter(1, truth, 0).amax(1)


_absolute = partial(functional.l1_loss, reduction="none")
_binary = partial(functional.binary_cross_entropy_with_logits, reduction="none")
_softmax = partial(functional.cross_entropy, reduction="none")

# The first of each is the default.
_OF_VALUES: dict[str, Loss] = {
    "mse": partial(functional.mse_loss, reduction="none"),
    "mae": _absolute,
    "l1": _absolute,
    "huber": partial(functional.huber_loss, reduction="none"),
}
_OF_CLASSES: dict[str, Loss] = {"cross_entropy": _softmax, "focal": partial(_focal, _softmax), "hinge": _hinge}
_OF_YES_OR_NO: dict[str, Loss] = {
    "cross_entropy": _binary,
    "bce": _binary,
    "focal": partial(_focal, _binary),
    "hinge": _binary_hinge,
}


class LossChoice(nn.Module):
    """The arguments `loss` and `class_weight`. It is a module, so that their tensors move and are stored with ours."""

    def __init__(self, task: Task, loss: Any, class_weight: Any) -> None:
        super().__init__()
        self.task, self.function = task, _loss_of(task, loss)
        self._is_own = self.function is not None and self.function not in _named_losses(task).values()
        self.class_weights = None if class_weight is None else ClassWeights(task, class_weight)
        self.register_load_state_dict_pre_hook(_allow_another_choice)

    def forward(self, outputs: Tensor, y: Tensor) -> Tensor:
        default = next(iter(_named_losses(self.task).values()))
        return (default if self.function is None else self.function)(outputs, y)

    def criterion(self, replacement: Loss | None = None) -> Criterion:
        """`replacement` is a subclass's own loss, which may call this one."""
        function = self.function if replacement is None else replacement
        if function is None and self.class_weights is not None:
            function = self.forward
        parameters = [*self.parameters(), *(replacement.parameters() if isinstance(replacement, nn.Module) else [])]
        return Criterion(self.task, function, self.class_weights, self._is_own or replacement is not None, parameters)


def _allow_another_choice(choice: LossChoice, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """A module may be loaded under another loss, or other class weights, than it was trained with."""
    ours = choice.state_dict(prefix=prefix)
    for name in [name for name in state if name.startswith(prefix) and name not in ours]:
        del state[name]
    state.update(ours | state)


def takes_outputs_and_y(loss: Any) -> bool:
    try:
        inspect.signature(loss).bind("outputs", "y")
    except TypeError:
        return False
    except ValueError:  # a built-in function has no signature
        return True
    return True


def _named_losses(task: Task) -> dict[str, Loss]:
    if not task.has_logits:
        return _OF_VALUES
    return _OF_CLASSES if task.n_classes == task.out_features else _OF_YES_OR_NO


def _loss_of(task: Task, given: Any) -> Loss | None:
    names = _named_losses(task)
    if given is None:
        return None
    if isinstance(given, str) and given in names:
        return names[given]
    if isinstance(given, str) and given in _OF_VALUES | _OF_CLASSES | _OF_YES_OR_NO:
        raise InputError(
            f"loss={given!r} does not suit task={task.name!r} with {task.out_features} output(s). "
            f"Change the task, or use one of {', '.join(map(repr, names))}."
        )
    loss = resolved("loss", given, names)
    if inspect.isclass(getattr(loss, "func", loss)):
        loss = made("loss", loss)
    if isinstance(loss, nn.NLLLoss | nn.BCELoss):
        raise InputError(f"{type(loss).__name__} takes probabilities, and the outputs are logits. Use 'cross_entropy'.")
    if isinstance(loss, nn.CrossEntropyLoss) and task.out_features == 1:
        raise InputError(f"CrossEntropyLoss needs an output for each class. Use one of {', '.join(map(repr, names))}.")
    if not takes_outputs_and_y(loss):
        raise InputError(
            f"loss must be a name, such as {[*names][-1]!r}, or a function of (outputs, y), not {given!r}."
        )
    return loss
