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
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()
