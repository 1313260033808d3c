import pytest
import torch
from torch.nn.functional import cross_entropy

from rbf_torch import InputError, RBFLayer, RBFNetwork, recipe


def untrained(n_outputs, method):
    layer = RBFLayer.from_centers(torch.linspace(-2, 2, 8, dtype=torch.float64)[:, None], gamma=1.0)
    network = RBFNetwork(layer, n_outputs)
    torch.nn.init.normal_(network.head.weight, std=0.3)
    return recipe.Fit(network, 1.0, 0.0, None, method)


def sorted_batches(x, y):
    return list(zip(x[y.argsort()].split(500), y.sort().values.split(500), strict=True))


def test_a_trained_head_of_values_reaches_the_noise():
    x = torch.rand(5000, 1, dtype=torch.float64) * 4 - 2
    batches = sorted_batches(x, x[:, 0].sin() + 0.1 * torch.randn(5000))
    fit = recipe.finish_on_all(untrained(1, "gradient"), batches, recipe.Settings(method="gradient"))
    assert (fit.predict(x) - x.sin()).abs().max() < 0.03


def test_a_trained_head_of_classes_nears_the_true_log_loss():
    x = torch.rand(5000, 1, dtype=torch.float64) * 4 - 2
    logits = torch.cat([(2 * x).sin(), 0 * x], 1)
    y = torch.multinomial(logits.softmax(1), 1)[:, 0]
    fit = untrained(2, "gradient")
    assert cross_entropy(fit.predict(x), y) > cross_entropy(logits, y) + 0.03
    recipe.finish_on_all(fit, sorted_batches(x, y), recipe.Settings(method="gradient"), n_classes=2)
    assert cross_entropy(fit.predict(x), y) < cross_entropy(logits, y) + 0.003


def test_a_model_of_all_rows_is_refused():
    with pytest.raises(InputError, match="must hold them all"):
        recipe.finish_on_all(untrained(1, "vote"), [], recipe.Settings(method="vote"))
