"""The loss, the class weights and the metrics that a caller chooses."""

from functools import partial

import numpy as np
import pytest
import torch
import torchmetrics
from oracles import array, seeded
from scipy import special
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from rbf_torch import InputError
from rbf_torch.errors import RBFWarning
from rbf_torch.training import RBFModule, TensorBatches, TensorDataModule
from rbf_torch.training._members import fold_of

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

X = torch.randn(120, 2, generator=seeded())
VALUES = 2 * X[:, 0].sin() + X[:, 1]
CLASSES = torch.bucketize(VALUES, torch.tensor([0.5, 2.0]))
LABELS = torch.stack([X[:, 0] > 0, X[:, 1] > 1, X.norm(dim=1) < 1], 1)
WEIGHTS = 2 * torch.rand(120, generator=seeded(1))
PROBLEMS = {
    "value": ("regression", 1, VALUES),
    "values": ("regression", 2, 2 * X),
    "classes": ("classification", 3, CLASSES),
    "logit": ("classification", 1, VALUES > 0),
    "labels": ("multilabel", 3, LABELS),
}


def started(problem, kind=RBFModule, **options):
    task, n_outputs, y = PROBLEMS[problem]
    module = kind(2, n_outputs, 6, task=task, **options)
    module.initialize(X, y)
    nn.init.normal_(module.network.head.weight)
    return module, y


def batches(*tensors):
    return TensorBatches(X, *tensors, batch_size=50, seed=0)


def absolute(outputs, y):
    return np.abs(outputs - y.reshape(outputs.shape)).mean(1)


def squared(outputs, y):
    return np.square(outputs - y.reshape(outputs.shape)).mean(1)


def huber(outputs, y, delta=1.0):
    return special.huber(delta, outputs - y.reshape(outputs.shape)).mean(1)


def softmax(outputs, y, power=0):
    p = special.softmax(outputs, 1)[np.arange(len(y)), y.astype(int)]
    return -((1 - p) ** power) * np.log(p)


def binary(outputs, y, power=0):
    p = special.expit(outputs * (2 * y.reshape(outputs.shape) - 1))
    return (-((1 - p) ** power) * np.log(p)).mean(1)


def hinge(outputs, y):
    pairs = zip(outputs, y.astype(int), strict=True)
    return np.array([max(0, 1 + np.delete(row, label).max() - row[label]) for row, label in pairs])


LOSSES = [
    ("value", "mse", squared),
    ("value", "mae", absolute),
    ("values", "huber", huber),
    ("value", nn.HuberLoss(delta=0.3), partial(huber, delta=0.3)),
    ("value", lambda outputs, y: (outputs - y).abs().mean(), absolute),
    ("values", lambda outputs, y: (outputs - y).abs(), absolute),
    ("values", {"class_path": "torch.nn.HuberLoss", "init_args": {"delta": 2.0}}, partial(huber, delta=2.0)),
    ("classes", "focal", partial(softmax, power=2)),
    ("classes", "hinge", hinge),
    ("classes", functional.cross_entropy, softmax),
    ("logit", "focal", partial(binary, power=2)),
    ("logit", nn.BCEWithLogitsLoss, binary),
    ("labels", None, binary),
    ("labels", "hinge", lambda outputs, y: np.maximum(0, 1 - (2 * y - 1) * outputs).mean(1)),
]


@pytest.mark.parametrize(("problem", "loss", "oracle"), LOSSES)
def test_the_loss_is_what_is_trained_on_and_logged(trainer, problem, loss, oracle):
    module, y = started(problem, loss=loss)
    expected = oracle(array(module(X)), array(y))
    weighted = (expected * array(WEIGHTS)).mean()
    assert module.training_step((X, y)).item() == pytest.approx(expected.mean(), rel=1e-5)
    assert module.training_step((X, y, WEIGHTS)).item() == pytest.approx(weighted, rel=1e-5)
    run = trainer(1)
    assert run.validate(module, batches(y), verbose=False)[0]["val_loss"] == pytest.approx(expected.mean(), rel=1e-5)
    assert run.test(module, batches(y, WEIGHTS), verbose=False)[0]["test_loss"] == pytest.approx(weighted, rel=1e-5)


