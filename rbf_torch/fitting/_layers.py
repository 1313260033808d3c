"""What the solvers need of a layer: its activations in tiles, its kernel matrix, or its products with vectors."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rbf_torch import ops
from rbf_torch.data import Rows
from rbf_torch.errors import InputError, warn
from rbf_torch.nn import RBFLayer, RBFNetwork, SimilarityLayer, basis_of
from rbf_torch.solvers import asymmetry_error
from rbf_torch.solvers.cg import Design, GaussianDesign

Layer = RBFLayer | SimilarityLayer
Module = TypeVar("Module", bound=nn.Module)


def activations(layer: Layer, source: Iterable[Rows], width: int = 0) -> Iterator[tuple[Rows, Tensor]]:
    """Tiles of rows on the layer's device, each with its z (n, M), for work that makes `width` numbers from a row."""
    device, width = layer.device, max(width, getattr(layer, "numbers_per_row", layer.n_centers))
    for rows in source:
        x, weights = rows.x, rows.weights
        for tile in ops.row_tiles(len(x), max([width, *getattr(x, "shape", ())[1:]]), device):
            items = ops.moved(x[tile], device) if isinstance(x, Tensor) else x[tile]
            tile_weights = None if weights is None else ops.moved(weights[tile], device)
            yield Rows(items, ops.moved(rows.y[tile], device), tile_weights), layer(items)


def kernel_matrix(layer: Layer) -> Tensor:
    """K (M, M), the activations at the centres."""
    kernel = layer(_centers(layer))
    if not is_symmetric(kernel):
        raise asymmetry_error()
    return kernel


def kernel_sign(layer: Layer) -> int:
    """−1 for a basis that rises with distance and is a kernel only once it is negated."""
    return basis_of(layer.basis).sign if isinstance(layer, RBFLayer) else 1


def is_symmetric(matrix: Tensor) -> bool:
    return not (matrix - matrix.mT).abs_().max() > 1e-5 * matrix.abs().max()


def is_definite(layer: Layer) -> bool:
    """Whether the similarities among any centres are known to be symmetric and positive semidefinite."""
    if isinstance(layer, SimilarityLayer):
        return layer.name == "cosine"
    return _is_plain(layer) and basis_of(layer.basis).is_definite and len(layer.log_gamma) == 1


def entry_seconds(layer: Layer) -> float:
    """About what one activation costs a core. Only its ratio to the cost of a matrix product matters."""
    return (1.5e-9 if _is_gaussian(layer) else 1.5e-8) + 3e-11 * getattr(layer, "in_features", 1000)


def design_of(layer: Layer, allows_float32: bool, fused: bool | None) -> Design:
    """The layer as conjugate gradients take it."""
    if fused and not (_is_gaussian(layer) and layer.dtype == torch.float32):
        raise InputError(
            "fused=True needs an RBFLayer in float32, with basis='gaussian' and normalize=False. "
            "Leave fused out for this model."
        )
    precise = in_float64(layer)
    common: dict[str, Any] = {
        "features": precise,
        "get_centers": lambda: _centers(precise),
        "n_centers": layer.n_centers,
        "device": precise.device,
        "dtype": layer.dtype,
        "is_radial": isinstance(layer, RBFLayer),
        "is_definite": is_definite(layer),
    }
    if not (isinstance(precise, RBFLayer) and _is_gaussian(precise)):
        return Design(**common)
    return GaussianDesign(
        **common, gamma=precise.gamma, projection=precise.projection, allows_float32=allows_float32, fused=fused
    )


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


def _centers(layer: Layer) -> Any:
    """The items at which the layer gives the similarities among its own centres."""
    if isinstance(layer, SimilarityLayer) and layer.similarity is None and layer.matrix is None:
        raise InputError(
            "penalty='kernel' needs the similarities among the prototypes. Give the layer the whole matrix, "
            "or make every training row a prototype."
        )
    return layer.mu.detach() if isinstance(layer, RBFLayer) else layer.prototypes


def _is_gaussian(layer: Layer) -> bool:
    return _is_plain(layer) and layer.basis == "gaussian" and layer.axes is None


def _is_plain(layer: Layer) -> bool:
    return type(layer).forward is RBFLayer.forward and not layer.normalize
