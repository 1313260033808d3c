import pickle
from contextlib import nullcontext

import mock_gpu
import numpy as np
import pytest
from sklearn.svm import SVC

from rbf_torch.estimators import RBFFeatures, RBFRegressor, TableRegressor, from_svm

X = np.random.default_rng(0).normal(size=(30, 2))
Y = X[:, 0] > 0
QUICK = {"n_centers": 3, "gamma": 0.5, "random_state": 0}


@pytest.mark.parametrize(
    ("fit", "method"),
    [
        (lambda device: RBFRegressor(**QUICK, alpha=0.1, device=device).fit(X, Y), "predict"),
        (lambda device: RBFFeatures(**QUICK, device=device).fit(X), "transform"),
        (lambda device: from_svm(SVC().fit(X, Y), device=device), "decision_function"),
        (lambda device: TableRegressor(method="ridge", n_centers=3, device=device).fit(X[:9], X[:9, 0]), "predict"),
    ],
    ids=["regressor", "features", "classifier", "table"],
)
def test_it_loads_on_its_device_or_else_on_the_cpu(fit, method, monkeypatch):
    def device_of(estimator):
        return next((getattr(estimator, "network_", None) or estimator.model_.network).parameters()).device

    monkeypatch.setattr("torch.random.fork_rng", lambda *_, **__: nullcontext())  # the stand-in has no state to fork
    with mock_gpu.gpu() as gpu:
        estimator = fit(gpu.device)
        expected, pickled = getattr(estimator, method)(X), pickle.dumps(estimator)
        assert device_of(estimator) == device_of(pickle.loads(pickled)) == gpu.device
    # The name of a device that this machine lacks, in the place of the stand-in's.
    loaded = pickle.loads(pickled.replace(b"lazy:0", b"cuda:9"))
    assert device_of(loaded).type == "cpu"
    assert getattr(loaded, method)(X) == pytest.approx(expected)