@pytest.mark.parametrize(("problem", "loss", "oracle"), LOSSES)
def test_members_weights_and_alpha_go_with_any_loss(problem, loss, oracle):
    class_weight = [1.0, 5.0, 0.5] if problem == "classes" else None
    module, y = started(problem, loss=loss, members=3, alpha=2.0, class_weight=class_weight)
    module._current_descent().begin(len(X), None)
    z, beta, folds = array(module.network.layer(X)), array(module.network.beta), array(fold_of(X, 3))
    weights = array(WEIGHTS) * (1 if class_weight is None else np.array(class_weight)[y])
    n_terms, objectives = 1 if problem == "classes" else beta.shape[1], []
    for member in range(3):
        own = 3 * beta[member::3]
        losses = oracle(z[:, member::3] @ own, array(y)) * weights * (folds != member) * 3 / 2
        objectives.append((losses.sum() + 2.0 * np.square(own).sum() / n_terms) / len(X))
    assert module.training_step((X, y, WEIGHTS)).item() == pytest.approx(np.mean(objectives), rel=1e-5)


@pytest.mark.parametrize(("problem", "loss"), [case[:2] for case in LOSSES])
def test_each_weighted_loss_has_the_right_gradient(problem, loss):
    module, y = started(problem, loss=loss)
    criterion, outputs = module._new_criterion(), module(X[:8]).detach().double().requires_grad_()
    assert torch.autograd.gradcheck(lambda outputs: criterion(outputs, y[:8], WEIGHTS[:8]), outputs)


def test_a_loss_may_have_more_outputs_than_targets(trainer):
    levels, y = torch.tensor([0.1, 0.5, 0.9]), X[:, 0] + 0.5 * torch.randn(120)

    def pinball(outputs, y):
        errors = y[:, None] - outputs
        return torch.maximum(levels.to(errors) * errors, (levels.to(errors) - 1) * errors)

    module, run = RBFModule(2, 3, 3, loss=pinball, learning_rate=0.1), trainer(1)
    run.fit(module, TensorBatches(X, y, n_batches=150), batches(y))
    assert_close((y[:, None] < module(X)).float().mean(0), levels, atol=0.05, rtol=0)
    assert run.callback_metrics.keys() == {"train_loss", "val_loss"}


def test_a_loss_with_parameters_learns_them_and_keeps_them(reloaded):
    class Gaussian(nn.Module):
        def __init__(self):
            super().__init__()
            self.log_variance = nn.Parameter(torch.zeros(()))

        def forward(self, outputs, y):
            return (outputs - y).square() / self.log_variance.exp() + self.log_variance

    loss, fresh = Gaussian(), Gaussian()
    reloaded(RBFModule(2, 1, 6, loss=loss), batches(VALUES), loss=fresh)
    assert fresh.log_variance == loss.log_variance > 0
    assert reloaded(RBFModule(2, 1, 6, loss=loss), batches(VALUES)).initialized


class Overrides(RBFModule):
    def loss(self, outputs, y):
        return super().loss(outputs, y).sqrt()


class Assigns(RBFModule):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.loss = nn.L1Loss()

    def training_step(self, batch):
        return self.loss(self(batch[0])[:, 0], batch[1])


@pytest.mark.parametrize("kind", [Overrides, Assigns])
def test_a_subclasss_loss_is_the_one_that_is_logged(trainer, kind):
    (module, y), run = started("value", kind), trainer(1)
    assert module.training_step((X, y)).item() == pytest.approx(absolute(array(module(X)), array(y)).mean(), rel=1e-5)
    run.fit(module, batches(y), batches(y, WEIGHTS))
    expected = (absolute(array(module(X)), array(y)) * array(WEIGHTS)).mean()
    assert run.callback_metrics["val_loss"].item() == pytest.approx(expected, rel=1e-5)


def test_a_step_that_passes_the_loss_by_is_told_what_is_logged(trainer):
    class OwnStep(RBFModule):
        def loss(self, batch):
            return functional.l1_loss(self(batch[0])[:, 0], batch[1])

        def training_step(self, batch):
            return self.loss(batch)

    with pytest.warns(RBFWarning, match="still the task's default loss.*loss="):
        trainer(1).fit(OwnStep(2, 1, 6), batches(VALUES), batches(VALUES))


