import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import two_ranks
from samples import houses
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

from rbf_torch.tables import TableModel

QUICK = "--target price --method ridge --centers 20 --gamma 0.3 --alpha 0.5 --max-rows 400"
RANK = """
import atexit, os, sys, torch
from rbf_torch import recipe
from rbf_torch.cli import main
from rbf_torch.tables import TableModel

os.chdir(sys.argv[1])
torch.distributed.init_process_group("gloo")
atexit.register(torch.distributed.destroy_process_group)  # or gloo may abort as Python exits
for method in ("vote", "ridge"):
    TableModel.fit("test.csv", "price", method=method, gamma=1, distributed=True).save(method + os.environ["RANK"])
finish, calls = recipe.finish_on_all, []

def finish_or_die(*arguments, **options):
    calls.append(1)
    if len(calls) == 3 and os.environ["RANK"] == "1":
        os._exit(9)
    return finish(*arguments, **options)

recipe.finish_on_all = finish_or_die
for table, model in [("parts", "uneven"), ("train.csv", "one-empty"), ("parts", "partial")]:
    main(f"fit {{table}} -o {{model}} {} --distributed".split())
"""


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr("rbf_torch.tables.read._formats.CELLS_IN_A_PART", 1)


def assert_is_ridge_on_all(path, frame):
    model, frame = TableModel.load(path), frame.dropna(subset="price")
    area, age, _ = model.features
    numbers = [(frame[column.name].fillna(column.fill) - column.mean) / column.scale for column in (area, age)]
    z = rbf_kernel(
        np.column_stack([*numbers, frame["town"] == "A", frame["town"] == "B"]),
        model.network.layer.mu.detach(),
        gamma=0.3,
    )
    oracle = Ridge(alpha=0.5).fit(z, (frame["price"] - model.target.mean) / model.target.scale)
    assert model.network.beta.detach()[:, 0].numpy() == pytest.approx(oracle.coef_, abs=1e-6)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_sorted_table_past_the_sample_gets_the_ridge_head_of_all_its_rows(run, name):
    frame = houses(3000, 0).sort_values("price", ignore_index=True)
    frame.loc[2000:2009, "price"] = None
    frame.to_csv(name, index=False) if name.endswith("csv") else frame.to_parquet(name)
    fitted = run(f"fit {name} -o m {QUICK} --json")
    summary = json.loads(fitted.out)
    assert summary["rows"] == 2990
    assert 320 < summary["sampled_rows"] < 480
    assert "Skipped 10 row" in fitted.err
    assert_is_ridge_on_all("m", frame)
    assert TableModel.load("m").target.mean == pytest.approx(frame["price"].mean(), abs=2000)
    assert json.loads(run("evaluate m test.csv --json").out)["r2"] > 0.7


def test_a_rare_class_at_the_end_is_a_class(run):
    houses(3000, 0).assign(price=["a", "b"] * 1499 + ["a", "007"]).to_csv("t.csv", index=False)
    assert run(f"fit t.csv -o m {QUICK}").code == 0
    assert TableModel.load("m").target.labels == ["007", "a", "b"]


def test_a_stray_word_outside_the_sample_is_found_before_the_search(run):
    frame = houses(3000, 0).astype({"area": object})
    frame.loc[2900, "area"] = "oops"
    frame.to_csv("t.csv", index=False)
    failed = run(f"fit t.csv -o m {QUICK}")
    assert failed.code == 2
    assert "line 2902 of t.csv" in failed.err
    assert "centres" not in failed.err


def test_predictions_in_parts_line_up_and_a_late_fault_leaves_the_old_output(run):
    run(f"fit train.csv -o m {QUICK}")
    frame = houses(1000, 1).assign(ref=range(1000))
    frame.to_csv("t.csv", index=False)
    predicted = pd.read_csv(io.StringIO(run("predict m t.csv --keep ref").out))
    assert predicted["ref"].tolist() == list(range(1000))
    assert predicted["prediction"].to_numpy() == pytest.approx(TableModel.load("m").predict(frame).to_numpy())
    with open("t.csv", "a") as file:
        file.write("oops,1,A,1,1\n")
    Path("out.csv").write_text("old")
    assert "line 1002" in run("predict m t.csv -o out.csv").err
    assert Path("out.csv").read_text() == "old"


@pytest.mark.slow
def test_two_ranks_give_the_model_of_one_and_a_dead_rank_gives_none(run, tmp_path, monkeypatch):
    monkeypatch.undo(), monkeypatch.chdir(tmp_path)
    frame = houses(3000, 0)
    frame.to_csv("train.csv", index=False)
    Path("parts").mkdir()
    for number, part in enumerate([frame[:2000], frame[2000:2100], frame[:0], frame[2100:]]):
        part.to_parquet(f"parts/{number}.parquet", index=False)
    Path("rank.py").write_text(RANK.format(QUICK))
    assert two_ranks.run("rank.py", tmp_path) == [1, 9]
    log = Path("0.log").read_text()
    assert "has stopped" in log
    assert "Traceback" not in log
    assert not Path("partial").exists()
    assert all(Path(f"{method}0").read_bytes() == Path(f"{method}1").read_bytes() for method in ("vote", "ridge"))
    assert_is_ridge_on_all("uneven", frame), assert_is_ridge_on_all("one-empty", frame)
    run(f"fit parts -o alone {QUICK}")
    assert TableModel.load("alone").network.layer.mu.equal(TableModel.load("uneven").network.layer.mu)


def test_distributed_without_torchrun_says_so(run):
    assert "needs torchrun" in run(f"fit train.csv -o m {QUICK} --distributed").err
