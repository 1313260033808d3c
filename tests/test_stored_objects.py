"""Commit 7373a5d pickled these objects, and gave these predictions for the rows. Never write the files again."""

import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

STORED = Path(__file__).parent / "stored"
EXPECTED = json.loads((STORED / "objects.json").read_text())
FRAME = pd.DataFrame(EXPECTED.pop("rows"))
X = FRAME[["a", "b"]].to_numpy()
USES = {
    "classifier": lambda stored: stored.predict_proba(X),
    "regressor": lambda stored: stored.predict(X),
    "features": lambda stored: stored.transform(X),
    "fit": lambda stored: stored.predict(torch.tensor(X)),
    "selection": lambda stored: stored.network.predict(torch.tensor(X)),
    "module": lambda stored: stored(torch.tensor(X).float()).detach(),
}


@pytest.fixture(scope="module")
def objects():
    return pickle.loads(gzip.decompress((STORED / "objects.pickle.gz").read_bytes()))


@pytest.mark.parametrize("name", [name for name in EXPECTED if not name.startswith("table")])
def test_a_pickled_object_predicts_as_it_did(objects, name):
    for stored in (objects[name], pickle.loads(pickle.dumps(objects[name]))):
        assert np.asarray(USES[name.split()[0]](stored)) == pytest.approx(np.array(EXPECTED[name]), abs=1e-5)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("table")])
def test_a_pickled_table_model_predicts_as_it_did_and_saves(objects, name, tmp_path):
    objects[name].save(tmp_path / "model")
    options = {"interval": 0.5} if "lower" in EXPECTED[name] else {"probabilities": True}
    for model in (objects[name], type(objects[name]).load(tmp_path / "model")):
        pd.testing.assert_frame_equal(model.predict_table(FRAME, **options), pd.DataFrame(EXPECTED[name]), atol=1e-4)


def test_pickled_results_keep_their_fields(objects):
    clustering, ridge_fit, settings, reading = objects["results"]
    assert (clustering.centers.shape, ridge_fit.alpha, settings.method, reading.missing) == ((2, 2), 0.1, "ridge", ())
    held_out = objects["fit"].held_out_outputs
    assert (held_out.x - held_out.y).square().mean().sqrt() == pytest.approx(objects["fit"].held_out.network)


@pytest.mark.parametrize("path", ["table.csv", "table.parquet", "folder"])
def test_a_pickled_sample_streams_the_rest_of_its_table(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample = pickle.loads(gzip.decompress((STORED / "samples.pickle.gz").read_bytes()))[path]  # before its files exist
    a = np.arange(200.0)
    frame = pd.DataFrame({"a": a % 17, "y": a / 4})
    Path("folder").mkdir()
    for name, rows in {"table.csv": frame, "folder/1.csv": frame[:100], "folder/2.csv": frame[100:]}.items():
        rows.to_csv(name, index=False)
    frame.to_parquet("table.parquet")
    for table in (pickle.loads(pickle.dumps(sample)), sample):
        x, y = (torch.cat(batches).numpy() for batches in zip(*table.all_rows, strict=True))
        assert len(table.x) < 100
        assert x[:, 0] * table.features[0].scale + table.features[0].mean == pytest.approx(a % 17, abs=1e-9)
        assert y * table.target.scale + table.target.mean == pytest.approx(a / 4, abs=1e-9)
