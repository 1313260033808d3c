"""A table's model as an ONNX graph, from the table's own numbers to the prediction."""

import copy
import json
import logging
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rbf_torch import ops
from rbf_torch.checks import require_choice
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
_LARGEST_LOG = 700.0
_OPSET_WITH_TEXT, _ML_OPSET = 20, 4


def as_onnx(model: Model, encoding: Encoding, inputs: str = "x") -> bytes:
    """The input `x` is float64 (N, columns), with NaN for a gap, a category's number, and a date's days since 1970."""
    require_choice("inputs", inputs, ["x", "columns"])
    if inputs == "columns":
        return as_onnx_by_columns({"": (model, encoding)})
    return _from_matrix(model, encoding, None).SerializeToString()


def as_onnx_by_columns(models: Mapping[str, tuple[Model, Encoding]]) -> bytes:
    """An input (N,) for each column: float64, or strings for text and dates. A model's key ends its outputs' names."""
    features = _shared_features([encoding for _, encoding in models.values()])
    protos = {ending: _from_matrix(*pair, _OPSET_WITH_TEXT) for ending, pair in models.items()}

    from onnx import TensorProto, compose, helper

    from rbf_torch.tables._onnx_columns import PREFIX, Front

    taken = {output.name + ending for ending, proto in protos.items() for output in proto.graph.output}
    names = _input_names(features, taken)
    kinds = [TensorProto.DOUBLE if isinstance(f, NumberColumn) else TensorProto.STRING for f in features.values()]
    inputs = [helper.make_tensor_value_info(*pair, ["rows"]) for pair in zip(names.values(), kinds, strict=True)]
    front, graph = Front(), helper.make_graph([], "rbf_torch", inputs, [])
    about: dict[str, Any] = {"columns": list(features)}
    about["dates"] = [name for name, feature in features.items() if isinstance(feature, DateColumn)]
    for number, (ending, (_, encoding)) in enumerate(models.items()):
        own = compose.add_prefix_graph(protos[ending].graph, prefix := f"{PREFIX}{number}/")
        x = front.matrix(encoding.features, [names[f.name] for f in encoding.features], encoding.conventions)
        front.nodes += [helper.make_node("Identity", [x], [own.input[0].name]), *own.node]
        graph.initializer.extend(own.initializer)
        for output in own.output:
            inner, output.name = output.name, output.name.removeprefix(prefix) + ending
            front.nodes.append(helper.make_node("Identity", [inner], [output.name]))
            graph.output.append(output)
        if isinstance(encoding.target, Classes):
            about["labels" + ending] = encoding.target.labels
    graph.node.extend(front.nodes)
    opsets = [helper.make_opsetid("", _OPSET_WITH_TEXT), helper.make_opsetid("ai.onnx.ml", _ML_OPSET)]
    proto = helper.make_model(graph, opset_imports=opsets, ir_version=protos[ending].ir_version)
    helper.set_model_props(proto, {name: json.dumps(value) for name, value in about.items()})
    return proto.SerializeToString()


def _shared_features(encodings: Sequence[Encoding]) -> dict[str, Feature]:
    features = dict[str, Feature]()
    for feature in (feature for encoding in encodings for feature in encoding.features):
        if features.setdefault(feature.name, feature).kind != feature.kind:
            raise InputError(
                f"The targets' models read column {feature.name!r} in different ways. Export each with --target COLUMN."
            )
    return features


def _input_names(columns: Collection[str], outputs: Collection[str]) -> dict[str, str]:
    """No input can have an output's name, so such a column gets an underscore."""
    names = dict[str, str]()
    for column in columns:
        name = column
        while name in outputs or (name != column and name in columns):
            name += "_"
        names[column] = name
    return names


def _from_matrix(model: Model, encoding: Encoding, opset: int | None) -> Any:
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
                opset_version=opset,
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
        labels = onnx.numpy_helper.from_array(replace(classes, offsets=()).decode(np.eye(classes.width)), "labels")
        proto.graph.initializer.append(labels)
        proto.graph.node.append(onnx.helper.make_node("Gather", ["labels", "class_number"], ["prediction"]))
        proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("prediction", labels.data_type, ["rows"]))
    onnx.helper.set_model_props(proto, {name: json.dumps(value) for name, value in about.items()})
    return proto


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
        # As tensors, because the exporter rounds Python's numbers to float32.
        if isinstance(self.target, Values):
            floor = 0.0 if self.target.loss == "poisson" else self.target.floor
            self.to_units = torch.tensor([self.target.scale, self.target.mean], dtype=torch.float64)
            self.floor = None if floor is None else torch.tensor([floor], dtype=torch.float64)
        else:
            self.offsets = torch.tensor(self.target.offsets or [0.0], dtype=torch.float64)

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
            return self._decoded(outputs, self.target)
        logits = self.model.logits_of(outputs)
        return (logits + self.offsets).argmax(1), logits.softmax(-1)

    def _decoded(self, outputs: Tensor, target: Values) -> Tensor:
        """`Values.decode`."""
        values = self.model.task.expected(outputs)[:, 0] * self.to_units[0] + self.to_units[1]
        values = values.clamp_max(_LARGEST_LOG).exp() if target.loss == "log" else values
        return values if self.floor is None else torch.maximum(values, self.floor)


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
