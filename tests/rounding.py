"""TF32 and bfloat16 products without a GPU, and the ways in which a user turns them on."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten, backends = torch.ops.aten, torch.backends
# The places of each product's two factors among its arguments.
FACTORS = dict.fromkeys([aten.mm, aten.bmm, aten.mv, aten.dot, aten.convolution], (0, 1))
FACTORS |= dict.fromkeys([aten.addmm, aten.addmm_, aten.baddbmm, aten.baddbmm_, aten.addmv, aten.addmv_], (1, 2))
DROPPED_BITS = {"tf32": 13, "bf16": 16}

SETTINGS = {
    "highest": lambda: None,
    "high": lambda: torch.set_float32_matmul_precision("high"),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "allow_tf32": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "cuda tf32": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
    "all tf32": lambda: setattr(backends, "fp32_precision", "tf32"),
    "all bf16": lambda: setattr(backends, "fp32_precision", "bf16"),
    "oneDNN's convolutions": lambda: setattr(backends.mkldnn.conv, "fp32_precision", "bf16"),
}
SWITCHES = backends, backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv


def precisions():
    return [switch.fp32_precision for switch in SWITCHES]


@contextmanager
def lowered(setting):
    """Fails if the work inside leaves another setting behind."""
    before = precisions()
    SETTINGS[setting]()
    try:
        chosen = precisions()
        yield
        assert precisions() == chosen
    finally:
        torch.set_float32_matmul_precision("highest")
        for switch, precision in zip(SWITCHES, before, strict=True):
            switch.fp32_precision = precision


class Rounding(TorchDispatchMode):
    """Rounds the factors of float32 products as far as torch's settings allow at that moment.

    Attributes:
        n_rounded: The products whose factors were rounded.
    """

    n_rounded = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        places = FACTORS.get(operator.overloadpacket, ())
        if places and args[0].dtype == torch.float32 and (n_bits := _dropped_bits(operator, args[0])):
            self.n_rounded += 1
            args = [_rounded(arg, n_bits) if place in places else arg for place, arg in enumerate(args)]
        return operator(*args, **kwargs or {})


def _dropped_bits(operator, factor):
    of_onednn = backends.mkldnn.conv if operator.overloadpacket is aten.convolution else backends.mkldnn.matmul
    return DROPPED_BITS.get((of_onednn if factor.is_cpu else backends.cuda.matmul).fp32_precision, 0)


def _rounded(factor, n_bits):
    return ((factor.contiguous().view(torch.int32) + 2 ** (n_bits - 1)) & -(2**n_bits)).view(torch.float32)
