import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from rbf_torch import InputError, RBFWarning
from rbf_torch.estimators import RBFClassifier, RBFFeatures, RBFRegressor, TableClassifier, TableRegressor, from_svm

X, Y = load_iris(return_X_y=True)
QUICK = {"n_centers": 8, "gamma": 0.2, "random_state": 0}


@parametrize_with_checks([RBFClassifier(), RBFRegressor(), RBFFeatures()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


# The blend would take a minute. Its own ways are in test_tables.py.
@parametrize_with_checks([TableClassifier(method="ridge"), TableRegressor(method="ridge")])
def test_scikit_learns_checks_of_the_table_estimators(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_a_search_in_two_processes_and_its_memory_mapped_copy(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    steps = StandardScaler(), RBFFeatures(12, random_state=0), RBFClassifier(8, random_state=0)
    pipeline = make_pipeline(*steps).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"rbfclassifier__n_centers": np.array([1, 8])}, cv=2, n_jobs=2).fit(frame, Y)
    assert search.best_params_ == {"rbfclassifier__n_centers": 8}
    assert search.best_score_ > 0.8
    assert search.best_estimator_[-1].feature_names_in_.tolist() == [f"rbffeatures{m}" for m in range(12)]
    joblib.dump(search, tmp_path / "search")
    loaded = joblib.load(tmp_path / "search", mmap_mode="r")
    assert np.array_equal(loaded.predict_proba(frame), search.predict_proba(frame))


@pytest.mark.parametrize("kind", [RBFClassifier, RBFRegressor, RBFFeatures])
def test_every_form_of_an_array_gives_the_same_model(device, kind):
    def outputs(x, y):
        model = kind(**QUICK, device=device).fit(x, y)
        return model.transform(x) if kind is RBFFeatures else model.predict(x)

    x = (10 * X).round()
    forms = [x[::-1].copy()[::-1], np.asfortranarray(x), x.repeat(2, 1)[:, ::2], np.broadcast_to(x, x.shape)]
    forms += [x.astype(dtype) for dtype in (">f8", "float16", "uint8", "longdouble", object)]
    forms += [x.tolist(), torch.tensor(x), sparse.coo_array(x), pd.DataFrame(x).astype("Int64")]
    expected = outputs(x, Y)
    for form in forms:
        assert outputs(form, Y.astype(">i2")[::-1].copy()[::-1]) == pytest.approx(expected)


def test_a_fit_leaves_no_trace_and_ignores_the_callers_mode(tmp_path, monkeypatch, capfd):
    def outputs():
        gradient = RBFClassifier(**QUICK, method="gradient", epochs=3).fit(X, Y)
        further = from_svm(SVC().fit(X, Y)).train_further(X, Y, epochs=1).calibrate(X, Y)
        return np.hstack([gradient.predict_proba(X), further.predict_proba(X), RBFFeatures(**QUICK).fit_transform(X)])

    def state():
        return torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled()

    monkeypatch.chdir(tmp_path)
    expected = outputs()
    with torch.no_grad(), torch.inference_mode(), torch.autocast("cpu"):
        before = state()
        assert outputs() == pytest.approx(expected)
        assert state() == before
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_features_are_the_gaussian_kernel_at_weighted_means(device):
    x, weights = np.array([[0.0], [1.0], [10.0], [14.0], [99.0]]), np.array([3, 1, 1, 1, 0])
    features = RBFFeatures(2, random_state=0, device=device).fit(x, sample_weight=weights)
    expected = rbf_kernel(x, [[0.25], [12.0]], gamma=1 / x.repeat(weights).var())
    assert np.sort(features.transform(x)) == pytest.approx(np.sort(expected))
    assert RBFFeatures().fit_transform(x.repeat(30, 0)).shape == (150, 5)
    with pytest.warns(RBFWarning, match="Using 5 centres, not 6"):
        RBFFeatures(6).fit(x)


def test_log_probabilities_stay_finite_far_from_the_rows():
    model = RBFClassifier(8, basis="cubic", random_state=0).fit(X, Y)
    assert np.exp(model.predict_log_proba(X)) == pytest.approx(model.predict_proba(X))
    assert model.predict_proba(1e4 * X).min() == 0
    assert np.isfinite(model.predict_log_proba(1e4 * X)).all()


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (RBFClassifier(), (X, np.eye(3)[Y]), "MultiOutputClassifier"),
        (RBFClassifier(class_weight="even"), (X, Y), "or 'balanced'"),
        (RBFClassifier(class_weight={"0": 2}), (X, Y), "names '0', which is not in y"),
        (RBFClassifier(class_weight={0: -1}), (X, Y), "Each class_weight"),
        (RBFClassifier(class_weight={0: 0, 1: 0}), (X, Y), "Only one class has any weight"),
        (RBFRegressor(), (X, Y, Y - 1), "negative"),
        (RBFRegressor(), (X, Y, np.eye(150)[0]), "one distinct row"),
        (RBFRegressor(method="logistic"), (X, Y), "Use RBFClassifier"),
        (RBFRegressor(effort="fast"), (X, Y), "or use method='blend'.$"),
        (RBFClassifier(method="full", gamma=1), (X, Y), "or use method='ridge'.$"),
        (RBFRegressor(), (np.where(X > 7, np.nan, X), Y), r"gaps \(NaN\) in 'x0'. Use .*TableRegressor"),
        (RBFRegressor(device="nowhere"), (X, Y), "not available"),
        (RBFFeatures(0), (X,), "number of centres"),
        (RBFFeatures(), (sparse.csr_array((10**5, 10**8)),), "TruncatedSVD"),
    ],
)
def test_what_cannot_be_fitted_is_refused(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.fit(*arguments)


def test_pickles_of_the_first_release_keep_working():
    stored = pickle.loads((Path(__file__).parent / "stored" / "release-0.1.pickle").read_bytes())
    for model, x, predictions, probabilities in stored:
        assert repr(clone(model)) == repr(model)
        assert model.predict(x).tolist() == pytest.approx(predictions.tolist(), abs=1e-5)
        if probabilities is not None:
            assert model.predict_proba(x) == pytest.approx(probabilities)
