import subprocess
import sys

import pytest
import torch
from oracles import seeded
from torch.testing import assert_close

from rbf_torch import ColumnWarp, InputError
from rbf_torch.nn import Model
from rbf_torch.task import Task
from rbf_torch.training import RBFModule, TensorBatches, loop, train_quietly

X = torch.randn(200, 2, generator=seeded())
WITHOUT_LIGHTNING = """
import sys
import numpy as np
from rbf_torch.cli import main
from rbf_torch.estimators import RBFRegressor

x = np.random.default_rng(0).normal(size=(40, 3))
np.savetxt("rows.csv", x, delimiter=",", header="a,b,y", comments="")
options = ["rows.csv", "--target", "y", "--centers", "4", "--epochs", "2"]
assert not main(["fit", *options, "--method", "gradient", "-o", "model.rbf"])
assert not main(["compare", *options, "--seeds", "1", "-o", "results"])
RBFRegressor(method="gradient", n_centers=4, epochs=2).fit(x, x[:, 0]).train_further(x, x[:, 0], epochs=1)
assert not {"lightning", "torchmetrics"} & set(sys.modules)
"""


@pytest.mark.parametrize(("task", "y"), [("regression", X.sin()), ("classification", X[:, 0].gt(0).long())])
def test_the_loop_takes_the_steps_that_a_trainer_takes(task, y):
    options = {"alpha": 0.5, "dropout": 0.1, "input_noise": 0.1, "weight_decay": 0.1, "freeze": ["projection"]}
    tensors, steps = (X, y, 0.5 + torch.rand(200)), []
    module = RBFModule(2, 2, 8, task=task, warp=4, seed=1, **options)
    train_quietly(module, TensorBatches(*tensors, batch_size=64, seed=2, n_batches=9), X.device, lambda _: None)

    settings = loop.Settings(2, 2, **options)
    model = Model(loop.new_network(settings, 8), Task.named(task, 2), warp=ColumnWarp(2, 4))
    batches = TensorBatches(*tensors, batch_size=64, seed=2, n_batches=9)
    loop.train(model, settings, batches, seed=1, centers="kmeans", after_step=steps.append)
    assert_close(model(X), module(X), rtol=0, atol=0)
    assert steps == list(range(1, 10))


def test_divergence_names_the_learning_rate():
    settings = loop.Settings(2, 2, learning_rate=1e6)
    model = Model(loop.new_network(settings, 8), Task.named("regression", 2))
    with pytest.raises(InputError, match="diverged.*learning rate"):
        loop.train(model, settings, TensorBatches(X, X, n_batches=20), seed=0, centers="random")


@pytest.mark.slow
def test_a_table_fit_a_comparison_and_an_estimator_load_no_lightning(tmp_path):
    result = subprocess.run([sys.executable, "-c", WITHOUT_LIGHTNING], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
