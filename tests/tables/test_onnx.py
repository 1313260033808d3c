import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from samples import houses, waves
from sklearn.metrics.pairwise import rbf_kernel

import rbf_torch as rbf
from rbf_torch import recipe
from rbf_torch.tables import Reading, TableModel, prepare

STORED = Path(__file__).parent / "stored"


def run_exported(model, frame, path):
    """As a user would, from the file and its metadata alone."""
    model.export(path)
    session = onnxruntime.InferenceSession(path)
    about = {name: json.loads(value) for name, value in session.get_modelmeta().custom_metadata_map.items()}
    numbered = frame.assign(**{name: pd.Index(of).get_indexer(frame[name]) for name, of in about["categories"].items()})
    return session.run(None, {"x": numbered[about["columns"]].to_numpy(float)})


def test_scaling_gaps_categories_and_a_warp_are_inside_the_graph(tmp_path):
    train, test = (houses(200, seed).assign(area=lambda frame: frame["area"] + 1e9) for seed in (0, 1))
    test.loc[0, "town"] = "new"
    table = prepare(train, "price")
    warp = rbf.ColumnWarp(4, dtype=torch.float64).initialize(table.x)
    layer = rbf.RBFLayer(4, 16, widths="center_feature", projection=True).initialize(warp.transform(table.x))
    network = rbf.RBFNetwork(layer, 1)
    rbf.fit_ridge(network, warp.transform(table.x), table.y, alpha=0.1)
    model = TableModel.for_table(table, network, warp)
    with pytest.warns(rbf.RBFWarning, match="never saw"):
        expected = model.predict(test)
    assert run_exported(model, test, tmp_path / "m.onnx")[0] == pytest.approx(expected, abs=0.1)
    assert str(Path(rbf.__file__).parent).encode() not in (tmp_path / "m.onnx").read_bytes()


def test_a_classifier_gives_its_labels_and_probabilities(tmp_path):
    train, test = (houses(200, seed).eval("price = price > 1e5") for seed in (0, 1))
    table = prepare(train.assign(price=np.where(train["price"], "élevé", "007")), "price")
    network = rbf.nearest_neighbors(table.x, table.y, k=4, task="classification")
    model = TableModel.for_table(table, network, calibration=rbf.Calibration(2.0, 0.5, [1.0, 3.0]))
    labels, probabilities = run_exported(model, test, tmp_path / "m.onnx")
    assert labels.tolist() == model.predict(test).tolist()
    assert probabilities == pytest.approx(model.predict_proba(test).to_numpy(), abs=1e-6)


def test_dates_and_marks_of_gaps_are_inside_the_graph(tmp_path):
    days = pd.Series(pd.date_range("2020-01-01", periods=200, freq="103h"))
    frame = houses(200, 0).fillna(-200).assign(day=days.where(days.index % 9 > 0))
    table = prepare(frame, "price", reading=Reading(missing=["-200"]))
    network = rbf.RBFNetwork(rbf.RBFLayer(table.x.shape[1], 16).double().initialize(table.x), 1)
    rbf.fit_ridge(network, table.x, table.y, alpha=0.1)
    model, numbered = TableModel.for_table(table, network), (frame["day"] - pd.Timestamp(0)) / pd.Timedelta(days=1)
    exported = run_exported(model, frame.assign(day=numbered), tmp_path / "m.onnx")[0]
    assert exported == pytest.approx(model.predict(frame), abs=0.1)


def test_the_limit_on_wild_cells_is_inside_the_graph(tmp_path):
    model, frame = TableModel.load(STORED / "format-3-limits.rbf"), pd.DataFrame({"colour": "red", "size": [3, 12, 99]})
    expected = model.predict(frame.assign(size=[3, 12, 12]))
    assert run_exported(model, frame, tmp_path / "m.onnx")[0] == pytest.approx(expected)


@pytest.mark.parametrize("settings", [{"method": "vote"}, {"method": "neighbors", "neighbors": 40}])
def test_weights_of_rows_are_saved_exported_and_explained(tmp_path, settings):
    frame, weights = waves(40), torch.rand(40, dtype=torch.float64) + 0.1
    table = prepare(frame, "y")
    fit = recipe.fit(table.x, table.y, recipe.Settings(gamma=2.0, **settings), sample_weight=weights)
    TableModel.for_table(table, fit.network).save(tmp_path / "m")
    model, votes = TableModel.load(tmp_path / "m"), rbf_kernel(table.x, gamma=2.0) * weights.numpy()
    shares = votes / votes.sum(1, keepdims=True)
    expected, explained = shares @ frame["y"], model.predict_table(frame, explain=True)
    assert explained["prediction"].to_numpy() == pytest.approx(expected)
    assert explained["contribution_1"].abs().to_numpy() == pytest.approx(
        np.abs(shares * (frame["y"] - frame["y"].mean()).to_numpy()).max(1)
    )
    assert run_exported(model, frame, tmp_path / "m.onnx")[0] == pytest.approx(expected, abs=1e-6)


def test_a_model_of_strings_is_refused(tmp_path):
    with pytest.raises(rbf.InputError, match="no distance between strings"):
        TableModel.load(STORED / "format-1-strings.rbf").export(tmp_path / "m.onnx")
