"""The page of `fit --report`, and the summary for a notebook."""

import base64
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch
from samples import houses, unscaled
from sklearn import metrics

from rbf_torch import recipe, reports
from rbf_torch.errors import RBFWarning, collected_warnings
from rbf_torch.tables import TableModel, prepare

QUICK = {"method": "ridge", "centers": 16}
STORED = Path(__file__).parent.parent / "tables/stored"


class Page(HTMLParser):
    """It fails on a tag that is closed out of turn."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.tables, self.text, self._open = [], [], [], "", []
        self.feed(html)
        self.text = " ".join(self.text.split())
        assert not self._open

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]
        self._open += [tag] * (tag not in ("img", "meta"))
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("th", "td"):
            self.tables[-1][-1].append("")

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.text += data
        if {"th", "td"} & {*self._open}:
            self.tables[-1][-1][-1] += data

    def table(self, corner):
        names, *rows = next(table for table in self.tables if table[0][0].startswith(corner))
        return pd.DataFrame(rows, columns=names).set_index(names[0])

    def importance(self):
        return self.table("Column").iloc[:, 0].map(lambda cell: number(cell.split()[0]))

    def pictures(self):
        """The texts of each."""
        sources = [source.removeprefix("data:image/svg+xml;base64,") for source in self.sources if source[0] != "#"]
        pictures = (ElementTree.fromstring(base64.b64decode(source, validate=True)) for source in sources)
        return [[text.text for text in picture.iterfind(".//{*}text")] for picture in pictures]


def number(cell):
    return float(cell.replace(",", ""))


@pytest.fixture
def report(tmp_path):
    def fit(table, target, **options):
        with collected_warnings():
            model = TableModel.fit(table, target, report=tmp_path / "r.html", **options)
        return model, Page((tmp_path / "r.html").read_text(encoding="utf-8"))

    return fit


@pytest.fixture
def fits(monkeypatch):
    """What each call of the recipe was given."""
    calls, fit = [], recipe.fit

    def watched(x, y, settings, **options):
        calls.append({"x": x, "settings": settings, **options})
        return fit(x, y, settings, **options)

    monkeypatch.setattr(recipe, "fit", watched)
    return calls


@pytest.mark.slow
def test_a_page_finds_the_useful_columns_and_the_wrong_cell(report, tmp_path):
    frame = houses(300, 0).round(2)
    frame.loc[5, "price"] = None
    frame.loc[123, "price"] += 3e4
    frame.to_csv(tmp_path / "t.csv", index=False)
    model, page = report(tmp_path / "t.csv", "price", effort="fast")
    assert page.importance().index.tolist() == ["area", "town", "age"]
    worst = page.table("Where")
    assert worst.index[0] == "line 125"
    for line, row in worst.iterrows():
        own = frame.loc[int(line.split()[1]) - 2]
        assert (number(row["Actual"]), number(row["area"])) == pytest.approx((own["price"], own["area"]))
        assert (row["town"], row["age"] == "") == (own["town"], np.isnan(own["age"]))
    prototypes = page.table("Centre")
    centers = model.centers().loc[prototypes.index.astype(int)]
    assert len(prototypes) == 12
    assert prototypes["Predicted"].map(number).tolist() == pytest.approx(centers["price"].tolist(), rel=1e-3)
    assert len(page.pictures()) == 6
    assert "winner" not in page.text


def test_a_column_that_was_only_memorised_has_no_importance(report):
    """Each row is there three times, and copies must not vouch for each other either."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 3)), columns=["a", "noise", "y"])
    frame["y"] += 2 * frame["a"]
    model, page = report(pd.concat([frame] * 3), "y", method="neighbors", neighbors=1)
    assert reports.permutation_importance(model, frame).loc["noise", "importance"] > 1
    assert abs(page.importance()["noise"]) < 0.3 < 1 < page.importance()["a"]


