"""A caller's rows or batches as checked tiles of a layer's activations."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rbf_torch import checks, ops
from rbf_torch.errors import InputError, warn
from rbf_torch.fitting._rows import Rows
from rbf_torch.nn import RBFLayer, RBFNetwork, SimilarityLayer

Batches = Iterable[Sequence[Any]]
Module = TypeVar("Module", bound=nn.Module)


def as_batches(x: Any, y: Any, sample_weight: Tensor | None) -> Batches:
    if y is not None:
        return [(x, y, sample_weight)]
    if hasattr(x, "shape") or not hasattr(x, "__iter__"):
        raise InputError("y is missing. Pass targets, or make x an iterable of (x, y) batches.")
    if sample_weight is not None:
        raise InputError("With batches, weights go into each batch: (x, y, sample_weight).")
    return x


def activations(network: RBFNetwork, batches: Batches, width: int = 0) -> Iterator[tuple[Any, Rows]]:
    """Tiles of items, each with rows whose x is their activations, for work that makes `width` numbers from each."""
    layer, device, seen = network.layer, network.layer.device, 0
    for batch in batches:
        if not isinstance(batch, Sequence) or isinstance(batch, str) or len(batch) not in (2, 3):
            raise InputError("Each batch must be a tuple (x, y) or (x, y, sample_weight).")
        if getattr(batch[0], "shape", ())[:1] == (0,):
            continue
        x = _checked_items(layer, batch[0], seen)
        y = checks.as_targets(batch[1], len(x), network.head.out_features, first_row=seen)
        weights = (
            None if len(batch) == 2 or batch[2] is None else checks.as_weights(batch[2], (len(x),), first_row=seen)
        )
        for tile in ops.row_tiles(len(x), max(width, layer.n_centers, *getattr(x, "shape", ())[1:]), device):
            items = x[tile].to(device) if isinstance(x, Tensor) else x[tile]
            yield items, Rows(layer(items), y[tile].to(device), None if weights is None else weights[tile].to(device))
        seen += len(x)
    if seen == 0:
        raise InputError("x has no rows. Give it at least one.")


def in_float64(module: Module) -> Module:
    device = next(iter([*module.parameters(), *module.buffers()])).device
    return copy.deepcopy(module).to(ops.solving_device(device)).double()


def warn_of_rounding(network: RBFNetwork, probes: Tensor, spread: float, cures: str) -> None:
    """If the network's dtype moves its predictions at some rows. `forward` cannot check this and still compile."""
    if network.layer.dtype == torch.float64 or len(probes) == 0:
        return
    exact = in_float64(network).predict(probes.to(ops.solving_device(probes.device)).double())
    rounding = float((network.predict(probes).to(exact.device) - exact).abs().max())
    if rounding > 1e-3 * spread > 0:
        warn(
            f"Rounding in {network.layer.dtype} moves this network's predictions by up to {rounding:.1g}. {cures}",
            depth=2,
        )


def _checked_items(layer: RBFLayer | SimilarityLayer, x: Any, first_row: int) -> Any:
    if isinstance(layer, RBFLayer):
        return checks.as_rows("x", x, layer.in_features, first_row=first_row)
    items = checks.as_items("x", x)
    if isinstance(items, Tensor):
        checks.require_finite("x", items.reshape(len(items), -1), first_row=first_row)
    return items
