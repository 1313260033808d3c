"""Ridge regression by preconditioned conjugate gradients, for more centres than a factorisation has room or time for.

`_solve` is the way in. It puts the problem in a form (`_primal` or `_dual`) that needs Z only through the products of
a `Design`. `_search` chooses λ, `_iterations` takes the steps, and `_directions` keeps them for every λ.
"""

from rbf_torch.solvers.cg._design import Design, GaussianDesign
from rbf_torch.solvers.cg._memory import Footprint
from rbf_torch.solvers.cg._solve import Solutions, conjugate_gradients

__all__ = ["Design", "Footprint", "GaussianDesign", "Solutions", "conjugate_gradients"]
