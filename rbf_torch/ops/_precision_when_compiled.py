"""torch.compile cannot trace the precision settings. It reads them once, and compiles again when CUDA's changes."""

from collections.abc import Callable

import torch


@torch.compiler.assume_constant_result
def constant(read: Callable[[], bool]) -> bool:
    return read()
