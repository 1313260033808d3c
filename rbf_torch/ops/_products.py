"""The matrix product under every distance."""

import torch
from torch import Tensor
from torch.nn import functional

# On AMD processors MKL, which is behind torch's `mm`, runs at about half of oneDNN's float32 speed.
_ONEDNN_IS_FASTER = (
    torch.backends.mkl.is_available()
    and torch.backends.mkldnn.is_available()
    and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
)


def inner_products(a: Tensor, b: Tensor) -> Tensor:
    """Every row of a (..., n, d) times every row of b (..., m, d), as (..., n, m)."""
    if onednn_is_faster(a) and _suits_onednn(a, b):
        return onednn_products(a.flatten(end_dim=-2), b.flatten(end_dim=-2)).view(*a.shape[:-1], -1)
    return a @ b.mT


def onednn_is_faster(tensor: Tensor) -> bool:
    """Whether large products of tensors like this one are best left to oneDNN."""
    return _ONEDNN_IS_FASTER and (tensor.device.type, tensor.dtype) == ("cpu", torch.float32)


def _suits_onednn(a: Tensor, b: Tensor) -> bool:
    """oneDNN pays for each new shape, so only large products outside autograd and tracing go there."""
    return (
        not torch.compiler.is_compiling()
        and not torch.is_grad_enabled()
        and not torch.jit.is_tracing()
        and a.ndim >= b.ndim
        and b.shape[:-2].numel() == 1
        and min(a.shape[:-1].numel(), b.shape[-2]) >= 128
        and a.shape[-1] >= 64
    )


def onednn_products(a: Tensor, b: Tensor) -> Tensor:
    # A dilated, channels-last 1×1 convolution is the public way to oneDNN's matrix product.
    image = a.contiguous()[None, :, None].permute(0, 3, 1, 2)
    return functional.conv2d(image, b[:, :, None, None], dilation=2).permute(0, 2, 3, 1).reshape(len(a), -1)
