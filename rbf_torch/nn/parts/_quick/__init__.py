"""A blend's predictions on the CPU, with all that does not depend on the rows worked out once.

Each part's `forward` is the reference, and serves gradients, export and other devices. Here many rows take few passes
over tiles that stay in the cache. One row is all overhead, so it goes through numpy, whose steps cost far less.
"""

from rbf_torch.nn.parts._quick._network import QuickNetwork

__all__ = ["QuickNetwork"]
