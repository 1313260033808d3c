import numpy as np
import pytest
from sklearn.metrics import r2_score, recall_score
from sklearn.svm import SVR
from sklearn.utils.class_weight import compute_sample_weight

from rbf_torch.estimators import RBFClassifier, RBFRegressor, from_svm


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    "options",
    [
        *[{"method": method, "n_centers": 6} for method in ("ridge", "hybrid")],
        {"method": "gradient", "n_centers": 6, "epochs": 3},
        {"method": "logistic", "n_centers": 6, "alpha": 1.0},
        *[{"method": method} for method in ("vote", "neighbors", "interpolate")],
    ],
    ids=lambda options: options["method"],
)
@pytest.mark.slow
def test_whole_weights_are_repeated_rows_in_any_order(device, random, options):
    x, counts = random.normal(size=(80, 3)), random.integers(4, size=80)
    order = random.permutation(np.arange(80).repeat(counts))
    model = RBFClassifier(**options, class_weight="balanced", random_state=0, device=device)
    weighted = model.fit(x, x[:, 0] > 0.5, counts).predict_proba(x)
    assert model.fit(x[order], x[order, 0] > 0.5).predict_proba(x) == pytest.approx(weighted)


@pytest.mark.parametrize("method", ["ridge", "vote"])
def test_copies_do_not_make_noise_look_like_signal(random, method):
    x, y = random.normal(size=(100, 3)), random.normal(size=100)
    order = random.integers(100, size=500)
    assert RBFRegressor(method=method, random_state=0).fit(x[order], y[order]).predict(x).std() < 0.4
    assert RBFClassifier(method=method, random_state=0).fit(x[order], y[order] > 0).predict_proba(x).std() < 0.15


@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize("method", ["ridge", "neighbors"])
def test_rows_that_are_equal_by_chance_are_evidence(random, method, noise):
    x = random.choice([-1.0, 1.0], size=(640, 4))
    parity = x.prod(1) > 0  # which no other combination tells anything about
    model = RBFClassifier(method=method, random_state=0).fit(x, parity ^ (random.random(640) < noise))
    assert model.score(x, parity) > 0.9
    assert model.predict_proba(x).max(1).mean() == pytest.approx(1 - noise, abs=0.1)


def test_huge_counts_give_their_shares():
    x, y = [[0.0], [0.0], [1.0], [1.0]], [0, 1, 0, 1]
    model = RBFClassifier(random_state=0).fit(x, y, [9e11 + 1, 1e11, 1e11, 9e11])
    assert model.predict_proba([[0.0], [1.0]])[:, 1] == pytest.approx([0.1, 0.9], abs=0.02)


def test_more_neighbours_than_distinct_rows_are_all_of_them(random):
    x, y = random.normal(size=(12, 2)), random.normal(size=12)
    model = RBFRegressor(method="neighbors", neighbors=15).fit(x.repeat(2, 0), y.repeat(2))
    assert model.predict(x) == pytest.approx(y.mean())


def test_class_weights_are_sample_weights_and_find_the_rare_class(random):
    y = np.where(random.random(2400) < 0.1, "rare", "usual")
    x = random.normal(size=(2400, 2)) + (y == "rare")[:, None]

    def fitted(sample_weight=None, **options):
        return RBFClassifier(8, **options, random_state=0).fit(x[:400], y[:400], sample_weight)

    for class_weight in ("balanced", {"rare": 9.5}):
        expected = fitted(compute_sample_weight(class_weight, y[:400]) / 2, alpha=0.5).decision_function(x)
        model = fitted(np.full(400, 0.5), class_weight=class_weight, alpha=0.5)
        assert model.decision_function(x) == pytest.approx(expected)
        assert recall_score(y[400:], model.predict(x[400:]), pos_label="rare") > 0.6
    assert recall_score(y[400:], fitted().predict(x[400:]), pos_label="rare") < 0.4


def test_each_output_counts_on_its_own_scale(device, random):
    x = random.uniform(-2, 2, size=(400, 2))
    y = np.column_stack([1e6 * x[:, 0], 5 + 1e-4 * np.sin(3 * x[:, 1]), np.full(400, 0.1)])
    model = RBFRegressor(64, random_state=0, device=device).fit(x[:300], y[:300], random.uniform(1, 2, 300))
    for fitted in (lambda: model, lambda: model.train_further(x[:50], y[:50], epochs=1, learning_rate=1e-12)):
        predictions = fitted().predict(x[300:])
        assert r2_score(y[300:, :2], predictions[:, :2], multioutput="raw_values").min() > 0.99
        assert predictions[:, 2] == pytest.approx(0.1)
    assert RBFRegressor(4).fit(x, y[:, :1]).predict(x).shape == (400,)


def test_further_training_follows_the_weights(random):
    x, y = random.normal(size=(100, 1)).repeat(2, 0), np.tile([0.0, 1.0], 100)
    model = from_svm(SVR().fit(x, y)).train_further(x, y, epochs=100, learning_rate=0.03, sample_weight=1 + 3 * y)
    assert model.predict(x) == pytest.approx(0.8, abs=0.05)
