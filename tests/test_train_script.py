import runpy
import shutil
from datetime import date
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning import Trainer
from samples import houses
from scipy.special import huber

from rbf_torch.tables import TableDataModule, TableModel, bundled_table
from rbf_torch.training import RBFModule

ROOT = Path(__file__).parent.parent
CONFIGS = sorted(path.name for path in (ROOT / "configs").iterdir())
TABLE = "--data.table train.csv --data.target price --model.n_centers 16"
# Written by version 0.1 on a table with an identifier, dates and a constant, and the scores that it gave.
STORED = ROOT / "tests/training/stored"
SCORES = {"price": {"val_rmse": 1.382550}, "rooms": {"val_loss": 0.947386}}

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


@pytest.fixture
def train(tmp_path, monkeypatch):
    def train(config, flags=""):
        monkeypatch.setattr("sys.argv", ["train.py", "--config", str(ROOT / "configs" / config), *flags.split()])
        runpy.run_path(str(ROOT / "scripts/train.py"), run_name="__main__")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # so that what Lightning sets is undone
    houses(300, 0).to_csv("train.csv", index=False)
    return train


@pytest.mark.slow
def test_the_cpu_config_learns_the_digits(train):
    train("cpu.yaml")
    assert TableModel.load("digits.rbf").evaluate(bundled_table("digits"))["accuracy"] > 0.97


@pytest.mark.parametrize("config", [name for name in CONFIGS if name not in ("cpu.yaml", "fashion_mnist.yaml")])
@pytest.mark.slow
def test_a_config_for_a_table_writes_a_model_file(train, config, device):
    train(config, f"{TABLE} --trainer.accelerator {device.type} --trainer.devices 1 --trainer.strategy auto")
    assert TableModel.load("model.rbf").evaluate(houses(200, 1))["rmse"] < 2000


def test_a_run_resumes_from_its_checkpoint(train):
    train("table.yaml", f"{TABLE} --trainer.max_epochs 50 --output first.rbf")
    (checkpoint,) = Path().glob("**/*.ckpt")
    train("table.yaml", f"{TABLE} --trainer.max_epochs 51 --ckpt_path {checkpoint}")
    first, resumed = (TableModel.load(name).network.layer.mu for name in ("first.rbf", "model.rbf"))
    assert 0 < torch.dist(first, resumed) < 0.01

    houses(300, 0).iloc[:, ::-1].to_csv("train.csv", index=False)
    with pytest.raises(SystemExit, match="2"):
        train("table.yaml", f"{TABLE} --ckpt_path {checkpoint}")


def test_a_checkpoint_of_format_1_resumes_with_its_config_and_so_do_its_successors(train):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    train(STORED / "config.yaml", "--trainer.max_epochs 22 --ckpt_path price.ckpt")
    (checkpoint,) = Path().glob("lightning_logs/**/*.ckpt")
    train(STORED / "config.yaml", f"--trainer.max_epochs 24 --ckpt_path {checkpoint}")
    model = TableModel.load("model.rbf")
    assert [feature.name for feature in model.features][:2] == ["id", "day"]
    before = torch.load("price.ckpt", weights_only=True)["state_dict"]["network.layer.mu"]
    assert 0 < torch.dist(before, model.network.layer.mu.float()) < 0.1


@pytest.mark.filterwarnings("ignore:.*count as one", "ignore:No positive samples")
@pytest.mark.parametrize("target", SCORES)
@pytest.mark.parametrize("way", ["loaded module", "ckpt_path", "checkpoint"])
def test_a_checkpoint_of_format_1_scores_as_it_did(target, way):
    path = str(STORED / f"{target}.ckpt")
    data = TableDataModule(str(STORED / "table.csv"), target, checkpoint=path if way == "checkpoint" else None)
    if way == "loaded module":
        module, path = RBFModule.load_from_checkpoint(path, weights_only=True), None
    else:
        settings = torch.load(path, weights_only=True)["hyper_parameters"]
        module = RBFModule(**settings | ({"in_features": data.in_features} if way == "checkpoint" else {}))
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    (scores,) = trainer.validate(module, data, ckpt_path=path, verbose=False, weights_only=True)
    assert {name: scores[name] for name in SCORES[target]} == pytest.approx(SCORES[target], rel=1e-4)


@pytest.mark.filterwarnings("ignore::rbf_torch.errors.RBFWarning")
@pytest.mark.parametrize("way", ["loaded module", "checkpoint"])
def test_a_checkpoint_of_format_2_keeps_its_wild_cell_subtotal_and_split(way):
    """Commit 7373a5d wrote it, and gave these figures. Its table has copies, durations and dates as digits too."""
    path, table = str(STORED / "odd.ckpt"), str(STORED / "odd.csv")
    data = TableDataModule(table, "y", validation_share=0.3, checkpoint=path if way == "checkpoint" else None)
    module = RBFModule.load_from_checkpoint(path, weights_only=True)
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    assert trainer.validate(module, data, verbose=False)[0]["val_rmse"] == pytest.approx(0.990785, rel=1e-4)
    predictions = data.table_model(module).predict(pd.read_csv(table)[:3])
    assert predictions.tolist() == pytest.approx([0.0770465, -0.0175109, 0.0881974], abs=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        "--data.encoding cp1250 --data.decimal , --data.date_order dmy --data.missing -200 --data.types.zip text",
        "--config reading.yaml",
    ],
)
def test_how_to_read_the_table_is_set_by_flags_or_a_config(train, settings):
    Path("reading.yaml").write_text(
        "data: {encoding: cp1250, decimal: ',', date_order: dmy, missing: [-200], types: {zip: text}}"
    )
    rows = [f"{n % 3 + 1},000;{n % 2 + 1:02}/03/2020;{n % 4 or -200};{10 + n % 2};{n}" for n in range(60)]
    Path("train.csv").write_text("\n".join(["łąka;day;gaps;zip;price", *rows]), encoding="cp1250")
    train("table.yaml", f"{TABLE} --model.n_centers 4 --trainer.max_epochs 1 {settings}")
    size, day, gaps, code = TableModel.load("model.rbf").features
    assert (size.name, size.mean, gaps.fill, code.categories) == ("łąka", 2, 2, ["10", "11"])
    assert day.mean == pytest.approx((date(2020, 3, 1) - date(1970, 1, 1)).days + 0.5, abs=1e-6)


