import runpy
from pathlib import Path

import pytest
import torch
from samples import houses

from rbf_torch.tables import TableModel, bundled_table

ROOT = Path(__file__).parent.parent
CONFIGS = sorted(path.name for path in (ROOT / "configs").iterdir())
TABLE = "--data.table train.csv --data.target price --model.n_centers 16"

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


def test_the_cpu_config_learns_the_digits(train):
    train("cpu.yaml")
    assert TableModel.load("digits.rbf").evaluate(bundled_table("digits"))["accuracy"] > 0.97


@pytest.mark.parametrize("config", [name for name in CONFIGS if name not in ("cpu.yaml", "fashion_mnist.yaml")])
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


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data.table train.csv --data.target prize", "Did you mean 'price'?"),
        (f"{TABLE} --output train.csv", "overwrite"),
    ],
)
def test_a_mistake_exits_2_and_names_its_cause(train, capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        train("table.yaml", flags)
    assert message in capsys.readouterr().err
