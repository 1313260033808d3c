import numpy as np
import pytest
import torch
from sklearn import metrics

from rbf_torch import InputError
from rbf_torch.data import Outputs
from rbf_torch.task import Task


def problem(name, n_outputs):
    task = Task.named(name, n_outputs)
    outputs, weights = torch.randn(200, n_outputs).double(), torch.rand(200).double()
    y = torch.randint(task.n_classes, (200,)) if task.n_classes else torch.randn(200, n_outputs).double()
    y = (y > 0).long() if name == "multilabel" else y
    return task, y, Outputs(outputs, task.encode(y, torch.float64), weights / weights.mean())


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_values_are_scored_as_by_scikit_learn(n_outputs):
    task, y, outputs = problem("regression", n_outputs)
    mse = metrics.mean_squared_error(y, outputs.values, sample_weight=outputs.weights)
    assert (task.error(outputs), task.loss(outputs.values, y, outputs.weights)) == pytest.approx((mse, mse))
    assert (task.score(outputs), task.reported_error(outputs)) == pytest.approx((mse**0.5, mse**0.5))


@pytest.mark.parametrize("n_outputs", [1, 2, 3])
def test_classes_are_scored_as_by_scikit_learn(n_outputs):
    task, y, outputs = problem("classification", n_outputs)
    logits = torch.cat([0 * outputs.values, outputs.values], 1) if n_outputs == 1 else outputs.values
    accuracy = metrics.accuracy_score(y, logits.argmax(1), sample_weight=outputs.weights)
    log_loss = metrics.log_loss(y, logits.softmax(1), sample_weight=outputs.weights)
    assert (task.score(outputs), task.error(outputs)) == pytest.approx((accuracy, 1 - accuracy))
    assert task.loss(outputs.values, y, outputs.weights) == pytest.approx(log_loss)
    assert torch.equal(task.predict(outputs.y), y)


def test_labels_are_scored_as_by_scikit_learn():
    task, y, outputs = problem("multilabel", 3)
    shares, weights = outputs.values.sigmoid(), outputs.weights
    truth, predicted, given = y.numpy(), shares.numpy(), {"sample_weight": weights.numpy()}
    log_loss = np.mean([metrics.log_loss(truth[:, j], predicted[:, j], **given) for j in range(3)])
    assert task.loss(outputs.values, y, weights) == pytest.approx(log_loss)
    assert (task.row_losses(outputs.values, outputs.y) * weights).mean() == pytest.approx(log_loss)
    assert 1 - task.score(outputs) == pytest.approx(metrics.hamming_loss(truth, predicted > 0.5, **given))
    brier = metrics.mean_squared_error(truth, predicted, **given)
    assert task.validation_losses(outputs, outputs) == pytest.approx((brier, brier))
    assert torch.equal(task.predict(outputs.y), y)
    torch.testing.assert_close(task.link(task.expected(outputs.values)), outputs.values)


def test_the_validation_loss_of_classes_does_not_depend_on_the_scale_of_the_outputs():
    task, _, outputs = problem("classification", 3)
    small, large = (Outputs(scale * (outputs.values + outputs.y), outputs.y) for scale in (1, 4))
    briers = [
        np.square((2 ** (k / 2) * small.values).softmax(1).numpy() - small.y.numpy()).sum(1) for k in range(-8, 9)
    ]
    best = min(brier.mean() for brier in briers) / 2
    assert task.validation_losses(small, small) == pytest.approx((best, best))
    assert task.validation_losses(large, large) == pytest.approx((best, best))


@pytest.mark.parametrize("name", ["regression", "classification", "multilabel"])
def test_a_newton_step_goes_down_the_gradient_of_the_loss(name):
    task, y, outputs = problem(name, 3)
    residuals, weights = task.newton_step(outputs.values, outputs.y)
    gradient = torch.func.grad(task.loss)(outputs.values, y)
    pull = residuals if weights is None else residuals * weights[:, None]
    torch.testing.assert_close(pull / pull.norm(), -gradient / gradient.norm())


def test_an_unknown_name_is_refused():
    with pytest.raises(InputError, match="Did you mean 'classification'"):
        Task.named("classify", 2)