@pytest.mark.parametrize("class_weight", ["balanced", {1: 4.0}, torch.tensor([0.5, 4.0])])
def test_class_weights_lead_where_scikit_learns_do(trainer, class_weight):
    y, frozen = (VALUES + torch.randn(120) > 1.5).long(), ["mu", "gamma", "projection"]
    options = {"gamma": 1.0, "freeze": frozen, "alpha": 0.5, "class_weight": class_weight, "scheduler": None}
    optimizer = partial(torch.optim.LBFGS, lr=1, max_iter=60, line_search_fn="strong_wolfe")
    module = RBFModule(2, 1, 4, task="classification", optimizer=optimizer, **options)
    trainer(1, precision="64-true").fit(module, TensorBatches(X, y, WEIGHTS))
    if isinstance(class_weight, str):
        totals = np.bincount(y, WEIGHTS)
        class_weight = totals.sum() / (2 * totals)
    given = class_weight if isinstance(class_weight, dict) else dict(enumerate(class_weight.tolist()))
    expected = LogisticRegression(C=1.0, class_weight=given, tol=1e-10)
    expected.fit(array(module.network.layer(X)), y, sample_weight=array(WEIGHTS))
    assert array(module.network.head.weight) == pytest.approx(expected.coef_, abs=1e-3)


def test_balanced_weights_are_of_the_training_rows_and_come_back_from_a_checkpoint(trainer, reloaded):
    module = reloaded(RBFModule(2, 3, 6, task="classification", class_weight="balanced"), batches(CLASSES))
    (scores,) = trainer(1).validate(module, TensorBatches(X[:40], CLASSES[:40]), verbose=False)
    expected = softmax(array(module(X)), array(CLASSES)) * compute_sample_weight("balanced", CLASSES)
    assert scores["val_loss"] == pytest.approx(expected[:40].mean(), rel=1e-5)


@pytest.mark.parametrize("class_weight", ["balanced", [1.0, 6.0, 0.5]])
def test_with_labels_the_class_weights_are_those_of_the_ones(trainer, reloaded, class_weight):
    module = reloaded(RBFModule(2, 3, 6, task="multilabel", class_weight=class_weight), batches(LABELS))
    ones = (~LABELS).sum(0) / LABELS.sum(0) if class_weight == "balanced" else torch.tensor(class_weight)
    expected = functional.binary_cross_entropy_with_logits(module(X), LABELS.float(), WEIGHTS[:, None], pos_weight=ones)
    (scores,) = trainer(1).validate(module, batches(LABELS, WEIGHTS), verbose=False)
    assert scores["val_loss"] == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("n_labels", [1, 3])
def test_labels_are_learned_and_scored_as_by_scikit_learn(trainer, n_labels):
    y = LABELS[:, :n_labels]
    module, run = RBFModule(2, n_labels, 8, task="multilabel", metrics="Recall"), trainer(8)
    run.fit(module, TensorDataModule(X, y, batch_size=50, validation_share=0))
    (scores,) = run.test(module, batches(y), verbose=False)
    logits = array(module(X))
    expected = {
        "test_accuracy": 1 - metrics.hamming_loss(y, logits > 0),
        "test_f1": np.mean([metrics.f1_score(y[:, j], logits[:, j] > 0) for j in range(n_labels)]),
        "test_auroc": metrics.roc_auc_score(y, logits),
        "test_loss": binary(logits, array(y)).mean(),
    }
    recall = [metrics.recall_score(y[:, j], logits[:, j] > 0) for j in range(n_labels)]
    expected["test_MultilabelRecall" if n_labels > 1 else "test_BinaryRecall"] = np.average(recall, weights=y.sum(0))
    assert scores == pytest.approx(expected, rel=1e-4)
    assert scores["test_auroc"] > 0.95


@pytest.mark.parametrize(
    ("problem", "given", "name", "oracle"),
    [
        ("value", torchmetrics.MeanAbsoluteError(), "MeanAbsoluteError", metrics.mean_absolute_error),
        ("values", ["MeanAbsoluteError"], "MeanAbsoluteError", metrics.mean_absolute_error),
        ("value", {"mse": torchmetrics.MeanSquaredError()}, "mse", metrics.mean_squared_error),
        (
            "classes",
            torchmetrics.MetricCollection({"f1": torchmetrics.F1Score("multiclass", num_classes=3, average="macro")}),
            "f1",
            lambda y, logits: metrics.f1_score(y, logits.argmax(1), average="macro"),
        ),
        (
            "classes",
            {"kappa": "CohenKappa"},
            "kappa",
            lambda y, logits: metrics.cohen_kappa_score(y, logits.argmax(1)),
        ),
        ("logit", {"ap": torchmetrics.AveragePrecision("binary")}, "ap", metrics.average_precision_score),
    ],
)
def test_added_metrics_come_back_from_a_checkpoint_and_match_scikit_learn(
    trainer, reloaded, problem, given, name, oracle
):
    module, y = started(problem, metrics=given)
    module = reloaded(module, batches(y))
    (scores,) = trainer(1).test(module, batches(y), verbose=False)
    assert scores[f"test_{name}"] == pytest.approx(oracle(array(y), array(module(X))), rel=1e-4)
    assert len(scores) == 4