CHOICES = """
model:
  loss: {class_path: torch.nn.HuberLoss, init_args: {delta: 0.5}}
  optimizer: {class_path: torch.optim.SGD, init_args: {lr: 1e-2, momentum: 0.5}}
  scheduler: {class_path: torch.optim.lr_scheduler.StepLR, init_args: {step_size: 1, gamma: 0.5}, interval: step}
  metrics:
    mae: MeanAbsoluteError
    mse: {class_path: torchmetrics.MeanSquaredError, init_args: {squared: true}}
"""
OWN_CODE = """
import torch, torchmetrics

def cubed(outputs, y):
    return (outputs - y).abs() ** 3

class Descent(torch.optim.SGD): ...

class Error(torchmetrics.MeanAbsoluteError): ...
"""


def scores_and_errors(module):
    data = TableDataModule("train.csv", "price")
    (scores,) = Trainer(accelerator="cpu", logger=False).validate(module, data, verbose=False)
    return scores, (module(data.table.x.float())[:, 0] - data.table.y)[data.validation_rows].detach().abs().numpy()


def test_a_config_chooses_the_loss_optimiser_scheduler_and_metrics_and_the_checkpoint_keeps_them(train):
    Path("choices.yaml").write_text(CHOICES)
    train("table.yaml", f"{TABLE} --config choices.yaml --trainer.max_epochs 1 --trainer.check_val_every_n_epoch 1")
    (saved,), (checkpoint,) = Path().glob("**/config.yaml"), Path().glob("**/*.ckpt")
    train(saved.absolute(), f"--trainer.max_epochs 2 --ckpt_path {checkpoint}")
    (checkpoint,) = Path().glob("**/epoch=1*.ckpt")
    group = torch.load(checkpoint, weights_only=True)["optimizer_states"][0]["param_groups"][0]
    assert (group["lr"], group["momentum"]) == pytest.approx((0.01 / 2**4, 0.5))
    scores, errors = scores_and_errors(RBFModule.load_from_checkpoint(checkpoint, weights_only=True))
    expected = {"val_loss": huber(0.5, errors).mean(), "val_mae": errors.mean(), "val_mse": (errors**2).mean()}
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_a_config_names_code_of_ones_own(train, monkeypatch):
    Path("own_code.py").write_text(OWN_CODE)
    monkeypatch.syspath_prepend(".")
    flags = "--model.loss own_code.cubed --model.optimizer own_code.Descent --model.metrics [own_code.Error]"
    train("table.yaml", f"{TABLE} {flags} --trainer.max_epochs 5")
    (saved,), (checkpoint,) = Path().glob("**/config.yaml"), Path().glob("**/*.ckpt")
    assert "own_code.cubed" in saved.read_text()
    module = RBFModule.load_from_checkpoint(checkpoint, weights_only=True, loss=None, metrics=None)
    logged, (_, errors) = pd.read_csv(saved.with_name("metrics.csv")).max(), scores_and_errors(module)
    assert (logged["val_loss"], logged["val_Error"]) == pytest.approx(((errors**3).mean(), errors.mean()), rel=1e-4)


@pytest.mark.parametrize(
    ("flag", "expected"), [("balanced", "balanced"), ("[1,2.5,1]", [1, 2.5, 1]), ('{"1":2}', [1, 2, 1])]
)
def test_flags_choose_by_name_and_weigh_the_classes(train, flag, expected):
    flags = f"--model.loss focal --model.optimizer adam --model.scheduler cosine --model.class_weight {flag}"
    layer = "--model.projection 2 --model.widths full --model.rank 1 --model.gamma spacing --model.centers by_class"
    train("cpu.yaml", f"--data.dataset iris --model.n_centers 6 --trainer.max_epochs 30 {flags} {layer}")
    module = RBFModule.load_from_checkpoint(next(Path().glob("**/*.ckpt")), weights_only=True)
    assert module._loss_choice.class_weights.given == expected
    assert module.network.layer.axes.shape == (6, 1, 2)
    assert TableModel.load("digits.rbf").evaluate(bundled_table("iris"))["accuracy"] > 0.8


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data.table train.csv --data.target prize", "Did you mean 'price'?"),
        (f"{TABLE} --output train.csv", "overwrite"),
        (f"{TABLE} --ckpt_path train.csv", "not a checkpoint"),
        (f"{TABLE} --data.decimal ;", "decimal mark"),
        (f"{TABLE} --model.loss hubber", "Did you mean 'huber'?"),
        (f"{TABLE} --model.loss no_such_module.loss", "PYTHONPATH"),
    ],
)
def test_a_mistake_exits_2_and_names_its_cause(train, capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        train("table.yaml", flags)
    assert message in capsys.readouterr().err
