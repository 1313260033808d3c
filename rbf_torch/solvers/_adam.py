"""AdamW on plain tensors. torch's optimisers load its compiler, which takes longer than a small table's whole fit."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from rbf_torch import ops


class Adam:
    """The gradients are cleared by each step, and every parameter must have one."""

    def __init__(self, parameters: Iterable[Tensor], *, momentum: float = 0.9, weight_decay: float = 0.0) -> None:
        self._parameters = [parameter for parameter in parameters if parameter.numel()]
        self._means, self._squares = ([torch.zeros_like(parameter) for parameter in self._parameters] for _ in "ms")
        device = self._parameters[0].device
        self._is_fused = device.type in ("cpu", "cuda")
        # Unless the step is fused, it reads its counts, and would wait for them on a GPU.
        count = torch.zeros((), dtype=torch.float32, device=device if self._is_fused else "cpu")
        self._steps = [count.clone() for _ in self._parameters]
        self._momentum, self._weight_decay = momentum, weight_decay

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        gradients = [parameter.grad.contiguous() for parameter in self._parameters]  # type: ignore[union-attr]
        adamw(
            self._parameters,
            gradients,
            self._means,
            self._squares,
            [],
            self._steps,
            fused=self._is_fused,
            amsgrad=False,
            beta1=self._momentum,
            beta2=0.95,
            lr=learning_rate,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for parameter in self._parameters:
            parameter.grad = None


def minimize(loss: Callable[[], Tensor], parameters: Iterable[Tensor], steps: int, learning_rate: float) -> None:
    """Move a few parameters in place, at a rate that falls evenly to 0."""
    parameters = [parameter.requires_grad_() for parameter in parameters]
    adam = Adam(parameters, momentum=0.8)
    with torch.enable_grad(), ops.without_autocast(parameters[0].device):
        for step in range(steps):
            loss().backward()
            adam.step(learning_rate * (1 - step / steps))
    for parameter in parameters:
        parameter.requires_grad_(False)
