"""Whether modules still hold what they held, so that what was worked out from them still counts."""

from itertools import chain
from typing import Any

import numpy as np
from torch import Tensor, nn


class Snapshot:
    """Of modules on the CPU. It compares contents, since torch counts no edit through `.data` or numpy."""

    def __init__(self, *modules: nn.Module) -> None:
        self._modules = modules
        owners = [owner for module in modules for owner in module.modules()]
        self._children = [(owner, name, child) for owner in owners for name, child in owner.named_children()]
        self._tensors = [
            (owner, name, _Contents(tensor))
            for owner in owners
            for name, tensor in chain(owner.named_parameters(recurse=False), owner.named_buffers(recurse=False))
        ]

    def is_of(self, *modules: nn.Module) -> bool:
        find = nn.Module.__getattr__  # `getattr` would first fail in the usual places, at three times the cost
        try:
            return (
                modules == self._modules
                and all(find(owner, name) is child for owner, name, child in self._children)
                and all(contents.are_of(find(owner, name)) for owner, name, contents in self._tensors)
            )
        except AttributeError:  # it is gone
            return False


class _Contents:
    def __init__(self, tensor: Tensor) -> None:
        # The view keeps its memory alive, so no later tensor can have the same address.
        self._place, view = (tensor.data_ptr(), tensor.stride()), tensor.numpy(force=True)
        self._view = view.T if view.flags.f_contiguous else view
        self._bytes = bytearray(self._view.tobytes())

    def are_of(self, tensor: Any) -> bool:
        is_there = tensor is not None and (tensor.data_ptr(), tensor.stride()) == self._place
        return is_there and self._bytes == np.ascontiguousarray(self._view).data
