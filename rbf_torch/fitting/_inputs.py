"""What a caller passes as x, y and sample_weight, as checked `Rows`: all in memory, or in passes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from rbf_torch import checks, distributed, ops
from rbf_torch.data import Batch, Rows, Source, parse_batch
from rbf_torch.errors import InputError
from rbf_torch.fitting._layers import Layer
from rbf_torch.nn import RBFLayer, RBFNetwork, as_input, undisturbed
from rbf_torch.solvers import require_memory
from rbf_torch.task import TASKS, Classification

_BACKBONE_BATCH = 256  # rows; nothing tells how much memory a backbone takes for each
_MOST_KEPT_FEATURES = 2**24  # numbers


def checked_rows(
    x: Any, y: Any, task: str, sample_weight: Any = None, copies: Any = None
) -> tuple[Rows, Tensor | None]:
    """The rows of positive weight and, for classification, the label of each column of their targets."""
    checks.require_choice("task", task, TASKS)
    x = checks.as_rows("x", x)
    targets, classes = ops.moved(checks.as_targets(y, len(x)), x.device), None
    if task == "classification":
        if targets.shape[1] == 1:
            classes, labels = ops.moved(checks.as_tensor("y", y), x.device).flatten().unique(return_inverse=True)
        elif (targets > 0).sum(1).eq(1).all():
            classes, labels = torch.arange(targets.shape[1], device=x.device), targets.argmax(1)
        else:
            raise InputError("For classification, y must be labels of shape (rows,), or have one 1 in each row.")
        if (labels == labels[0]).all():
            raise InputError(f"y has a single class, {classes[labels[0]].item()}. Add rows of another class.")
        require_memory(1, len(classes), x.device)
        targets = Classification(len(classes)).encode(labels, x.dtype)
    rows = Rows(x, targets)
    if copies is not None:
        copies = checks.as_tensor("copies", copies).cpu()
        if copies.shape != (len(x),):
            raise InputError(f"copies has shape {tuple(copies.shape)}. Give a number for each of the {len(x):,} rows.")
        rows = rows.in_groups(copies.unique(return_inverse=True)[1])
    if sample_weight is not None:
        weights = checks.as_weights(sample_weight, (len(x),)).to(x)
        checks.require_some_weight(weights.sum())
        rows = replace(rows, weights=weights)[weights > 0]
    return rows, classes


def checked_source(network: RBFNetwork, batches: Iterable[Any]) -> Source:
    """Batches as rows that suit the network. With several outputs, a vector of integers is class numbers."""
    n_outputs = network.head.out_features

    def as_rows(batch: Batch, first_row: int) -> Rows:
        x, y = _checked_items(network.layer, batch.x, first_row), checks.as_tensor("y", batch.y)
        if y.ndim == 1 and not y.is_floating_point() and n_outputs > 1:
            y = Classification(n_outputs).encode(checks.as_class_numbers(y, n_outputs), torch.float32)
        y = checks.as_targets(y, len(x), n_outputs, first_row=first_row)
        if batch.weights is None:
            return Rows(x, y)
        return Rows(x, y, checks.as_weights(batch.weights, (len(x),), first_row=first_row))

    return Source(batches, as_rows, needs_y=True)


@dataclass(frozen=True)
class Shard:
    """This process's rows, and what is known of all ranks' before they are read. Without a group it has them all."""

    source: Iterable[Rows]
    n_rows: int | None  # None for batches
    group: distributed.Group = None
    can_reread: bool = True
    is_dear_to_reread: bool = False
    is_one_batch: bool = False

    @classmethod
    def of(
        cls,
        network: RBFNetwork,
        x: Any,
        y: Any,
        sample_weight: Any,
        backbone: nn.Module | None,
        group: distributed.Group,
    ) -> Self:
        """From the arguments of `fit_ridge`."""
        with distributed.together(group):
            batches = _as_batches(x, y, sample_weight, for_backbone=backbone is not None)
            can_reread = not isinstance(batches, Iterator)
            count = checks.count_rows(x) if y is not None or (isinstance(x, list) and not x) else None
            if backbone is not None:
                batches = _BehindBackbone(backbone, batches, network.layer)
        rereadable, counts = zip(*distributed.gathered((can_reread, count), group), strict=True)
        n_rows = None if None in counts else sum(counts)
        return cls(
            checked_source(network, batches),
            n_rows,
            group,
            can_reread=all(rereadable),
            is_dear_to_reread=backbone is not None or n_rows is None,  # batches may come from a disk
            is_one_batch=group is None and isinstance(batches, list) and len(batches) == 1,
        )


def _as_batches(x: Any, y: Any, sample_weight: Tensor | None, *, for_backbone: bool) -> Iterable[Any]:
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


class _BehindBackbone:
    """Batches whose x has been through a backbone in evaluation mode. Few features are kept for a second pass."""

    def __init__(self, backbone: nn.Module, batches: Iterable[Any], layer: Layer) -> None:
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
        for batch in self._batches:
            x, *rest = parse_batch(batch, needs_y=True)
            if hasattr(x, "ndim") and checks.count_rows(x) == 0:
                continue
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


def _checked_items(layer: Layer, x: Any, first_row: int, name: str = "x") -> Any:
    if isinstance(layer, RBFLayer):
        return checks.as_rows(name, x, layer.in_features, first_row=first_row)
    items = checks.as_items(name, x)
    if isinstance(items, Tensor):
        checks.require_finite(name, items.reshape(len(items), -1), first_row=first_row)
    return items
