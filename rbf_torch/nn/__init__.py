"""The modules: layers of radial units or of similarities, networks of them, and a warp of the columns in front."""

from rbf_torch.nn import similarity
from rbf_torch.nn._backbone import as_input, undisturbed
from rbf_torch.nn._bases import BASES, basis_of
from rbf_torch.nn._centers import PLACEMENTS
from rbf_torch.nn._column_rbf import ColumnRBF
from rbf_torch.nn._initialize import initialize
from rbf_torch.nn._layer import RBFLayer
from rbf_torch.nn._model import Model
from rbf_torch.nn._network import RBFNetwork
from rbf_torch.nn._row_networks import Interpolant, NearestNeighbors, RowNetwork
from rbf_torch.nn._similarity_layer import SIMILARITIES, STRING_SIMILARITIES, SimilarityLayer
from rbf_torch.nn._start import widest_gamma
from rbf_torch.nn._warp import ColumnWarp
from rbf_torch.nn._widths import starting_gamma

__all__ = [
    "BASES",
    "PLACEMENTS",
    "SIMILARITIES",
    "STRING_SIMILARITIES",
    "ColumnRBF",
    "ColumnWarp",
    "Interpolant",
    "Model",
    "NearestNeighbors",
    "RBFLayer",
    "RBFNetwork",
    "RowNetwork",
    "SimilarityLayer",
    "as_input",
    "basis_of",
    "initialize",
    "similarity",
    "starting_gamma",
    "undisturbed",
    "widest_gamma",
]
