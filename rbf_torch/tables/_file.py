"""The model file: safetensors, with one JSON document in its metadata. docs/model-file.md has the layout."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from rbf_torch.errors import InputError
from rbf_torch.nn import ColumnWarp, RBFLayer, RBFNetwork
from rbf_torch.tables._features import Feature, NumberColumn, TextColumn
from rbf_torch.tables._target import Classes, Target, Values
from rbf_torch.tables._write import replace_file

FORMAT = 1
_KEY = "rbf_torch"
_WARP = "warp."
_FEATURES: dict[str, type[Feature]] = {NumberColumn.kind: NumberColumn, TextColumn.kind: TextColumn}
_TARGETS: dict[str, type[Target]] = {Values.kind: Values, Classes.kind: Classes}

Contents = tuple[RBFNetwork, list[Feature], Target, int | None, ColumnWarp | None]


def save(
    path: Path,
    network: RBFNetwork,
    features: list[Feature],
    target: Target,
    numbered_columns: int | None,
    warp: ColumnWarp | None,
) -> None:
    layer = network.layer
    if callable(layer.basis):
        raise InputError("A model file holds no code, so it cannot hold your own basis function. Save the state_dict.")
    document = {
        "format": FORMAT,
        "layer": {"widths": layer.widths, "basis": layer.basis, "normalize": layer.normalize},
        "features": [_described(feature) for feature in features],
        "target": _described(target),
        "numbered_columns": numbered_columns,
    }
    state = network.state_dict() | ({} if warp is None else warp.state_dict(prefix=_WARP))
    tensors = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError("The network has weights that are not finite, so it was not saved. Fit it again.")
    replace_file(path, safetensors.torch.save(tensors, {_KEY: json.dumps(document, allow_nan=False)}))


def load(path: Path) -> Contents:
    with path.open("rb") as file:
        if f'"{_KEY}"'.encode() not in file.read(4096):
            raise InputError(f"{path} is not an rbf-torch model file, or is truncated. Pass the file that fit wrote.")
    try:
        with safetensors.safe_open(path, "pt") as stored:
            document = json.loads(stored.metadata()[_KEY])
            if document["format"] <= FORMAT:
                # Copies, so that the model outlives changes to the file that they were mapped from.
                names = stored.keys()
                return _contents(document, {name: stored.get_tensor(name).clone() for name in names})
    except (safetensors.SafetensorError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is truncated or damaged. Copy the model file again, or fit it again.") from error
    raise InputError(
        f"{path} has model format {document['format']}, which is newer than this release's {FORMAT}. Upgrade rbf-torch."
    )


def _described(column: Feature | Target) -> dict[str, Any]:
    return {"kind": column.kind, **dataclasses.asdict(column)}


def _contents(document: dict[str, Any], tensors: dict[str, Tensor]) -> Contents:
    features = [_FEATURES[fields.pop("kind")](**fields) for fields in document["features"]]
    target = _TARGETS[document["target"].pop("kind")](**document["target"])
    layer = RBFLayer.from_centers(tensors["layer.mu"], projection="layer.projection" in tensors, **document["layer"])
    network = RBFNetwork(layer, target.width, bias="head.bias" in tensors)
    warp = None
    if (knots := tensors.get(f"{_WARP}knots")) is not None:
        warp = ColumnWarp(layer.in_features, knots.shape[1] - 1, dtype=knots.dtype)
        warp.load_state_dict({name: tensors[_WARP + name] for name in warp.state_dict()})
    network.load_state_dict({name: tensor for name, tensor in tensors.items() if not (warp and name.startswith(_WARP))})
    if sum(feature.width for feature in features) != layer.in_features:
        raise ValueError("the columns do not match the centres")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("a weight is not finite")
    return network, features, target, document["numbered_columns"], warp
