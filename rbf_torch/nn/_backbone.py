"""Running a caller's model for its activations, and leaving no mark on it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from rbf_torch import checks
from rbf_torch.errors import InputError


@contextmanager
def undisturbed(model: nn.Module, *, evaluating: bool = False) -> Iterator[None]:
    """No gradients inside, and afterwards each submodule has the mode and the buffers that it had."""
    modes = [(module, module.training) for module in model.modules()]
    buffers = [
        (module, name, buffer)
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False)
        if not nn.parameter.is_lazy(buffer)
    ]
    norms: list[Any] = [module for module in model.modules() if hasattr(module, "reset_running_stats")]
    lazy_norms = [norm for norm in norms if nn.parameter.is_lazy(norm.running_mean)]
    try:
        # Batch norms write their statistics into the copies.
        copies = {id(buffer): buffer.clone() for buffer in model.buffers() if not nn.parameter.is_lazy(buffer)}
        for module, name, buffer in buffers:
            setattr(module, name, copies[id(buffer)])
        for module, training in modes:
            module.training = training and not evaluating
        with torch.no_grad():
            yield
    finally:
        for module, name, buffer in buffers:
            setattr(module, name, buffer)
        for module, training in modes:
            module.training = training
        for norm in lazy_norms:
            if not nn.parameter.is_lazy(norm.running_mean):
                norm.reset_running_stats()


def as_input(model: nn.Module, x: Any) -> Any:
    """Numbers as a new tensor, for a model that starts in place, with the model's device and dtype if it has one."""
    is_array = not isinstance(x, Tensor) and hasattr(x, "shape")
    if is_array or (isinstance(x, list) and x and not isinstance(x[0], Tensor)):
        with suppress(InputError):  # the model may take strings, or lists of several lengths
            x = checks.as_tensor("x", x, may_be_complex=True)
    if not isinstance(x, Tensor):
        return x
    devices = {parameter.device for parameter in model.parameters()}
    dtypes = {parameter.dtype for parameter in model.parameters() if parameter.is_floating_point()}
    device = devices.pop() if len(devices) == 1 else x.device
    return x.to(device, dtypes.pop() if len(dtypes) == 1 and x.is_floating_point() else x.dtype, copy=True)
