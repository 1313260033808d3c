"""The Triton kernels, and the choice between them and plain torch. Triton is imported only once one is asked for."""

import importlib
from types import ModuleType

import torch
from torch import Tensor

from rbf_torch.errors import InputError


def kernels_for(fused: bool | None, tensor: Tensor) -> ModuleType | None:
    """The module that launches the kernels on tensors like this one, or None for plain torch."""
    if fused is not None and not isinstance(fused, bool):
        raise InputError(f"fused must be True, False or None, not {fused!r}.")
    # No kernel has been timed on a GPU, so None never picks one.
    if not fused:
        return None
    if tensor.dtype != torch.float32:
        raise InputError(f"fused=True works in float32, not {tensor.dtype}. Convert with .float(), or leave fused out.")
    try:
        launchers = importlib.import_module("rbf_torch.ops._triton._launchers")
    except ImportError as error:
        raise InputError(
            f"fused=True needs Triton, which cannot be imported ({error}). "
            "Install a CUDA build of torch for Linux, which includes it, or leave fused out."
        ) from error
    if tensor.device.type != "cuda" and not (tensor.device.type == "cpu" and launchers.IS_INTERPRETED):
        raise InputError(
            f"fused=True needs tensors on CUDA, not on {tensor.device.type}. Move them there, or leave fused out. "
            "To check the kernels slowly on the CPU, start Python with TRITON_INTERPRET=1."
        )
    if tensor.device.type == "cuda" and (torch.version.hip or torch.cuda.get_device_capability(tensor.device) < (8, 0)):
        raise InputError("fused=True needs an NVIDIA GPU of compute capability 8.0 or later. Leave fused out.")
    return launchers
