from pathlib import Path

import pandas as pd
import pytest
from matplotlib.image import imread

METHODS = ["ridge", "gradient, beta only", "gradient", "gradient, then ridge", "hybrid"]


@pytest.mark.slow
def test_five_methods_share_a_start_and_an_objective(run, device):
    flags = f"--centers 4 8 --seeds 2 --gamma 0.5 --alpha 1 --epochs 250 --device {device}"
    outcome = run(f"compare train.csv --target price -o results {flags}")
    results = pd.read_csv("results/results.csv")
    assert results["method"].tolist() == 4 * METHODS

    objectives = results.pivot(index=["n_centers", "seed"], columns="method", values="objective")
    assert objectives["gradient, beta only"].tolist() == pytest.approx(objectives["ridge"].tolist(), rel=0.02)
    assert (objectives["ridge"] <= objectives["gradient, beta only"] + 1e-6).all()
    assert (objectives["gradient, then ridge"] <= objectives["gradient"] + 1e-6).all()
    assert (objectives[["gradient", "hybrid"]].max(axis=1) < objectives["ridge"]).all()

    errors = results.query("method == 'hybrid' and n_centers == 8")["rmse"]
    assert 800 < errors.mean() < 3000  # the noise is 1,000
    assert f"{errors.mean():,.0f} ± " in outcome.out.splitlines()[-1]
    assert Path("results/summary.md").read_text(encoding="utf-8") == outcome.out
    assert (
        pd.read_csv("results/curves.csv")
        .groupby(["method", "n_centers", "seed"])["seconds"]
        .is_monotonic_increasing.all()
    )
    assert all(imread(f"results/error_vs_{name}.png").std() > 0 for name in ("time", "centers"))
    assert list(results) == ["method", "n_centers", "seed", "gamma", "alpha", "objective", "seconds", "rmse"]
    assert list(pd.read_csv("results/curves.csv")) == ["method", "n_centers", "seed", "seconds", "rmse"]
    for name in ("error_vs_time", "error_vs_centers", "distance_vs_steps"):
        assert all(Path(f"results/{name}.{ending}").stat().st_size for ending in ("png", "svg", "pdf"))


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


def test_classes_get_an_error_rate(run, no_plots):
    run("compare --dataset iris -o results --centers 8 --seeds 1 --epochs 100")
    assert pd.read_csv("results/results.csv")["error_rate"].between(0, 0.2).tolist() == [True] * 5


def test_classes_under_the_cross_entropy_get_a_log_loss(run, no_plots):
    outcome = run("compare --dataset iris -o results --centers 8 --seeds 1 --loss cross-entropy --clock cpu")
    results = pd.read_csv("results/results.csv", index_col="method")
    assert results["error_rate"].between(0, 0.2).tolist() == [True] * 5
    assert results.loc["logistic", "log_loss"] < 0.5  # a guess scores ln 3
    assert "Test log loss | Training objective | CPU seconds" in outcome.out


def test_values_have_no_cross_entropy(run):
    outcome = run("compare train.csv --target price -o results --loss cross_entropy")
    assert (outcome.code, "is for classes" in outcome.err, Path("results").exists()) == (2, True, False)
