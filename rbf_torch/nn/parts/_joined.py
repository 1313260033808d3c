"""The units of several parts as one layer, under one linear head."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from rbf_torch import checks, ops
from rbf_torch.errors import InputError
from rbf_torch.nn._network import RBFNetwork
from rbf_torch.nn.parts._columns import Columns
from rbf_torch.nn.parts._full import FullUnits
from rbf_torch.nn.parts._grown import GrownUnits
from rbf_torch.nn.parts._large import LargeUnits, SmoothUnits
from rbf_torch.nn.parts._linear import LinearUnits, RankUnits
from rbf_torch.nn.parts._members import MemberUnits
from rbf_torch.nn.parts._quick import QuickNetwork
from rbf_torch.nn.parts._units import Units

PARTS: dict[str, type[Units]] = {
    units.kind: units for units in (LinearUnits, RankUnits, MemberUnits, FullUnits, GrownUnits, LargeUnits, SmoothUnits)
}


class _NotOneLayer(InputError, AttributeError):
    """Also an AttributeError, for `hasattr`."""


class JoinedLayer(nn.Module):
    """Maps (..., d) to the activations (..., M) of all its parts' units, side by side.

    Attributes:
        columns: Reads the inputs, once for all parts.
        parts: The `Units`. `counts` says how many each has.
    """

    def __init__(self, columns: Columns, parts: Iterable[Units]) -> None:
        super().__init__()
        self.columns = columns
        self.parts: Sequence[Units] = nn.ModuleList(parts)  # type: ignore[assignment]
        self.counts = [part.count(columns) for part in self.parts]
        self.in_features, self.n_centers = len(columns.typical), sum(self.counts)

    @classmethod
    def from_state(cls, kinds: Sequence[str], state: Mapping[str, Tensor]) -> Self:
        """From the parts' kinds and the layer's `state_dict`."""

        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}

        parts = [PARTS[kind](under(f"parts.{number}.")) for number, kind in enumerate(kinds)]
        return cls(Columns(under("columns.")), parts)

    @property
    def device(self) -> torch.device:
        return self.columns.typical.device

    @property
    def dtype(self) -> torch.dtype:
        return self.columns.ranks.knots.dtype

    @property
    @torch.no_grad()
    def mu(self) -> Tensor:
        """(M, d): for each unit, an x at which it is about as large as it gets. It is worked out, not stored."""
        return torch.cat([self.columns.inputs(part.centers(self.columns)) for part in self.parts])

    def forward(self, x: Tensor) -> Tensor:
        x = checks.as_features("x", x, self.in_features, self.device)
        cells = self.columns(x.reshape(-1, self.in_features))
        with ops.without_autocast(self.device):
            z = torch.cat([part(self.columns, cells) for part in self.parts], 1)
        return z.view(*x.shape[:-1], self.n_centers)

    def weighted_sum(self, x: Tensor, weight: Tensor) -> Tensor:
        """`self(x) @ weight.T` for x (N, d) and weight (out, M), without holding all the activations."""
        cells = self.columns(checks.as_features("x", x, self.in_features, self.device))
        with ops.without_autocast(self.device):
            betas = zip(self.parts, weight.mT.contiguous().split(self.counts), strict=True)
            return torch.stack([part.weighted_sum(self.columns, cells, beta) for part, beta in betas]).sum(0)

    def __getattr__(self, name: str) -> Any:
        if name in ("gamma", "log_gamma", "widths", "basis", "projection", "normalize", "prototypes"):
            raise _NotOneLayer(
                f"A blend has several kinds of unit, and so no single {name}. "
                "For one RBFLayer, fit with --centers N, or with --method ridge or gradient."
            )
        return super().__getattr__(name)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, n_centers={self.n_centers}"


class JoinedNetwork(RBFNetwork):
    """An `RBFNetwork` on a `JoinedLayer`. In `predict`, each part works in tiles that suit it.

    On the CPU, `predict` keeps what does not depend on the rows, until any tensor changes. Copies and files omit that.
    """

    layer: JoinedLayer
    _quick: QuickNetwork | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_quick"}

    def _predict(self, x: Any, fused: bool | None) -> Tensor:
        layer, head, quick = self.layer, self.head, self._quick
        if fused or not QuickNetwork.suits(x, layer, head):
            return super()._predict(x, fused)
        if quick is None or not quick.snapshot.is_of(layer, head):
            self._quick = quick = QuickNetwork(layer, head)  # threads may each make one, which needs no lock
        return quick(x)

    def _in_tiles(self, forward: Callable[[Any], Tensor], items: Any) -> Tensor:
        tiles, layer = ops.row_tiles(len(items), 4 * items.shape[1], self.layer.device), self.layer
        sums = [layer.weighted_sum(ops.moved(items[tile], layer.device), self.head.weight) for tile in tiles]
        return (torch.cat(sums) + (0 if self.head.bias is None else self.head.bias)).to(items.device)
