import contextlib
import hashlib
import json
import math
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline
from scipy.special import softmax
from torch.testing import assert_close

from rbf_torch import InputError, RBFLayer, RBFNetwork, RBFWarning
from rbf_torch.tables import NumberColumn, TableModel, Values

# Every later release must open these files. Never write them again.
# The regression and the classifier hold μ = (0, 1, 0), (1, 0, 1) and γ = 0.5,
# over (number − 10) / 2 with gaps as 12, then blue, red.
STORED = Path(__file__).parent / "stored"
REGRESSION = STORED / "format-1-regression.rbf"
CHECKED = STORED / "format-3-limits.rbf"  # the same regression, where a size above 12 counts as 12


def test_the_stored_regression_predicts_its_formula():
    frame = pd.DataFrame({"colour": ["blue", "red", "red"], "size": [10, None, 14]})
    squared_distances = [(0, 3), (3, 0), (6, 1)]
    expected = [100 + 10 * (2 * math.exp(-a / 2) - math.exp(-b / 2) + 0.5) for a, b in squared_distances]
    assert TableModel.load(REGRESSION).predict(frame).tolist() == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("text", ["007,10,blue\nNA,,red\n", "10,blue\n,red\n"])
def test_the_stored_classifier_reads_tables_without_a_header(tmp_path, text):
    model = TableModel.load(STORED / "format-1-classification.rbf")
    (tmp_path / "rows.csv").write_text(text)
    assert model.predict(model.read(tmp_path / "rows.csv")).tolist() == ["007", "NA"]


def test_the_stored_warp_is_applied_before_the_network():
    # Knots at 0, 1 and 3 with heights of -1, 1 and 2, then one unit with μ = 1, γ = 0.5 and β = 2.
    frame = pd.DataFrame({"size": [-5, 0.25, 2, 9]})
    expected = [2 * math.exp(-((height - 1) ** 2) / 2) for height in (-1, -0.5, 1.5, 2)]
    assert TableModel.load(STORED / "format-1-warp.rbf").predict(frame).tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vote", np.average([1, 2, 6], weights=np.exp([-2, -0.5, -0.5]))),
        ("neighbors", 4),
        ("interpolant", CubicSpline([0, 1, 3], [1, 2, 6], bc_type="natural")(2)),
    ],
)
def test_the_stored_models_of_three_rows_predict_their_formulas(name, expected):
    # The rows are 0, 1 and 3, with targets 1, 2 and 6. γ = 0.5 and k = 2, and the interpolant is cubic.
    model = TableModel.load(STORED / f"format-1-{name}.rbf")
    assert model.predict(pd.DataFrame({"size": [2]})).item() == pytest.approx(expected)


def test_the_stored_classifier_of_strings_gives_its_probabilities():
    # Its outputs are exp(−edits / 2) from "cat" and "hérse". Sharpness 2, power 0.5, and a trust of 3 in class b.
    outputs = np.exp([-2.5, -0.5])
    expected = softmax(3 * (2 * outputs + 0.5 * np.log(outputs + 0.02)))
    probabilities = TableModel.load(STORED / "format-1-strings.rbf").predict_proba(pd.DataFrame({"word": ["horse"]}))
    assert probabilities.loc[0, ["a", "b"]].tolist() == pytest.approx(expected)


def test_the_stored_model_of_dates_remembers_how_its_table_was_written(tmp_path):
    # Inputs are (size − 10) / 2 with gaps as 12, and weeks from 1 February 2024. One unit, with μ = 0, γ = 0.5, β = 2.
    # Its table had decimal commas, days first, and -200 for gaps. Landmarks 0, a radius of 2, and errors of 0.1 to 1.9.
    model = TableModel.load(STORED / "format-2-dates.rbf")
    (tmp_path / "rows.csv").write_text("day;size\n08/02/2024;10,000\n01/02/2024;-200\n")
    table = model.predict_table(model.read(tmp_path / "rows.csv"), interval=0.5)
    assert table["prediction"].tolist() == pytest.approx([100 + 20 * math.exp(-0.5)] * 2)
    assert table["novelty"].tolist() == [0.5, 0.5]
    assert (table["upper"] - table["prediction"]).tolist() == pytest.approx([10, 10])


def test_every_option_of_a_network_survives(tmp_path, device, dtype):
    layer = RBFLayer(1, 4, widths="center_feature", normalize=True, projection=True, device=device, dtype=dtype)
    network, x = RBFNetwork(layer, 1, bias=False), torch.randn(5, 1)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter)
    TableModel(network, [NumberColumn("é", 0.0, 0.0, 1.0)], Values("y", 0.0, 1.0)).save(tmp_path / "model")
    loaded = TableModel.load(tmp_path / "model").network
    assert_close(loaded.state_dict(), network.cpu().state_dict(), atol=0, rtol=0)
    assert_close(loaded(x), network(x))


