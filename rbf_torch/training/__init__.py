"""Gradient descent: `loop` is the whole of it in plain torch, and `RBFModule` runs the same steps in Lightning."""

import lazy_loader

# The public names are listed in __init__.pyi. They load on first use, because Lightning takes seconds to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
