"""Whether the user has let torch round the factors of float32 products, to TF32 or bfloat16."""

import torch

_ROUNDED = ("tf32", "bf16")


def products_are_rounded() -> bool:
    """On any device. `torch.set_float32_matmul_precision` speaks for them all."""
    if torch.compiler.is_compiling():
        from rbf_torch.ops._precision_when_compiled import constant  # it loads the compiler, which is slow

        return constant(_products_are_rounded)
    return _products_are_rounded()


def cpu_convolutions_are_rounded() -> bool:
    return torch.backends.mkldnn.conv.fp32_precision in _ROUNDED  # type: ignore[attr-defined]


def _products_are_rounded() -> bool:
    # These two reflect every way to lower the precision. The older getters raise an error after the newer setters.
    cuda, onednn = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    return cuda.fp32_precision in _ROUNDED or onednn.fp32_precision in _ROUNDED
