"""The modules: a layer of radial units, that layer with a linear head, and a warp of the columns in front."""

from rbf_torch.nn._layer import RBFLayer, starting_gamma
from rbf_torch.nn._network import RBFNetwork
from rbf_torch.nn._warp import ColumnWarp

__all__ = ["ColumnWarp", "RBFLayer", "RBFNetwork", "starting_gamma"]
