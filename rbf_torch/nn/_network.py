"""The layer with a linear head."""

import torch
from torch import Tensor, nn

from rbf_torch import checks, ops
from rbf_torch.nn._layer import RBFLayer


class RBFNetwork(nn.Module):
    """h(x) = Σ_m β_m·z_m(x) + b, mapping (..., d) to (..., out_features).

    Attributes:
        layer: The `RBFLayer`.
        head: An `nn.Linear` on the layer's device, in its dtype.

    >>> network = RBFNetwork(RBFLayer(3, 16), 2)
    >>> network.predict(torch.zeros(5, 3)).shape, network.beta.shape
    (torch.Size([5, 2]), torch.Size([16, 2]))
    """

    def __init__(self, layer: RBFLayer, out_features: int, *, bias: bool = True) -> None:
        super().__init__()
        checks.require_count("out_features", out_features)
        self.layer = layer
        self.head = nn.Linear(layer.n_centers, out_features, bias, layer.mu.device, layer.mu.dtype)

    @property
    def beta(self) -> Tensor:
        """A view of the head's weights, of shape (M, out_features)."""
        return self.head.weight.mT

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layer(x))

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        """`forward` without gradients, in tiles. x may be on any device, and the result joins it there."""
        x = checks.as_tensor("x", x)
        weight = self.head.weight
        if x.ndim < 2 or x.numel() == 0:
            return self(x.to(weight.device)).to(x.device)
        rows = x.flatten(end_dim=-2)
        outputs = torch.empty(len(rows), len(weight), dtype=weight.dtype, device=x.device)
        for tile in ops.row_tiles(len(rows), max(self.layer.mu.shape), weight.device):
            outputs[tile] = self(rows[tile].to(weight.device)).to(x.device)
        return outputs.unflatten(0, x.shape[:-1])
