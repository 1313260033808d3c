import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import houses, waves

QUICK = "--target price --method ridge --centers 20 --gamma 0.3 --alpha 0.01"


def predictions(outcome):
    assert outcome.code == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out), dtype=str, keep_default_na=False)


def numbers(outcome):
    return predictions(outcome)["prediction"].astype(float).to_numpy()


def as_a_german_spreadsheet(name):
    frame = pd.read_csv(name).rename(columns=str.upper).iloc[:, ::-1]
    text = frame.to_csv(sep=";", decimal=",", index=False, na_rep="-999", lineterminator="\r\n")
    Path(f"de-{name}").write_bytes(f"Häuser;;;\r\n;;;\r\n{text};;;\r\nQuelle: Amt;;;\r\n".encode("cp1252"))


def test_a_spreadsheets_form_gives_the_clean_files_model_and_predictions(run):
    as_a_german_spreadsheet("train.csv"), as_a_german_spreadsheet("test.csv")
    run(f"fit train.csv -o clean {QUICK}")
    fitted = run(f"fit de-train.csv -o messy {QUICK} --missing -999")
    assert "AREA (decimal comma)" in fitted.err
    assert "Ignored the footer" in fitted.err
    expected = numbers(run("predict clean test.csv"))
    for command in ("messy test.csv", "messy de-test.csv", "clean de-test.csv --missing -999"):
        assert numbers(run(f"predict {command}")) == pytest.approx(expected, rel=1e-7)
    truth = pd.read_csv("test.csv")["price"]
    rmse = json.loads(run("evaluate messy de-test.csv --json").out)["rmse"]
    assert rmse == pytest.approx(np.sqrt(((expected - truth) ** 2).mean()))


def test_fit_says_how_it_read_each_column_and_a_flag_overrides_it(run):
    frame = houses(300, 0).assign(id=range(300), zone=[1, 2, 3] * 100, sold=pd.date_range("2024-01-01", periods=300))
    frame.loc[:1, "price"] = None
    frame.to_csv("t.csv", index=False, date_format="%d/%m/%Y")
    fitted = run(f"fit t.csv -o m {QUICK} --type zone=text --json --report page.html")
    for line in ["Read 300 rows.", "area, age.", "sold (day first)", "zone (3 categories)", "id (an id", "Skipped 2"]:
        assert line in fitted.err
    kinds = {"area": "number", "age": "number", "town": "text", "zone": "text", "sold": "date"}
    assert json.loads(fitted.out)["columns"] == kinds
    assert predictions(run("centers m"))["sold"].between("2024-01-01", "2024-10-26").all()
    assert "2024-0" in Path("page.html").read_text()


def test_the_model_remembers_the_order_of_its_dates(run):
    days = pd.date_range("2024-01-01", periods=300)
    pd.DataFrame({"day": days.strftime("%m/%d/%Y"), "price": np.arange(300) + 0.5}).to_csv("t.csv", index=False)
    run(f"fit t.csv -o m {QUICK}")
    Path("new.csv").write_text("day\n02/08/2024\n")
    assert numbers(run("predict m new.csv")) == pytest.approx([38.5], abs=15)
    assert numbers(run("predict m new.csv --date-order dmy")) == pytest.approx([214.5], abs=15)


def test_kept_cells_come_back_as_typed_and_stay_text(run):
    run(f"fit train.csv -o m {QUICK}")
    kept = ["007", "NA", "", "=1+1", "-1", "-", "@x", "1e3", "12345678901234567890"]
    houses(9, 1).assign(Ref=kept, town=["C", "C", *"ABABABA"]).to_csv("new.csv", index=False)
    predicted = run("predict m new.csv --keep ref")
    assert predictions(predicted)["Ref"].tolist() == ["007", "NA", "", "'=1+1", "-1", "-", "'@x", *kept[-2:]]
    assert "such as 'C', in 2 row(s)" in predicted.err
    assert "Did you mean 'Ref'" in run("predict m new.csv --keep reff").err


def test_standard_input(run, monkeypatch):
    def piped(command, name):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))
        return run(command)

    run(f"fit train.csv -o a {QUICK}")
    piped(f"fit - -o b {QUICK}", "train.csv")
    assert piped("predict b -", "test.csv").out == run("predict a test.csv").out != ""


