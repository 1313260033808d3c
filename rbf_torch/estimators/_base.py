"""What the estimators share: a seed and a device, and for those that predict, the `Model` that the recipe fits."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from rbf_torch import checks, ops, recipe
from rbf_torch.errors import InputError
from rbf_torch.estimators._arrays import as_tensor_or_none, dense
from rbf_torch.estimators._messages import naming_arguments, other_than_numbers
from rbf_torch.nn import STRING_SIMILARITIES, Model
from rbf_torch.tables import MultiTargetModel, TableModel
from rbf_torch.task import Task


class TorchEstimator(BaseEstimator):
    random_state: Any
    device: str | torch.device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Fitted modules are pickled on the CPU, so that a machine without their device can load them."""
        state, devices = dict(super().__getstate__()), dict[str, str]()
        for name, value in state.items():
            modules = models_in(value)
            tensors = [*modules.parameters(), *modules.buffers()]
            if tensors and not tensors[0].is_cpu:
                state[name], devices[name] = copy.deepcopy(value), str(tensors[0].device)
                models_in(state[name]).cpu()
        return state | {"_devices": devices} if devices else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """They go back to their device where there is one, and otherwise stay on the CPU."""
        state = dict(state)
        for name, device in state.pop("_devices", {}).items():
            with suppress(InputError):
                checks.require_device(device)
                models_in(state[name]).to(device)
        super().__setstate__(state)

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))


def models_in(value: Any) -> nn.ModuleList:
    """The modules that an attribute holds: itself, or the `Model` of each of a table's targets."""
    if isinstance(value, MultiTargetModel):
        return nn.ModuleList(model.model for model in value.models.values())
    module = value.model if isinstance(value, TableModel) else value
    return nn.ModuleList([module] if isinstance(module, nn.Module) else [])


def part_of_model(name: str) -> Any:
    """A fitted attribute that is read from `model_` and assigned to it."""
    return property(lambda self: getattr(self.model_, name), lambda self, part: self._replace_parts(**{name: part}))


class ModelEstimator(TorchEstimator):
    """Its parameters are the recipe's `Settings`."""

    _task_type: ClassVar[type[Task]]
    _for_tables: ClassVar[str]  # the name of its like for raw columns
    model_: Model
    network_ = part_of_model("network")
    warp_ = part_of_model("warp")
    effort: str = "normal"  # these two for pickles from before there were such arguments
    time_limit: float | None = None

    def __init__(
        self,
        n_centers: int | str | None = None,
        *,
        gamma: float | None = None,
        alpha: float | str = "auto",
        method: str = "ridge",
        basis: str = "gaussian",
        similarity: str | None = None,
        penalty: str = "l2",
        neighbors: int | None = None,
        degree: int | None = None,
        learning_rate: float | None = None,
        epochs: int | None = None,
        random_state: Any = None,
        device: str | torch.device = "cpu",
        effort: str = "normal",
        time_limit: float | None = None,
    ) -> None:
        self.n_centers, self.gamma, self.alpha, self.method = n_centers, gamma, alpha, method
        self.basis, self.similarity, self.penalty = basis, similarity, penalty
        self.neighbors, self.degree = neighbors, degree
        self.learning_rate, self.epochs = learning_rate, epochs
        self.random_state, self.device = random_state, device
        self.effort, self.time_limit = effort, time_limit

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier releases pickled the parts of the model side by side."""
        state = dict(state)
        parts = {name: state.pop(f"{name}_") for name in ("network", "warp", "calibration") if f"{name}_" in state}
        super().__setstate__(state)
        if parts:
            self._replace_parts(**parts)

    def _replace_parts(self, **parts: Any) -> None:
        """In a new model, since a shallow copy of this estimator holds the old one."""
        model = getattr(self, "model_", None)
        parts = {name: getattr(model, name, None) for name in ("network", "task", "warp", "calibration")} | parts
        if parts["task"] is None and parts["network"] is not None:
            parts["task"] = self._task_type(parts["network"].head.out_features)
        self.model_ = Model(**parts)

    def _validated(self, X: Any, *y: Any, **options: Any) -> Any:
        """scikit-learn's `validate_data`, but for the advice where X is a raw table."""
        try:
            return validate_data(self, X, *y, accept_sparse="csr", dtype=np.float64, **options)
        except (TypeError, ValueError):
            if (found := other_than_numbers(X)) is None:
                raise
            raise InputError(
                f"{type(self).__name__} takes only numbers, and X has {found}. "
                f"Use rbf_torch.estimators.{self._for_tables}, which takes such columns as they are."
            ) from None

    @naming_arguments
    def _fit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, n_classes: int | None) -> None:
        if self.similarity in STRING_SIMILARITIES:
            raise InputError(f"Estimators take numbers. For strings, use rbf.select(similarity={self.similarity!r}).")
        # A grid of settings gives numpy's numbers.
        options = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in self.get_params().items()
            if name not in ("random_state", "class_weight")
        }
        settings = recipe.Settings(**options, seed=self._seed())
        if len(x) < (settings.neighbors or 0) <= weights.sum():  # there were enough rows until copies were merged
            settings = replace(settings, neighbors=len(x))
        with isolated(self.device) as device:
            rows, targets = checks.as_tensor("X", x), checks.as_tensor("y", y)
            fit = recipe.fit(rows, targets, settings, n_classes=n_classes, sample_weight=as_tensor_or_none(weights))
            # In float32, a row's prediction would depend on which others come with it.
            self.model_ = fit.model.to(ops.wide_dtype(device))
        self.gamma_, self.alpha_, self.method_, self.solver_ = fit.gamma, fit.alpha, fit.method, fit.solver

    def _fine_tune(
        self, x: Tensor, y: Tensor, weights: np.ndarray, mixing: Tensor, shift: Any, epochs: int, learning_rate: float
    ) -> None:
        """From the network whose outputs are today's times `mixing`, plus `shift`."""
        with isolated(self.network_.layer.device):
            network = recipe.with_outputs(self.network_, mixing, shift)
            start = Model(network, self._task_type(mixing.shape[1]), warp=self.warp_)
            self.model_ = recipe.fine_tune(start, x, y, epochs, learning_rate, self._seed(), as_tensor_or_none(weights))

    def _inputs(self, X: Any) -> Tensor:
        check_is_fitted(self)
        return checks.as_tensor("X", dense(self._validated(X, reset=False)))

    def _outputs(self, X: Any) -> Tensor:
        x = self._inputs(X)
        return self.model_.predict(x).double()


@contextmanager
def isolated(device: str | torch.device) -> Iterator[torch.device]:
    """Work that neither depends on the caller's grad mode and autocast, nor moves torch's global random state."""
    checks.require_device(device)
    device = torch.device(device)
    # A new module draws its parameters from the global state, even where they are then overwritten.
    accelerators, kind = ([], "cuda") if device.type == "cpu" else ([device], device.type)
    with (
        torch.random.fork_rng(accelerators, device_type=kind),
        torch.inference_mode(False),
        torch.enable_grad(),
        ops.without_autocast(device),
    ):
        yield device
