import json
import signal
from pathlib import Path

import pytest

from rbf_torch.cli._progress import Progress
from rbf_torch.tables import TableModel

FIT = "fit train.csv --target price -o model"


def rmse_on_new_rows(run):
    return json.loads(run("evaluate model test.csv --json").out)["rmse"]


@pytest.mark.parametrize("method", ["gradient", "hybrid"])
@pytest.mark.slow
def test_a_method_comes_near_the_noise_repeats_and_leaves_one_file(run, device, method):
    flags = f"--method {method} --centers 12 --device {device} --json" + " --epochs 60" * (method == "gradient")
    summary = json.loads(run(f"{FIT} {flags}").out)
    assert (summary["method"], summary["n_centers"]) == (method, 12)
    assert rmse_on_new_rows(run) < 1800
    run(f"{FIT}2 {flags}")
    assert Path("model").read_bytes() == Path("model2").read_bytes()
    assert {path.name for path in Path().iterdir()} == {"train.csv", "test.csv", "model", "model2"}


@pytest.mark.slow
def test_the_default_fits_every_part(run, device):
    outcome = run(f"{FIT} --device {device}")
    assert all(f" {method}, " in outcome.err for method in ["linear", "full", "members", "grown"])
    assert "(blend)" in outcome.out
    assert "lightning" not in outcome.err.lower()
    assert rmse_on_new_rows(run) < 1300


@pytest.fixture
def ctrl_c_in_training(monkeypatch):
    def show(self, title, done):
        if title.startswith("gradient") and done > 0.2:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Progress, "show", show)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.parametrize("method", ["auto", "gradient"])
def test_ctrl_c_keeps_the_best_model_so_far(run, ctrl_c_in_training, method):
    outcome = run(f"{FIT} --method {method} --centers 16")
    assert outcome.code == 130
    assert "Kept the best model so far in model." in outcome.err
    assert rmse_on_new_rows(run) < 3000  # the target's own spread is 15,000


@pytest.mark.slow
def test_an_unfinished_model_goes_beside_an_old_one(run, ctrl_c_in_training):
    Path("model").write_text("old")
    assert "in model.interrupted. model is as it was." in run(f"{FIT} --centers 16").err
    assert Path("model").read_text() == "old"
    assert TableModel.load("model.interrupted").network.layer.n_centers == 16


def test_divergence_names_the_learning_rate_and_saves_nothing(run):
    outcome = run(f"{FIT} --method gradient --learning-rate 1e4")
    assert outcome.code == 2
    assert "Lower the learning rate from 10000" in outcome.err.splitlines()[-1]
    assert not Path("model").exists()
