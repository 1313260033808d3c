"""A caller's rows or batches as checked tiles of a layer's activations."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rbf_torch import checks, ops
from rbf_torch.data import Rows
from rbf_torch.errors import InputError, warn
from rbf_torch.nn import RBFLayer, RBFNetwork, SimilarityLayer, as_input, undisturbed

Batches = Iterable[Sequence[Any]]
Module = TypeVar("Module", bound=nn.Module)

_BACKBONE_BATCH = 256  # rows; nothing tells how much memory a backbone takes for each
_MOST_KEPT_FEATURES = 2**24  # numbers


def as_batches(x: Any, y: Any, sample_weight: Tensor | None, *, for_backbone: bool = False) -> Batches:
    if y is not None and checks.count_rows(x) == 0:
        if n_targets := checks.as_tensor("y", y).numel():
            raise InputError(f"x has no rows but y has {n_targets} value(s). Give one target for each row.")
        return []
    if y is not None and for_backbone:
        x, y = checks.as_items("x", x), checks.as_tensor("y", y)
        checks.as_targets(y, len(x))
        weights = None if sample_weight is None else checks.as_weights(sample_weight, (len(x),))
        cuts = (slice(start, start + _BACKBONE_BATCH) for start in range(0, len(x), _BACKBONE_BATCH))
        return [(x[cut], y[cut], None if weights is None else weights[cut]) for cut in cuts]
    if y is not None:
        return [(x, y, sample_weight)]
    if hasattr(x, "shape") or not hasattr(x, "__iter__"):
        raise InputError("y is missing. Pass targets, or make x an iterable of (x, y) batches.")
    if sample_weight is not None:
        raise InputError("With batches, weights go into each batch: (x, y, sample_weight).")
    return x


class BehindBackbone:
    """Batches whose x has been through a backbone in evaluation mode. Few features are kept for a second pass."""

    def __init__(self, backbone: nn.Module, batches: Batches, layer: RBFLayer | SimilarityLayer) -> None:
        if not isinstance(backbone, nn.Module):
            raise InputError(f"backbone must be a torch.nn.Module, not {type(backbone).__name__}. Wrap it in one.")
        if any(module is layer for module in backbone.modules()):
            raise InputError("The backbone holds the network's own layer. Pass only the part in front of the network.")
        self._backbone, self._batches, self._layer = backbone, batches, layer
        self._kept: list[Sequence[Any]] | None = None

    def __iter__(self) -> Iterator[Sequence[Any]]:
        if self._kept is not None:
            yield from self._kept
            return
        kept, n_rows, n_numbers = list[Sequence[Any]](), 0, 0
        for x, *rest in _with_rows(self._batches):
            # Entered for each batch, since an error in the caller would leave a generator's context open.
            with undisturbed(self._backbone, evaluating=True):
                features = self._backbone(as_input(self._backbone, x))
            features = _checked_items(self._layer, features, n_rows, "The backbone's output")
            n_rows += len(features)
            n_numbers += features.numel() if isinstance(features, Tensor) else _MOST_KEPT_FEATURES + 1
            if n_numbers <= _MOST_KEPT_FEATURES:
                kept.append((features.clone(), *rest))  # a view, such as a first token, would hold all it is cut from
            yield features, *rest
        self._kept = kept if n_numbers <= _MOST_KEPT_FEATURES else None


def activations(network: RBFNetwork, batches: Batches, width: int = 0) -> Iterator[tuple[Any, Rows]]:
    """Tiles of items, each with rows whose x is their activations, for work that makes `width` numbers from each."""
    is_empty = True
    for rows in checked_batches(network, batches):
        is_empty = False
        yield from tile_activations(network.layer, rows, width)
    if is_empty:
        raise InputError("x has no rows. Give it at least one.")


def checked_batches(network: RBFNetwork, batches: Batches) -> Iterator[Rows]:
    """Each batch that has rows. Its x holds the layer's items, which may be a list."""
    n_outputs, seen = network.head.out_features, 0
    for batch in _with_rows(batches):
        x = _checked_items(network.layer, batch[0], seen)
        y = checks.as_targets(_one_hot_if_classes(batch[1], n_outputs), len(x), n_outputs, first_row=seen)
        weights = (
            None if len(batch) == 2 or batch[2] is None else checks.as_weights(batch[2], (len(x),), first_row=seen)
        )
        yield Rows(x, y, weights)
        seen += len(x)


def tile_activations(layer: RBFLayer | SimilarityLayer, rows: Rows, width: int = 0) -> Iterator[tuple[Any, Rows]]:
    x, weights, device = rows.x, rows.weights, layer.device
    for tile in ops.row_tiles(len(x), max(width, layer.n_centers, *getattr(x, "shape", ())[1:]), device):
        items = x[tile].to(device) if isinstance(x, Tensor) else x[tile]
        yield items, Rows(layer(items), rows.y[tile].to(device), None if weights is None else weights[tile].to(device))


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
        warn(f"Rounding in {network.layer.dtype} moves this network's predictions by up to {rounding:.1g}. {cures}")


def _with_rows(batches: Batches) -> Iterator[Sequence[Any]]:
    for batch in batches:
        if not isinstance(batch, Sequence) or isinstance(batch, str) or len(batch) not in (2, 3):
            raise InputError("Each batch must be a tuple (x, y) or (x, y, sample_weight).")
        if not hasattr(batch[0], "ndim") or checks.count_rows(batch[0]) != 0:
            yield batch


def _one_hot_if_classes(y: Any, n_outputs: int) -> Tensor:
    y = checks.as_tensor("y", y)
    if y.ndim != 1 or y.is_floating_point() or n_outputs == 1:
        return y
    labels = checks.as_class_numbers(y, n_outputs)
    return torch.zeros(len(y), n_outputs, device=y.device).scatter_(1, labels[:, None], 1.0)


def _checked_items(layer: RBFLayer | SimilarityLayer, x: Any, first_row: int, name: str = "x") -> Any:
    if isinstance(layer, RBFLayer):
        return checks.as_rows(name, x, layer.in_features, first_row=first_row)
    items = checks.as_items(name, x)
    if isinstance(items, Tensor):
        checks.require_finite(name, items.reshape(len(items), -1), first_row=first_row)
    return items
