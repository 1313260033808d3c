"""A layer with a linear head."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rbf_torch import checks, ops
from rbf_torch.errors import InputError
from rbf_torch.nn._layer import RBFLayer
from rbf_torch.nn._similarity_layer import SimilarityLayer


class RBFNetwork(nn.Module):
    """h(x) = Σ_m β_m·z_m(x) + b, mapping (..., d) to (..., out_features).

    Attributes:
        layer: The `RBFLayer` or `SimilarityLayer`.
        head: An `nn.Linear` on the layer's device, in its dtype.

    >>> network = RBFNetwork(RBFLayer(3, 16), 2)
    >>> network.predict(torch.zeros(5, 3)).shape, network.beta.shape
    (torch.Size([5, 2]), torch.Size([16, 2]))
    """

    layer: Any

    def __init__(self, layer: RBFLayer | SimilarityLayer, out_features: int, *, bias: bool = True) -> None:
        super().__init__()
        checks.require_count("out_features", out_features)
        self.layer = layer
        self.head = nn.Linear(layer.n_centers, out_features, bias, layer.device, layer.dtype)

    @property
    def beta(self) -> Tensor:
        """A view of the head's weights, of shape (M, out_features)."""
        return self.head.weight.mT

    def forward(self, x: Any) -> Tensor:
        layer, head = self.layer, self.head
        # A solved head sums large terms of both signs, so it too is kept out of half precision.
        with ops.without_autocast(layer.device):
            # With no bias, the sign of the output far from all centres lies in activations too small for a float.
            return head(layer(x, keep_ratios=True) if head.bias is None and isinstance(layer, RBFLayer) else layer(x))

    @torch.no_grad()
    def predict(self, x: Any, *, fused: bool | None = None) -> Tensor:
        """`forward` without gradients, in tiles. x may be on any device, and the result joins it there.

        `fused=True` asks for the Triton kernel, which needs a Gaussian `RBFLayer` in float32 on CUDA, without
        `normalize`.
        """
        if fused:
            return self._fused_predict(checks.as_tensor("x", x), fused)
        if isinstance(self.layer, SimilarityLayer):
            return self._in_tiles(self, checks.as_items("x", x, may_be_empty=True))
        x = checks.as_tensor("x", x)
        if x.ndim < 2 or x.numel() == 0:
            return self(x.to(self.layer.device)).to(x.device)
        return self._in_tiles(self, x.flatten(end_dim=-2)).unflatten(0, x.shape[:-1])

    def _fused_predict(self, x: Tensor, fused: bool) -> Tensor:
        layer, bias = self.layer, self.head.bias
        is_plain = type(self).forward is RBFNetwork.forward and type(layer).forward is RBFLayer.forward
        if not is_plain or layer.basis != "gaussian" or layer.normalize:
            raise InputError(
                "fused=True needs a plain RBFNetwork on an RBFLayer with basis='gaussian' and normalize=False. "
                "Leave fused out for this model."
            )
        layer.require_width(x)
        rows, geometry = x.reshape(-1, x.shape[-1]), (layer.mu, layer.gamma, layer.projection)
        outputs = torch.empty(len(rows), self.head.out_features, dtype=layer.dtype, device=x.device)
        for tile in ops.row_tiles(len(rows), rows.shape[1] + outputs.shape[1], layer.device):
            part = ops.gaussian_product(rows[tile].to(layer.device), *geometry, self.beta, fused=fused)
            outputs[tile] = (part if bias is None else part.add_(bias)).to(x.device)
        return outputs.view(*x.shape[:-1], outputs.shape[1])

    def _in_tiles(self, forward: Callable[[Any], Tensor], items: Tensor | list[Any]) -> Tensor:
        weight, is_tensor = self.head.weight, isinstance(items, Tensor)
        device = getattr(items, "device", weight.device)
        outputs = torch.empty(len(items), len(weight), dtype=weight.dtype, device=device)
        for tile in ops.row_tiles(len(items), max(weight.shape[1], *getattr(items, "shape", [])[1:], 1), weight.device):
            part: Any = items[tile]
            outputs[tile] = forward(part.to(weight.device) if is_tensor else part).to(device)
        return outputs