@pytest.mark.parametrize("loss", [nn.HuberLoss(delta=0.3), partial(functional.huber_loss, delta=0.3)])
def test_torchs_losses_come_back_from_a_checkpoint(reloaded, loss):
    module = reloaded(RBFModule(2, 1, 6, loss=loss), batches(VALUES))
    expected = huber(array(module(X)), array(VALUES), 0.3).mean()
    assert module.training_step((X, VALUES)).item() == pytest.approx(expected, rel=1e-5)


def test_a_module_without_its_own_code_predicts_and_says_what_else_needs(trainer, reloaded):
    class Own(torchmetrics.MeanAbsoluteError):
        pass

    module = RBFModule(2, 1, 6, loss=lambda outputs, y: (outputs - y).abs(), metrics=Own())
    loaded = reloaded(module, batches(VALUES))
    assert_close(loaded(X), module(X))
    with pytest.warns(RBFWarning, match="Pass metrics="), pytest.raises(InputError, match="Pass loss="):
        trainer(1).validate(loaded, batches(VALUES))


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        ("value", {"loss": "hubber"}, "Did you mean 'huber'"),
        ("value", {"loss": "focal"}, "Change the task"),
        ("value", {"loss": 3}, r"function of \(outputs, y\)"),
        ("value", {"loss": "math.hypot"}, "only name what is in torch"),
        ("value", {"loss": "torch.nn.Linear"}, "cannot be"),
        ("value", {"loss": {"class_path": "HuberLoss", "init_args": {"delt": 1}}}, "Did you mean 'delta'"),
        ("value", {"loss": {"name": "huber"}}, "class_path"),
        ("value", {"loss": lambda outputs, y: 1.0}, "must return a tensor"),
        ("value", {"loss": lambda outputs, y: (outputs - y).square().mean().sqrt()}, "not a plain mean"),
        ("value", {"loss": lambda outputs, y: (outputs - y).mean() * y.max().item()}, "single rows"),
        ("classes", {"loss": nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3]))}, "reduction='none'"),
        ("labels", {"loss": nn.BCEWithLogitsLoss(), "class_weight": [1, 2, 3]}, "each row and label"),
        ("value", {"class_weight": "balanced"}, "sample_weight"),
        ("classes", {"class_weight": "balance"}, "Did you mean 'balanced'"),
        ("classes", {"class_weight": [1, 2]}, "3 numbers"),
        ("classes", {"class_weight": {3: 2}}, "from 0 to 2"),
        ("classes", {"class_weight": [1, -1, 1]}, "0 or more"),
        ("value", {"metrics": "MeanAbsolutError"}, "Did you mean 'MeanAbsoluteError'"),
        ("value", {"metrics": [metrics.r2_score]}, "torchmetrics.Metric"),
        ("value", {"metrics": ["R2Score", "R2Score"]}, "give each a name"),
        ("value", {"metrics": {"loss": "R2Score"}}, "cannot be named"),
        ("classes", {"metrics": "ConfusionMatrix"}, "one number"),
    ],
)
def test_a_bad_choice_names_its_fix(trainer, problem, options, message):
    task, n_outputs, y = PROBLEMS[problem]
    with pytest.raises(InputError, match=message):
        trainer(1).fit(RBFModule(2, n_outputs, 6, task=task, **options), batches(y, WEIGHTS), batches(y, WEIGHTS))


def test_labels_are_0_or_1_and_a_loss_must_be_finite_at_the_start(trainer):
    with pytest.raises(InputError, match="holds -1"):
        trainer(1).fit(RBFModule(2, 3, 6, task="multilabel"), batches(2.0 * LABELS - 1))
    with pytest.raises(InputError, match="at outputs of 0"):
        trainer(1).fit(RBFModule(2, 1, 6, loss=lambda outputs, y: outputs - y.exp() * outputs.log()), batches(VALUES))
