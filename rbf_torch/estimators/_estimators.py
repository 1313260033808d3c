"""The classifier and the regressor."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from rbf_torch import checks, recipe
from rbf_torch.errors import InputError, warn
from rbf_torch.estimators import _pairs
from rbf_torch.fitting import Calibration, calibrate
from rbf_torch.nn import STRING_SIMILARITIES


class _Estimator(BaseEstimator):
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
        device: str = "cpu",
    ) -> None:
        self.n_centers, self.gamma, self.alpha, self.method = n_centers, gamma, alpha, method
        self.basis, self.similarity, self.penalty = basis, similarity, penalty
        self.neighbors, self.degree = neighbors, degree
        self.learning_rate, self.epochs = learning_rate, epochs
        self.random_state, self.device = random_state, device

    def _fit(self, x: np.ndarray, y: np.ndarray, n_classes: int | None) -> recipe.Fit:
        if self.similarity in STRING_SIMILARITIES:
            raise InputError(f"Estimators take numbers. For strings, use rbf.select(similarity={self.similarity!r}).")
        options = self.get_params()
        del options["random_state"]
        settings = recipe.Settings(**options, seed=self._seed())
        result = recipe.fit(checks.as_tensor("X", x), checks.as_tensor("y", y), settings, n_classes=n_classes)
        self.network_, self.warp_ = result.network, result.warp
        self.gamma_, self.alpha_, self.method_ = result.gamma, result.alpha, result.method
        return result

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _inputs(self, X: Any) -> Tensor:
        check_is_fitted(self)
        x = checks.as_tensor("X", validate_data(self, X, reset=False, dtype=np.float64))
        return x if self.warp_ is None else self.warp_.transform(x)

    def _outputs(self, X: Any) -> Tensor:
        x = self._inputs(X)
        return self.network_.predict(x).double()


class RBFRegressor(RegressorMixin, _Estimator):
    """An RBF network for values. Scale the columns first, as for an SVM.

    The arguments are the flags of `rbf-torch fit`, and validation chooses those that are left open.

    Attributes:
        network_: The `RBFNetwork`. A prediction is its output times `y_scale_`, plus `y_mean_`.
        warp_: The `ColumnWarp` in front of it, or None.
        gamma_, alpha_, method_: What was chosen.

    >>> x = np.linspace(-3, 3, 200)[:, None]
    >>> RBFRegressor(16, random_state=0).fit(x, np.sin(x[:, 0])).predict([[1.0]]).round(2)
    array([0.84])
    """

    def fit(self, X: Any, y: Any) -> Self:
        x, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        y = y.astype(np.float64)
        self.y_mean_, self.y_scale_ = float(y.mean()), float(y.std()) or 1.0
        self._fit(x, (y - self.y_mean_) / self.y_scale_, None)
        return self

    def train_further(self, X: Any, y: Any, *, epochs: int = 50, learning_rate: float = 0.003) -> Self:
        """Go on from the fitted network by gradient descent, which moves its centres, widths and β."""
        x = self._inputs(X)
        targets = checks.as_targets(np.asarray(y, dtype=np.float64), len(x), 1)
        # Descent takes steps that suit standardised targets.
        mean, scale = float(targets.mean()), float(targets.std(correction=0)) or 1.0
        ratio, shift = self.y_scale_ / scale, (self.y_mean_ - mean) / scale
        network = recipe.with_outputs(self.network_, torch.tensor([[ratio]], dtype=torch.float64), shift)
        self.network_ = recipe.train_further(
            network, x, (targets - mean) / scale, False, epochs, learning_rate, self._seed()
        )
        self.y_mean_, self.y_scale_ = mean, scale
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._outputs(X)[:, 0].numpy() * self.y_scale_ + self.y_mean_


class RBFClassifier(ClassifierMixin, _Estimator):
    """An RBF network for classes. Scale the columns first, as for an SVM.

    The arguments are the flags of `rbf-torch fit`, and validation chooses those that are left open.

    Attributes:
        network_: The `RBFNetwork`, with an output for each of `classes_`, or from an SVM for each pair of them.
        warp_: The `ColumnWarp` in front of it, or None.
        calibration_: From its outputs to probabilities. None until `calibrate`, if `fit` did not make the network.
        gamma_, alpha_, method_: What was chosen.

    >>> x = np.linspace(-3, 3, 200)[:, None]
    >>> y = np.where(abs(x[:, 0]) < 1, "in", "out")
    >>> RBFClassifier(8, random_state=0).fit(x, y).predict([[0.0], [2.0]]).tolist()
    ['in', 'out']
    """

    _pairwise_rules: _pairs.Rules | None
    calibration_: Calibration | None

    def fit(self, X: Any, y: Any) -> Self:
        x, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"y has one class, {classes[0]}. Add rows of another class.")
        self.calibration_ = self._fit(x, labels, len(classes)).calibration
        self.classes_, self._pairwise_rules = classes, None
        return self

    def train_further(self, X: Any, y: Any, *, epochs: int = 50, learning_rate: float = 0.003) -> Self:
        """Go on from the fitted network by gradient descent, which moves its centres, widths and β.

        An SVM's outputs for pairs are first summed into one for each class. Call `calibrate` afterwards.
        """
        x, n_classes = self._inputs(X), len(self.classes_)
        mixing = _pairs.signs(n_classes) if self._pairwise_rules else torch.eye(n_classes)
        labels = self._class_numbers(y, len(x))
        network = recipe.with_outputs(self.network_, mixing, 0.0)
        self.network_ = recipe.train_further(network, x, labels, True, epochs, learning_rate, self._seed())
        self.calibration_ = self._pairwise_rules = None
        return self

    def calibrate(self, X: Any, y: Any) -> Self:
        """Set the probabilities from rows that the network was not fitted to. `fit` does this by itself."""
        scores = self._class_scores(X)
        self.calibration_ = calibrate(scores, self._class_numbers(y, len(scores)))
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each class, or with two classes the second's lead. From an SVM, that SVM's values."""
        outputs = self._outputs(X)
        if self._pairwise_rules:
            return self._pairwise_rules.decision_values(outputs).numpy()
        return (outputs[:, 1] - outputs[:, 0] if len(self.classes_) == 2 else outputs).numpy()

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        winners = self._pairwise_rules.winners(outputs) if self._pairwise_rules else outputs.argmax(1)
        return self.classes_[winners.numpy()]

    def predict_proba(self, X: Any) -> np.ndarray:
        scores = self._class_scores(X)
        if self.calibration_ is None:
            warn("These probabilities are not calibrated. Call calibrate(X, y) with rows that the model has not seen.")
        return (self.calibration_ or Calibration())(scores).numpy()

    def _class_scores(self, X: Any) -> Tensor:
        outputs = self._outputs(X)
        return self._pairwise_rules.margins(outputs) if self._pairwise_rules else outputs

    def _class_numbers(self, y: Any, n_rows: int) -> Tensor:
        matches = np.asarray(y).reshape(-1, 1) == self.classes_
        if not matches.any(1).all():
            stranger = np.asarray(y).ravel()[~matches.any(1)][0]
            raise InputError(f"y holds {stranger}, which is not one of the model's classes. Fit it anew.")
        checks.as_targets(matches, n_rows)
        return torch.from_numpy(matches.argmax(1))