def test_a_file_cut_anywhere_is_called_truncated(tmp_path):
    content = REGRESSION.read_bytes()
    for length in range(0, len(content), 7):
        (tmp_path / "cut").write_bytes(content[:length])
        with pytest.raises(InputError, match="truncated"):
            TableModel.load(tmp_path / "cut")


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text("rbf_torch,b\n1,2\n"),
        lambda path: torch.save({"a": torch.ones(2)}, path),
        lambda path: safetensors.torch.save_file({"a": torch.ones(2)}, path, {"format": "pt"}),
    ],
)
def test_a_foreign_file_is_refused(tmp_path, write):
    write(tmp_path / "foreign")
    with pytest.raises(InputError, match="not an rbf-torch model"):
        TableModel.load(tmp_path / "foreign")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document, tensors: document.update(format=99, features=None), "format 99.*Upgrade"),
        (lambda document, tensors: document.update(format="1"), "damaged"),
        (lambda document, tensors: document.update(target=None), "damaged"),
        (lambda document, tensors: document["features"].pop(), "damaged"),
        (lambda document, tensors: document["features"][0].update(scale=0), "damaged"),
        (lambda document, tensors: tensors.pop("layer.log_gamma"), "damaged"),
        (lambda document, tensors: tensors["head.weight"].fill_(math.nan), "damaged"),
    ],
)
def test_a_newer_or_damaged_file_says_so(tmp_path, change, message):
    with safetensors.safe_open(REGRESSION, "pt") as stored:
        document = json.loads(stored.metadata()["rbf_torch"])
    tensors = safetensors.torch.load(REGRESSION.read_bytes())
    change(document, tensors)
    safetensors.torch.save_file(tensors, tmp_path / "changed", {"rbf_torch": json.dumps(document)})
    with pytest.raises(InputError, match=message):
        TableModel.load(tmp_path / "changed")


def test_the_stored_model_with_a_checksum_and_a_limit_predicts_its_formula():
    frame = pd.DataFrame({"colour": "blue", "size": [10, 999999]})
    expected = [100 + 10 * (2 - math.exp(-1.5) + 0.5), 100 + 10 * (2 * math.exp(-0.5) - math.exp(-1) + 0.5)]
    with pytest.warns(RBFWarning, match="999999"):
        assert TableModel.load(CHECKED).predict(frame).tolist() == pytest.approx(expected)


def test_a_model_that_format_2s_release_pickled_predicts_its_formula():
    model = pickle.loads((STORED / "format-2.pickle").read_bytes())
    frame = pd.DataFrame({"colour": ["blue"], "size": [10]})
    assert model.predict(frame).item() == pytest.approx(100 + 10 * (2 - math.exp(-1.5) + 0.5))
    assert model.to_bytes() == TableModel.load(REGRESSION).to_bytes()


def test_the_checksum_is_as_documented(tmp_path):
    TableModel.load(STORED / "format-2-dates.rbf").save(tmp_path / "model")
    with safetensors.safe_open(tmp_path / "model", "np") as stored:
        document, names = json.loads(stored.metadata()["rbf_torch"]), sorted(stored.keys())
        checksum = document.pop("checksum")
        content = json.dumps(document).encode()
        for name, array in zip(names, map(stored.get_tensor, names), strict=True):
            content += json.dumps([name, array.dtype.name, array.shape]).encode() + array.tobytes()
    assert checksum == hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize("flipped_bits", [0x01, 0x10])
def test_a_changed_byte_is_refused(tmp_path, flipped_bits):
    content = CHECKED.read_bytes()
    for place, byte in enumerate(content):
        (tmp_path / "model").write_bytes(content[:place] + bytes([byte ^ flipped_bits]) + content[place + 1 :])
        with pytest.raises(InputError):
            TableModel.load(tmp_path / "model")


@pytest.mark.parametrize("stored", sorted(STORED.glob("*.rbf")), ids=lambda path: path.stem)
def test_a_saved_model_of_any_kind_is_refused_with_its_end_zeroed(tmp_path, stored):
    content = TableModel.load(stored).to_bytes()
    (tmp_path / "model").write_bytes(content)
    assert TableModel.load(tmp_path / "model").to_bytes() == content
    (tmp_path / "model").write_bytes(content.rstrip(b"\0")[:-1].ljust(len(content), b"\0"))
    with pytest.raises(InputError, match="damaged"):
        TableModel.load(tmp_path / "model")


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def assert_works_or_is_refused(path):
    frame = pd.DataFrame({"size": [1.0], "colour": "red", "day": "2024-01-01", "word": "cat", "2": 1.0, "3": "red"})
    with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
        model = TableModel.load(path)
        assert len(model.predict_table(frame, explain=True)) == 1
        model.centers()


@settings(max_examples=150, phases=[Phase.generate])
@given(stored=st.sampled_from(sorted(STORED.glob("*.rbf"))), random=st.randoms(use_true_random=True))
def test_any_damage_to_a_files_bytes_is_harmless_or_named(tmp_path_factory, stored, random):
    content, path = bytearray(stored.read_bytes()), tmp_path_factory.getbasetemp() / "damaged"
    start = random.randrange(len(content))
    content[start : start + random.choice([1, 1, 4])] = random.choice([random.randbytes(1), b"9", b"-", b"\0" * 4])
    path.write_bytes(content)
    assert_works_or_is_refused(path)


@settings(max_examples=300, phases=[Phase.generate])
@given(stored=st.sampled_from(sorted(STORED.glob("*.rbf"))), random=st.randoms(use_true_random=True))
def test_any_damage_to_a_files_fields_is_harmless_or_named(tmp_path_factory, stored, random):
    with safetensors.safe_open(stored, "pt") as file:
        document = json.loads(file.metadata()["rbf_torch"])
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    path = tmp_path_factory.getbasetemp() / "damaged"
    if document.pop("checksum", None):  # or it would refuse them all
        document["format"] = 2
    if random.random() < 0.25:
        name = random.choice(sorted(tensors))
        tensor = tensors[name]
        tensors[name] = random.choice([tensor[None], tensor.flatten()[:0], tensor.long(), tensor.half(), tensor.sum()])
    else:
        node, key = random.choice(list(places(document)))
        node[key] = random.choice([None, "x", -1, 10**12, 10**400, 0.5, math.nan, [], [None], {}, True])
    safetensors.torch.save_file(tensors, path, {"rbf_torch": json.dumps(document)})
    assert_works_or_is_refused(path)


@pytest.mark.parametrize("failure", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_no_other(tmp_path, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(type(failure)):
        TableModel.load(REGRESSION).save(tmp_path / "model")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"model": "old"}