def test_no_command_writes_over_its_input(run):
    run(f"fit train.csv -o m {QUICK}")
    Path("parts").mkdir(), Path("parts/a.csv").write_text(before := Path("test.csv").read_text())
    assert "input" in run("predict m parts -o parts/a.csv").err
    assert "input" in run(f"fit parts -o parts/model {QUICK}").err
    with open("test.csv") as file:
        command = [sys.executable, "-m", "rbf_torch", "predict", "m", "-", "-o", "test.csv"]
        assert subprocess.run(command, stdin=file, capture_output=True).returncode == 2
    assert Path("test.csv").read_text() == Path("parts/a.csv").read_text() == before


def test_markup_in_a_name_is_printed_literally(run):
    houses(50, 0).rename(columns={"area": "[red]a\x1b[31m"}).to_csv("t.csv", index=False)
    assert r"[red]a\x1b[31m" in run(f"fit t.csv -o m {QUICK}").err


def test_another_encoding_or_sheet_is_named(run):
    houses(60, 0).replace({"A": "Łódź"}).to_csv("t.csv", index=False, encoding="cp1250")
    run(f"fit t.csv -o m {QUICK} --encoding cp1250")
    assert set(predictions(run("centers m"))["town"]) == {"Łódź", "B"}
    with pd.ExcelWriter("book.xlsx") as book:
        for name, n_rows in [("old", 30), ("new", 40)]:
            houses(n_rows, 0).to_excel(book, sheet_name=name, index=False)
    assert "--sheet chooses another" in run(f"fit book.xlsx -o m {QUICK}").err
    assert json.loads(run(f"fit book.xlsx -o m {QUICK} --sheet new --json").out)["rows"] == 40


def test_percent_signs_and_shares_mean_the_same_to_a_model_of_either(run):
    shares = pd.DataFrame({"r": np.arange(100) / 100, "price": np.arange(100) + 0.5})
    shares.to_csv("shares.csv", index=False)
    shares.assign(r=[f"{number}%" for number in range(100)]).to_csv("percent.csv", index=False)
    for model, table in [("shares", "percent"), ("percent", "shares")]:
        run(f"fit {model}.csv -o m {QUICK}")
        other = run(f"predict m {table}.csv")
        assert "is read as" in other.err
        assert numbers(other) == pytest.approx(numbers(run(f"predict m {model}.csv")))


def test_a_single_cell_is_read_as_the_models_column_was(run):
    times = [f"{hour}.{minute}.00" for hour in range(10, 20) for minute in (11, 45)]
    for cells, new in [(times, "10.11.00"), ([f"{number},5" for number in range(20)], "0,5")]:
        pd.DataFrame({"x": cells, "price": np.arange(20) + 0.5}).to_csv("t.csv", index=False, sep=";")
        run(f"fit t.csv -o m {QUICK}")
        Path("new.csv").write_text(f"x\n{new}\n")
        assert numbers(run("predict m new.csv")) == pytest.approx(numbers(run("predict m t.csv"))[:1])


def test_a_folder_is_read_whole_or_refused(run):
    run(f"fit train.csv -o m {QUICK}")
    Path("parts").mkdir(), Path("parts/a.csv").symlink_to("../test.csv")
    houses(5, 2).drop(columns="price").to_csv("parts/b.csv", index=False)
    assert len(numbers(run("predict m parts"))) == 205
    assert "b.csv" in run(f"fit parts -o other {QUICK}").err
    assert "overwrite" in run("predict m parts -o test.csv").err
    houses(5, 2).to_csv("parts/b.csv", index=False, sep=";")
    assert "Save them all alike" in run("predict m parts").err
    Path("parts/more").mkdir()
    assert "folder more" in run("predict m parts").err


def rmse_with_a_wild_cell(run, method):
    frame = waves()
    frame.to_csv("clean.csv", index=False), waves(1000, 1).to_csv("new.csv", index=False)
    frame.assign(a=frame["a"].mask(frame.index == 7, 999999)).to_csv("t.csv", index=False)
    assert "'a' has 999999 at line 9 of t.csv" in run(f"fit t.csv -o m --target y --method {method}").err
    return json.loads(run("evaluate m new.csv --json").out)["rmse"]


