"""The rows of one rank of a process group, and what the ranks must agree on."""

import hashlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rbf_torch import distributed
from rbf_torch.data import Rows, distinct_rows
from rbf_torch.errors import InputError
from rbf_torch.fitting._streams import Batches, checked_batches, tile_activations
from rbf_torch.nn import RBFLayer, RBFNetwork

_MOST_ROWS_TO_SEARCH = 50_000


class Shard:
    """This process's batches. Without a group they are all the rows, and with one they may be none."""

    def __init__(self, batches: Batches, group: distributed.Group = None, one_shot: bool = False) -> None:
        self._batches, self.group, self.one_shot = batches, group, one_shot
        self.n_rows = 0  # in the last pass

    def batches(self, network: RBFNetwork) -> Iterator[Rows]:
        """One pass over checked rows, whose x holds the layer's items."""
        n_rows = 0
        for rows in checked_batches(network, self._batches):
            n_rows += len(rows)
            yield rows
        if n_rows == 0 and self.n_rows:
            raise InputError("The batches gave no rows when they were read again. Pass a list or a DataLoader.")
        if n_rows == 0 and self.group is None:
            raise InputError("x has no rows. Give it at least one.")
        self.n_rows = n_rows

    def activations(self, network: RBFNetwork, width: int = 0) -> Iterator[tuple[Any, Rows]]:
        """One pass over tiles of items, each with rows whose x is their activations."""
        for rows in self.batches(network):
            yield from tile_activations(network.layer, rows, width)

    def with_copies_merged(self, network: RBFNetwork, most_distinct: int | None) -> "Shard":
        """A weighted row for each group of copies, which gives the same head. Only one short batch is searched."""
        is_held = self.group is None and isinstance(self._batches, list) and len(self._batches) == 1
        if not is_held or self.n_rows > _MOST_ROWS_TO_SEARCH or not isinstance(network.layer, RBFLayer):
            return self
        (rows,) = self.batches(network)
        if most_distinct and len(distinct_rows(rows.x, most_distinct)) == most_distinct:
            return self
        weights = None if rows.weights is None else rows.weights.to(rows.x.device)
        rows = Rows(rows.x, rows.y.to(rows.x.device), weights)
        rows = (rows if weights is None else rows[weights > 0]).grouped(drop_copies=False)
        if rows.groups is None:
            return self
        rows = rows.merged()
        return Shard([(rows.x, rows.y, rows.weights)])

    def total_rows(self) -> int:
        """Of all ranks, in the last pass."""
        total = sum(distributed.gathered(self.n_rows, self.group))
        if total == 0:
            raise InputError("x has no rows on any rank. Give it at least one.")
        return total

    def joined(self, network: RBFNetwork) -> Rows:
        """The rows of all ranks, on the CPU. Only for about as many rows as there are centres."""
        with distributed.together(self.group):
            # A view would be sent with all that it is cut from.
            own = [[_cpu_copy(part) for part in (rows.x, rows.y, rows.weights)] for rows in self.batches(network)]
        xs, ys, weights = zip(
            *(batch for batches in distributed.gathered(own, self.group) for batch in batches), strict=True
        )
        x: Any = torch.cat(xs) if all(isinstance(x, Tensor) for x in xs) else [item for x in xs for item in x]
        if all(w is None for w in weights):
            return Rows(x, torch.cat(ys))
        filled = [y.new_ones(len(y)) if w is None else w for y, w in zip(ys, weights, strict=True)]
        return Rows(x, torch.cat(ys), torch.cat(filled))


def in_order_of_centers(rows: Rows, network: RBFNetwork) -> Rows | None:
    """The rows in the order of an `RBFLayer`'s centres, or None if they are not those centres."""
    mu = network.layer.mu.detach().cpu()
    labels = torch.cat([rows.x.cpu().to(mu.dtype), mu]).double().unique(dim=0, return_inverse=True)[1]
    of_rows, of_centers = labels[: len(rows)].sort(stable=True), labels[len(rows) :].sort(stable=True)
    return rows[of_rows.indices[of_centers.indices.argsort()]] if of_rows.values.equal(of_centers.values) else None


def require_same(network: RBFNetwork, settings: dict[str, Any], group: distributed.Group) -> None:
    """Sums over ranks mean nothing unless they are of one layer, for one problem."""
    if group is None:
        return
    head = network.head
    own = {"layer": _fingerprint(network), "head": (head.out_features, head.bias is not None), **settings}
    first, *others = distributed.gathered(own, group)
    for rank, theirs in enumerate(others, 1):
        for name in first:
            if theirs[name] != first[name]:
                fix = "Build it from one seed, or broadcast it." if name == "layer" else "Give all ranks the same."
                raise InputError(f"Ranks 0 and {rank} differ in their {name}. {fix}")


def _fingerprint(network: RBFNetwork) -> str:
    layer = network.layer
    kind = layer.basis if isinstance(layer, RBFLayer) else layer.similarity
    options = layer.normalize if isinstance(layer, RBFLayer) else layer.gamma
    name = kind if isinstance(kind, str) else getattr(kind, "__name__", type(kind).__name__)
    prototypes = getattr(layer, "prototypes", None)
    texts = [item for item in prototypes if isinstance(item, str)] if isinstance(prototypes, list) else []
    digest = hashlib.sha256(repr((name, options, layer.n_centers, layer.dtype, texts)).encode())
    for tensor in (*layer.parameters(), *layer.buffers()):
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()


def _cpu_copy(values: Any) -> Any:
    return values.to("cpu", copy=True) if isinstance(values, Tensor) else values
