"""Radial basis function networks in PyTorch: h(x) = Σ β_m·RBF(x, μ_m) + b."""

import lazy_loader

from rbf_torch import _moved  # noqa: F401  (so that old pickles open)

# The public names are listed in __init__.pyi. They load on first use, because torch takes seconds to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
