"""The layer of radial units."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
from torch import Tensor, nn

from rbf_torch import checks, distributed, ops
from rbf_torch.data import Blocks, is_batches
from rbf_torch.errors import InputError
from rbf_torch.nn._bases import BASES, basis_of
from rbf_torch.nn._centers_and_widths import checked_centers, sample_and_gamma, starting_centers, starting_gamma

# For each layout, whether γ varies over centres and over features.
_WIDTHS = {"shared": (False, False), "center": (True, False), "feature": (False, True), "center_feature": (True, True)}
# Inside these bounds on log γ, γ is not 0 and its products with squared distances do not overflow.
_LOG_GAMMA_BOUNDS = {torch.float32: (-87.0, 44.0), torch.float64: (-700.0, 300.0)}


class RBFLayer(nn.Module):
    """M radial units z_m(x) = exp(−Σ_j γ_mj (x_j − μ_mj)²), mapping (..., d) to (..., M).

    Args:
        in_features: d.
        n_centers: M.
        gamma: The widths: a number, or a tensor that fits the layout. If None, they are 1 / d until
            `initialize` sees data.
        widths: One γ for the layer ("shared"), or one for each "center", "feature" or "center_feature".
        basis: "gaussian", "truncated", "laplacian", "matern32", "matern52", "multiquadric", "inverse_multiquadric",
            "inverse_quadratic", "linear", "cubic", "thin_plate_spline", or a function of the scaled squared distance.
        normalize: Make each row's activations sum to 1.
        projection: Learn a (d, d) map of both x and μ, which starts as the identity: a learned metric.

    Attributes:
        mu: The centres, a parameter of shape (M, d).
        log_gamma: The widths' logarithms, a parameter of shape (1 or M, 1 or d).
        projection: A parameter of shape (d, d), or None.

    >>> layer = RBFLayer.from_centers(torch.zeros(1, 2), gamma=1.0)
    >>> layer(torch.tensor([1.0, -1.0])).detach()
    tensor([0.1353])
    """

    def __init__(
        self,
        in_features: int,
        n_centers: int,
        *,
        gamma: float | Tensor | None = None,
        widths: str = "shared",
        basis: str | Callable[[Tensor], Tensor] = "gaussian",
        normalize: bool = False,
        projection: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        checks.require_count("in_features", in_features)
        checks.require_count("n_centers", n_centers)
        checks.require_choice("widths", widths, _WIDTHS)
        if not callable(basis):
            checks.require_choice("basis", basis, BASES)
        self.in_features, self.n_centers = int(in_features), int(n_centers)
        self.widths, self.basis, self.normalize = widths, basis, normalize

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        by_center, by_feature = _WIDTHS[widths]
        self.mu = parameter(n_centers, in_features)
        self.log_gamma = parameter(n_centers if by_center else 1, in_features if by_feature else 1)
        self.projection = parameter(in_features, in_features) if projection else None
        self._given_log_gamma = None if gamma is None else self._as_log_gamma(gamma)
        self.reset_parameters()

    @classmethod
    def from_centers(cls, mu: Tensor, *, gamma: float | Tensor | None = 1.0, **options: Any) -> Self:
        """A layer with a copy of mu (M, d) as its centres, and mu's dtype and device.

        All training rows as centres give the full RBF network. `options` are those of the constructor.
        """
        centers = mu if getattr(mu, "is_meta", False) else checks.as_rows("mu", mu)
        dtype = mu.dtype if isinstance(mu, Tensor) and mu.dtype in (torch.float16, torch.bfloat16) else centers.dtype
        options = {"device": centers.device, "dtype": dtype, **options}
        layer = cls(centers.shape[1], len(centers), gamma=gamma, **options)
        with torch.no_grad():
            layer.mu.copy_(centers)
        return layer

    @property
    def device(self) -> torch.device:
        return self.mu.device

    @property
    def dtype(self) -> torch.dtype:
        return self.mu.dtype

    @property
    def gamma(self) -> Tensor:
        """The widths, exp(log_gamma). They stay positive and finite whatever an optimiser does."""
        dtype = self._working_dtype
        # hardtanh is clamp, which torch 2.11 cannot export to ONNX on a parameter in float64.
        return nn.functional.hardtanh(self.log_gamma.to(dtype), *_LOG_GAMMA_BOUNDS[dtype]).exp()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Standard normal centres, the starting widths, and the identity as projection."""
        nn.init.normal_(self.mu)
        if self._given_log_gamma is None:
            self.log_gamma.fill_(-math.log(self.in_features))
        else:
            self.log_gamma.copy_(self._given_log_gamma)
        if self.projection is not None:
            nn.init.eye_(self.projection)

    @torch.no_grad()
    def initialize(
        self,
        x: Tensor | Iterable[Any],
        *,
        centers: str | Tensor = "kmeans",
        gamma: float | Tensor | None = None,
        generator: torch.Generator | None = None,
        group: distributed.Group = None,
    ) -> Self:
        """Set centres and widths from data, inside the existing parameters, and return the layer.

        Args:
            x: Rows of shape (..., d), or an iterable of batches x, (x, y) or (x, y, sample_weight), which is read
                once. γ comes from all the rows, and the centres from a uniform sample of them.
            centers: "kmeans", "random" (distinct rows of x), or a tensor (M, d).
            gamma: The widths. If None, a γ given to the constructor is kept; without one,
                γ = 1 / (sum of the columns' variances).
            generator: The source of randomness.
            group: A `torch.distributed` process group whose ranks each call this with their own rows, perhaps none.
                All get the same centres and widths. None is this process alone.
        """
        if group is not None or is_batches(x):
            with distributed.working_on(self.device):
                return self._initialize_in_one_pass(x, centers, gamma, generator, group)
        x = checks.as_rows("x", checked_input(self, checks.as_tensor("x", x)).reshape(-1, self.in_features))
        with ops.without_autocast(x.device):
            if gamma is None and self._given_log_gamma is None:
                gamma = starting_gamma(self._projected(x))
            log_gamma = None if gamma is None else self._as_log_gamma(gamma)
            centers = checked_centers(centers, self.n_centers, self.in_features)
            return self._set(starting_centers(x, None, centers, self.n_centers, generator), log_gamma)

    def forward(self, x: Tensor, *, keep_ratios: bool = False) -> Tensor:
        """The activations. `keep_ratios` scales up a row of Gaussians that would underflow, to about 10⁻¹²."""
        x, dtype = checked_input(self, x), self._working_dtype
        geometry = self.mu.to(dtype), self.gamma, None if self.projection is None else self.projection.to(dtype)
        if self.basis == "gaussian":
            return ops.gaussian(x, *geometry, normalize=self.normalize, keep_ratios=keep_ratios).to(self.dtype)
        basis = basis_of(self.basis)
        z = basis.profile((ops.precise_squared_distances if basis.takes_root else ops.squared_distances)(x, *geometry))
        if self.normalize:
            total = z.sum(-1, keepdim=True)
            z = z / torch.where(total == 0, 1.0, total)
        return z.to(self.dtype)

    def weighted_sum(self, x: Tensor, weight: Tensor) -> Tensor:
        """`self(x) @ weight.T` for x (N, d) and weight (out, M), with a faster backward pass but no second one."""
        x, weight = checked_input(self, x), checks.as_tensor("weight", weight)
        if weight.ndim < 2 or weight.shape[-1] != self.n_centers:
            raise InputError(f"weight must have shape (outputs, {self.n_centers}), not {tuple(weight.shape)}.")
        if self.basis != "gaussian" or x.ndim != 2 or weight.ndim != 2:
            return ops.matmul(self(x), weight.to(self.dtype).mT)
        dtype = self._working_dtype
        projection = None if self.projection is None else self.projection.to(dtype)
        return ops.gaussian_sum(
            x, self.mu.to(dtype), self.gamma, projection, weight.to(dtype), normalize=self.normalize
        )

    def require_width(self, x: Any) -> None:
        """Refuse what is not (..., d)."""
        checked_input(self, x)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, n_centers={self.n_centers}, widths={self.widths!r}, "
            f"basis={getattr(self.basis, '__name__', self.basis)!r}, normalize={self.normalize}, "
            f"projection={self.projection is not None}"
        )

    @property
    def _working_dtype(self) -> torch.dtype:
        """Distances need at least float32, even in a layer that is stored in half precision."""
        return torch.float64 if self.mu.dtype == torch.float64 else torch.float32

    def _as_log_gamma(self, gamma: float | Tensor) -> Tensor:
        checks.require_gamma(gamma)
        log_gamma = checks.as_numbers("gamma", gamma).log()
        given, shape = tuple(log_gamma.shape), tuple(self.log_gamma.shape)
        if self.widths == "center" and log_gamma.ndim == 1:
            log_gamma = log_gamma[:, None]
        low, high = _LOG_GAMMA_BOUNDS[self._working_dtype]
        if log_gamma.min() < low or log_gamma.max() > high:
            raise InputError(
                f"gamma must lie between {math.exp(low):.0e} and {math.exp(high):.0e} in {self.mu.dtype}. "
                "Scale the columns of x to about 1."
            )
        try:
            return log_gamma.expand(shape).contiguous()
        except RuntimeError:
            raise InputError(
                f"gamma has shape {given}, but widths={self.widths!r} needs a number or shape {shape}."
            ) from None

    def _projected(self, x: Tensor) -> Tensor:
        return x if self.projection is None else ops.matmul(x, ops.moved(self.projection, x.device).to(x.dtype).mT)

    def _initialize_in_one_pass(
        self, x: Any, centers: str | Tensor, gamma: Any, generator: torch.Generator | None, group: distributed.Group
    ) -> Self:
        with distributed.together(group):  # before the pass, which may be long
            blocks = Blocks(x, width=self.in_features)
            centers = checked_centers(centers, self.n_centers, self.in_features)
            if gamma is not None:
                self._as_log_gamma(gamma)
        shape = {"n_centers": self.n_centers, "in_features": self.in_features, "widths": self.widths}
        distributed.require_same(shape, group)
        sample, gamma_of_rows = sample_and_gamma(blocks, self.n_centers, self._projected, generator, group)
        if gamma is None and self._given_log_gamma is None:
            gamma = gamma_of_rows

        def start() -> tuple[Tensor, Tensor | None]:
            log_gamma = None if gamma is None else self._as_log_gamma(gamma)
            placed = sample.to(self.device if sample.rows.dtype == torch.float32 else ops.solving_device(self.device))
            with ops.without_autocast(placed.rows.device):
                mu = starting_centers(placed.rows, placed.weights, centers, self.n_centers, generator)
            return mu.cpu().clone(), log_gamma

        return self._set(*distributed.from_first_rank(start, group))

    def _set(self, mu: Tensor, log_gamma: Tensor | None) -> Self:
        self.mu.copy_(mu)
        if log_gamma is not None:
            self.log_gamma.copy_(log_gamma)
        return self


def checked_input(layer: RBFLayer, x: Any) -> Tensor:
    """x as a tensor (..., d) that the layer can take."""
    return checks.as_features("x", x, layer.in_features, layer.device)
