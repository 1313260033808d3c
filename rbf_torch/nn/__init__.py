"""The modules: a layer of radial units, and that layer with a linear head."""

from rbf_torch.nn._layer import RBFLayer, starting_gamma
from rbf_torch.nn._network import RBFNetwork

__all__ = ["RBFLayer", "RBFNetwork", "starting_gamma"]
