"""A table's model as an ONNX graph, from the table's own numbers to the prediction."""

import copy
import json
import logging
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rbf_torch import ops
from rbf_torch.errors import InputError
from rbf_torch.nn import Interpolant, Model, NearestNeighbors, RBFNetwork, RowNetwork
from rbf_torch.nn.parts import RARE_LEVEL
from rbf_torch.tables.cells import Notation
from rbf_torch.tables.columns import (
    FARTHEST,
    PERIODS,
    Classes,
    DateColumn,
    Encoding,
    Feature,
    NumberColumn,
    StringColumn,
    TextColumn,
    Values,
    spans,
)

_SPARE_NEIGHBORS = 32


def as_onnx(model: Model, encoding: Encoding) -> bytes:
    """The input `x` is float64 (N, columns), with NaN for a gap, a category's number, and a date's days since 1970."""
    if isinstance(encoding.features[0], StringColumn):
        raise InputError("ONNX has no distance between strings, so this model cannot be exported. Use predict.")
    try:
        import onnx
        from onnxscript import optimizer
    except ImportError as error:
        raise InputError("Exporting needs two more packages. Run: pip install onnx onnxscript") from error

    classes = encoding.target if isinstance(encoding.target, Classes) else None
    log = logging.getLogger("torch.onnx")
    level = log.level
    try:
        log.setLevel(logging.ERROR)  # it speaks of torchvision and of its own internals
        with warnings.catch_warnings(action="ignore"), torch.enable_grad():
            program: Any = torch.onnx.export(
                _Graph(model, encoding).eval(),
                (torch.zeros(2, len(encoding.features), dtype=torch.float64),),
                input_names=["x"],
                output_names=["class_number", "probabilities"] if classes else ["prediction"],
                dynamic_shapes=[{0: torch.export.Dim("rows")}],
                optimize=False,  # its rewrites would drop a scale that is nearly 1, or a mean that is nearly 0
                verbose=False,
            )
    finally:
        log.setLevel(level)
    optimizer.inline(program.model)
    optimizer.fold_constants(program.model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(program.model)
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    about = {
        "columns": [feature.name for feature in encoding.features],
        "categories": {f.name: [*f.categories, *f.rare] for f in encoding.features if isinstance(f, TextColumn)},
        "dates": [feature.name for feature in encoding.features if isinstance(feature, DateColumn)],
    }
    if classes:
        about["labels"] = classes.labels
        labels = onnx.numpy_helper.from_array(classes.decode(np.eye(classes.width)), "labels")
        proto.graph.initializer.append(labels)
        proto.graph.node.append(onnx.helper.make_node("Gather", ["labels", "class_number"], ["prediction"]))
        proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("prediction", labels.data_type, ["rows"]))
    onnx.helper.set_model_props(proto, {name: json.dumps(value) for name, value in about.items()})
    return proto.SerializeToString()


class _Graph(nn.Module):
    """Without loops over tiles or branches on values, which a graph cannot hold."""

    def __init__(self, model: Model, encoding: Encoding) -> None:
        super().__init__()
        self.model, self.target = copy.deepcopy(model).cpu(), encoding.target
        inputs = [(column, *fields) for column, feature in enumerate(encoding.features) for fields in _inputs(feature)]
        by_field = torch.tensor(inputs, dtype=torch.float64).mT.clone()
        columns, self.codes, self.fills, self.means, self.scales = by_field[:5]
        self.lows, self.highs, self.periods, self.phases = by_field[5:]
        self.columns, self.has_cycles = columns.long(), bool(self.periods.any())
        # The first input of a column of text also holds the number of a rare category.
        self.last_codes, self.rare_steps = torch.zeros(2, len(columns), dtype=torch.float64).unbind()
        for feature, span in zip(encoding.features, spans(encoding.features), strict=True):
            if isinstance(feature, TextColumn) and feature.rare:
                self.last_codes[span.start], self.rare_steps[span.start] = feature.width - 1, RARE_LEVEL
        self.turn = torch.tensor([2 * np.pi], dtype=torch.float64)
        self.is_number = torch.tensor([isinstance(encoding.features[column], NumberColumn) for column in self.columns])
        self.missing = [torch.tensor([mark]) for mark in Notation(remembered=encoding.conventions).missing_numbers()]
        if isinstance(self.target, Values):
            # As tensors, because the exporter rounds Python's numbers to float32.
            self.to_units = torch.tensor([self.target.scale, self.target.mean], dtype=torch.float64)

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        x = x.index_select(1, self.columns)
        x = torch.where(x == x, x, self.fills)
        for mark in self.missing:
            x = torch.where((x == mark) & self.is_number, self.fills, x)
        x = torch.minimum(torch.maximum(x, self.lows), self.highs)
        scaled = ((x - self.means) / self.scales).clamp(-FARTHEST, FARTHEST)
        if self.has_cycles:
            turns = x / torch.where(self.periods > 0, self.periods, self.scales) + self.phases
            scaled = torch.where(self.periods > 0, ((turns - turns.floor()) * self.turn).sin(), scaled)
        rare = (x - self.last_codes).relu() * self.rare_steps
        x = torch.where(self.codes < 0, scaled, (x == self.codes).double() - rare)
        network, warp = self.model.network, self.model.warp
        outputs = _outputs(network, x if warp is None else warp(x)).double()
        if isinstance(self.target, Values):
            return outputs[:, 0] * self.to_units[0] + self.to_units[1]
        return outputs.argmax(1), self.model.logits_of(outputs).softmax(-1)


def _inputs(feature: Feature) -> list[tuple[float, ...]]:
    """For each input: its category or −1, its fill, mean, scale and limits, and the period and phase of its wave."""
    if isinstance(feature, TextColumn):
        known = [*feature.categories, *feature.rare]
        gap = known.index("") if "" in known else -1
        return [(category, gap, 0, 1, -np.inf, np.inf, 0, 0) for category in range(feature.width)]
    assert isinstance(feature, NumberColumn | DateColumn)
    waves = [(PERIODS[cycle], phase) for cycle in getattr(feature, "cycles", ()) for phase in (0, 0.25)]
    limits = -np.inf if feature.low is None else feature.low, np.inf if feature.high is None else feature.high
    return [(-1, feature.fill, feature.mean, feature.scale, *limits, *wave) for wave in [(0, 0), *waves]]


def _outputs(network: RBFNetwork, x: Tensor) -> Tensor:
    if isinstance(network, NearestNeighbors):
        mu = network.layer.mu
        count = min(network.k + _SPARE_NEIGHBORS, len(mu))
        candidates = ops.squared_distances(x, mu).topk(count, largest=False).indices.sort().values
        r2, places = (mu[candidates] - x[:, None]).square().sum(-1).topk(network.k, largest=False)
        votes = network.votes(r2, neighbors := candidates.gather(1, places))
        return (votes[..., None] * network.beta[neighbors]).sum(1) / votes.sum(1, keepdim=True)
    if isinstance(network, RowNetwork) and network.masses is not None:
        return network.shares(x) @ network.beta
    outputs = RBFNetwork.forward(network, x)
    has_tail = isinstance(network, Interpolant) and network.degree >= 0
    return outputs + network.monomials(x) @ network.tail if has_tail else outputs  # type: ignore[operator]