def test_the_second_fit_leaves_out_whole_groups_and_is_made_only_for_a_report(report, fits):
    frame = houses(200, 0).assign(owner=np.arange(200) // 5)
    plain = TableModel.fit(frame, "price", groups="owner", **QUICK)
    assert len(fits) == 1
    model, page = report(frame, "price", groups="owner", **QUICK)
    assert model.predict(frame).equals(plain.predict(frame))
    _, first, second = fits
    assert second["groups"].unique(return_counts=True)[1].tolist() == [5] * 32
    assert second["settings"] == first["settings"]
    assert "to 160 rows, leaving out whole groups of “owner”" in page.text


def test_the_second_fit_leaves_out_the_latest_rows_and_keeps_to_the_time_limit(report, fits):
    frame = houses(200, 0).assign(t=np.random.default_rng(0).permutation(200) + 0.5)
    _, page = report(frame, "price", time="t", method="linear", time_limit=100)
    assert fits[1]["time"].sort().values.tolist() == (np.arange(160) + 0.5).tolist()
    assert 25 <= fits[1]["settings"].time_limit <= 100
    assert "Under the time limit" in page.text
    assert (page.table("Where")["t"].map(number) > 160).all()


def test_with_a_validation_table_the_saved_model_speaks_for_itself(report, fits, tmp_path):
    later = houses(80, 1).assign(w=np.arange(80) % 4)
    later.to_csv(tmp_path / "later.csv", index=False)
    options = {"validation": tmp_path / "later.csv", "weight": "w", "loss": "log"}
    model, page = report(houses(200, 0).assign(w=1), "price", **options, **QUICK)
    assert len(fits) == 1
    losses = later["w"] * np.log(later["price"] / model.predict(later)) ** 2
    worst = losses.nlargest(10).index
    assert page.table("Where").index.tolist() == [f"line {row + 2}" for row in worst]
    assert page.table("Where")["Predicted"].map(number).tolist() == pytest.approx(model.predict(later)[worst], rel=1e-3)
    assert f"RMSE of the logarithm is {(losses.sum() / later['w'].sum()) ** 0.5:.4g} with" in page.text


@pytest.mark.parametrize("goal", [{"metric": "balanced_accuracy"}, {"class_weight": "balanced"}])
def test_classes_follow_the_metric_and_the_threshold(report, goal):
    train, later = (houses(300, seed).eval("price = price + 5e3 * age.fillna(0) ** 3 > 1.22e5") for seed in (0, 1))
    model, page = report(train.drop(columns="age"), "price", validation=later, **goal, **QUICK)
    y, decided = later["price"], model.predict(later)
    assert page.table("Actual").map(number).to_numpy().tolist() == metrics.confusion_matrix(y, decided).tolist()
    score = metrics.balanced_accuracy_score(y, decided)
    assert page.table("On 300").loc["This model", "Balanced accuracy"] == f"{score:.1%}"
    assert f"balanced accuracy is {score:.4g} with" in page.text
    assert page.table("Column").columns.tolist() == ["Fall in balanced accuracy"]
    area = metrics.average_precision_score(y, model.predict_proba(later)["True"])
    assert f"True: AP {area:.3f}" in page.pictures()[-2]


@pytest.mark.slow
def test_several_targets_make_one_page_in_which_text_stays_text(report):
    name, label, town = "<script>$x^{$</script>", '<i>"é"&amp;', "北京\x01"
    frame = houses(150, 0).rename(columns={"area": name}).replace({"town": {"A": town}}).drop(columns="age")
    frame["<u>"] = np.where(frame["price"] > 1.05e5, "low", label)
    model, page = report(frame, ["price", "<u>"], **QUICK)
    assert [page.tags.count(tag) for tag in ("html", "title", "h1", "section")] == [1, 1, 1, 2]
    assert page.importance().index[0] == name
    assert page.table("Actual").columns.tolist() == [label, "low"]
    assert {name, "北京\\x01"} <= {text for picture in page.pictures() for text in picture}
    summary = Page(reports.summary_html(model))
    assert all(text in summary.text for text in (name, label, "<u>", "Linear baseline"))
    assert not {*page.tags, *summary.tags} & {"script", "i", "u", "link"}


@pytest.mark.parametrize(
    ("rows", "options", "n_pictures", "words"),
    [
        (5, {"drop": ["age", "town"]}, 1, "too few rows"),
        (20, {"drop": ["age", "town"]}, 4, "needs at least 25 distinct rows"),
        (100, {"drop": ["age", "area"], "similarity": "edit"}, 3, "a second model"),
        (600, {"drop": ["age", "town"], "max_rows": 100}, 4, "this page come from"),
    ],
)
def test_a_page_is_made_of_few_rows_strings_and_a_sample(report, rows, options, n_pictures, words):
    _, page = report(houses(rows, 0), "price", **options, **QUICK)
    assert len(page.pictures()) == n_pictures
    assert words in page.text


def test_ctrl_c_in_the_second_fit_keeps_the_model(monkeypatch, tmp_path):
    calls = iter([recipe.fit])

    def interrupted(*arguments, **options):
        if (fit := next(calls, None)) is None:
            raise KeyboardInterrupt
        return fit(*arguments, **options)

    monkeypatch.setattr(recipe, "fit", interrupted)
    frame = houses(100, 0)[["area", "price"]]
    with pytest.warns(RBFWarning, match="Interrupted"):
        TableModel.fit(frame, "price", output=tmp_path / "m.rbf", report=tmp_path / "r.html", **QUICK)
    assert TableModel.load(tmp_path / "m.rbf").target.name == "price"
    assert "It was not measured" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_write_report_takes_a_fit_of_the_recipe(tmp_path):
    table = prepare(houses(200, 0), "price")
    fit = recipe.fit(table.x, table.y, recipe.Settings(n_centers=16))
    reports.write_report(tmp_path / "r.html", TableModel.for_table(table, fit.network), table, fit, [])
    page = Page((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert page.importance().index[0] == "area"
    errors = (fit.held_out_outputs.values - fit.held_out_outputs.y)[:, 0]
    rmse = table.target.scale * float(errors.square().mean().sqrt())
    assert number(page.table("On 40").loc["This model", "RMSE"]) == pytest.approx(rmse, rel=1e-3)
    row = int(torch.cdist(fit.held_out_rows.x, table.x)[errors.abs().argmax()].argmin())
    assert page.table("Where").index[0] == f"row {row + 1}"
    assert number(page.table("Where")["area"].iloc[0]) == pytest.approx(unscaled(table, "area")[row])


@pytest.mark.parametrize("path", sorted(STORED.glob("*.rbf")), ids=lambda path: path.stem)
def test_a_loaded_model_has_a_summary(path):
    model = TableModel.load(path)
    text = Page(reports.summary_html(model)).text
    assert model.features[0].name in text
    assert re.search(rf"for {model.target.name} .*{model.network.layer.n_centers:,} centres", text)
