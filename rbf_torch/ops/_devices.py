"""What differs between devices, other than speed."""

from contextlib import AbstractContextManager, nullcontext

import torch


def wide_dtype(device: torch.device) -> torch.dtype:
    """The most precise dtype on the device. Apple's MPS has no float64."""
    return torch.float32 if device.type == "mps" else torch.float64


def solving_device(device: torch.device) -> torch.device:
    """Where float64 work runs for tensors on the device."""
    return device if wide_dtype(device) == torch.float64 else torch.device("cpu")


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    """Distances are differences of large products, which half precision would turn to noise."""
    # torch 2.11 cannot compile the question of whether a device has autocast.
    kind = device.type
    has_autocast = kind != "meta" if torch.compiler.is_compiling() else torch.amp.is_autocast_available(kind)
    if has_autocast and torch.is_autocast_enabled(kind):
        return torch.autocast(kind, enabled=False)
    return nullcontext()