@pytest.mark.parametrize(
    "method", ["ridge", *(pytest.param(name, marks=pytest.mark.slow) for name in ("auto", "gradient", "hybrid"))]
)
def test_one_wild_cell_ruins_no_network(run, method):
    assert rmse_with_a_wild_cell(run, method) < 0.12


@pytest.mark.parametrize("method", ["vote", "neighbors", "interpolate"])
def test_one_wild_cell_costs_a_model_of_all_rows_next_to_nothing(run, method):
    rmse = rmse_with_a_wild_cell(run, method)
    run(f"fit clean.csv -o m --target y --method {method}")
    assert rmse < 1.1 * json.loads(run("evaluate m new.csv --json").out)["rmse"]


@pytest.mark.parametrize(
    ("name", "empty"), [("t.csv", 0), ("t.csv", 4), ("t.csv", 9), ("t.xlsx", 0), ("t.xlsx", 4), ("t.parquet", 9)]
)
def test_predict_writes_a_row_for_every_row(run, name, empty):
    run(f"fit train.csv -o m {QUICK}")
    frame = pd.read_csv("test.csv")[:10]
    frame.loc[empty] = None
    getattr(frame, {"t.csv": "to_csv", "t.xlsx": "to_excel", "t.parquet": "to_parquet"}[name])(name, index=False)
    predicted, expected = run(f"predict m {name}"), numbers(run("predict m test.csv"))[:10]
    assert len(numbers(predicted)) == 10
    assert np.delete(numbers(predicted), empty) == pytest.approx(np.delete(expected, empty))
    assert "'area' is empty in 1 of 10" in predicted.err


def test_in_a_table_of_one_column_a_blank_line_is_a_row_to_predict(run):
    run(f"fit train.csv -o m {QUICK} --drop age --drop town")
    Path("a.csv").write_text("area\n10\n\n200\n"), Path("b.csv").write_text("area\n10\nNA\n200\n")
    assert numbers(run("predict m a.csv")).tolist() == numbers(run("predict m b.csv")).tolist()


def test_fit_counts_all_of_a_columns_categories(run):
    houses(600, 0).assign(town=[f"t{number % 250}" for number in range(600)]).to_csv("t.csv", index=False)
    assert "town (the commonest 100 of 250 categories)" in run(f"fit t.csv -o m {QUICK}").err


@pytest.mark.parametrize("cell", ["inf", "-inf", "oops", "-x"])
def test_the_flag_that_an_error_names_mends_it(run, cell):
    frame = houses(100, 0).astype({"area": object})
    frame.loc[5, "area"] = cell
    frame.to_csv("t.csv", index=False)
    flag = re.search(r"--missing[ =][-\w]+", run(f"fit t.csv -o m {QUICK}").err)[0]
    assert run(f"fit t.csv -o m {QUICK} {flag}").code == 0
    assert len(numbers(run("predict m t.csv"))) == 100


def test_as_is_fits_each_copy_as_a_row_of_its_own(run):
    pd.concat([waves(50)] * 2).to_csv("t.csv", index=False)
    fit = "fit t.csv -o m --target y --method ridge --centers 8 --json"
    assert [json.loads(run(fit + flag).out)["held_out"]["rows"] for flag in ("", " --as-is")] == [10, 20]


def test_copies_of_noise_score_like_the_constant_and_are_counted(run):
    noise = waves(150).assign(y=np.random.default_rng(5).normal(size=150))
    pd.concat([noise] * 4).to_csv("t.csv", index=False)
    fitted = run("fit t.csv -o m --target y --method ridge --json")
    assert "450 row(s) are copies" in fitted.err
    scores = json.loads(fitted.out)["held_out"]
    assert scores["network"] == pytest.approx(scores["constant"], rel=0.15)
    new = waves(2000, 1).assign(y=np.random.default_rng(6).normal(size=2000))
    new.to_csv("new.csv", index=False)
    bounds = predictions(run("predict m new.csv --interval 0.9")).astype(float)
    assert 0.78 < new["y"].between(bounds["lower"], bounds["upper"]).mean() < 0.99
