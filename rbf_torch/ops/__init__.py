"""Tensor primitives. Tiling and the paths tuned for one device are private to this floor."""

from rbf_torch.ops._cholesky import cholesky_, cholesky_solved
from rbf_torch.ops._devices import solving_device, wide_dtype, without_autocast
from rbf_torch.ops._distances import gaussian, gaussian_of_squared, precise_squared_distances, squared_distances
from rbf_torch.ops._fused import gaussian_sum
from rbf_torch.ops._gaussian_products import gaussian_product, gaussian_transposed_product
from rbf_torch.ops._gram import Gram
from rbf_torch.ops._nearest import largest_products
from rbf_torch.ops._neighbors import nearest_rows
from rbf_torch.ops._normal_product import gaussian_normal_product
from rbf_torch.ops._products import inner_products
from rbf_torch.ops._rows import sum_by_label
from rbf_torch.ops._sampling import draw, permutation, seeded, uniform
from rbf_torch.ops._strings import code_points, strings_of
from rbf_torch.ops._tiles import row_tiles

__all__ = [
    "Gram",
    "cholesky_",
    "cholesky_solved",
    "code_points",
    "draw",
    "gaussian",
    "gaussian_normal_product",
    "gaussian_of_squared",
    "gaussian_product",
    "gaussian_sum",
    "gaussian_transposed_product",
    "inner_products",
    "largest_products",
    "nearest_rows",
    "permutation",
    "precise_squared_distances",
    "row_tiles",
    "seeded",
    "solving_device",
    "squared_distances",
    "strings_of",
    "sum_by_label",
    "uniform",
    "wide_dtype",
    "without_autocast",
]
