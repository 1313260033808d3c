"""Matrix products that keep float32's digits, whatever autocast and torch's precision settings say.

A distance is a difference of large products, and so is the output of a solved head. TF32 and bfloat16 would turn both
to noise. The settings belong to the user and to every thread, so they are only read.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from rbf_torch.ops._devices import without_autocast
from rbf_torch.ops._precision import products_are_rounded

_BITS_THAT_TF32_DROPS = 13


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` to the precision of their dtype."""
    with without_autocast(a.device):
        return product(a, b)


def product(a: Tensor, b: Tensor) -> Tensor:
    """`matmul`, for where autocast is already off."""
    if not is_rounded(a):
        return a @ b
    return _in_float64(a, b) if a.is_cpu else _in_pieces(a, b)


def add_product(start: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`start + matmul(a, b)` for two matrices or two batches of them, in one operation where that is precise."""
    with without_autocast(a.device):
        if is_rounded(a):
            return start + product(a, b)
        return (torch.addmm if a.ndim == 2 else torch.baddbmm)(start, a, b)


def apply_head(head: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
    """`head(z)` for an `nn.Linear`, with its hooks, to the precision of its dtype. Autocast must be off."""
    if not is_rounded(z):
        return head(z)
    with _PreciseLinear():
        return head(z)


def is_rounded(factor: Tensor) -> bool:
    """Whether torch's own product might round a factor like this one."""
    return factor.dtype == torch.float32 and products_are_rounded()


def _in_float64(a: Tensor, b: Tensor) -> Tensor:
    """For the CPU, where that takes only twice as long, and where the rounding may be to bfloat16."""
    return (a.double() @ b.double()).float()


def _in_pieces(a: Tensor, b: Tensor) -> Tensor:
    """One TF32 product of three times the length. Most GPUs are 32 to 64 times slower in float64.

    On the way back both pieces of the other factor take part, so only the incoming gradient is rounded.
    """
    (a_high, a_low), (b_high, b_low) = _pieces(a), _pieces(b)
    # An infinite square takes part only once, as it does in the plain product.
    rows, columns = [a_low, _finite(a_high), a_high], [_finite(b_high), b_low, b_high]
    return torch.cat(rows, -1) @ torch.cat(columns, max(b.ndim - 2, 0))


def _pieces(factor: Tensor) -> tuple[Tensor, Tensor]:
    """The leading bits, which TF32 holds exactly and which carry the gradient, and the rest."""
    values = factor.detach()
    # Added to a large multiple of itself, a number loses its last bits. The multiple is exact, so a compiler that
    # fuses it with the sum changes nothing. Where it overflows, the number stays in one piece.
    multiple = values * 2.0**_BITS_THAT_TF32_DROPS
    low = _finite(values - (multiple + values - multiple))
    return factor - low, low


def _finite(values: Tensor) -> Tensor:
    return values.nan_to_num(0.0, 0.0, 0.0)


class _PreciseLinear(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_linear if function is functional.linear else function)(*args, **(kwargs or {}))


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    outputs = product(input, weight.mT)
    return outputs if bias is None else outputs + bias
