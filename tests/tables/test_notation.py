import numpy as np
import pandas as pd
import pytest

from rbf_torch import InputError, RBFWarning
from rbf_torch.tables import Reading, open_table, prepare


def opened(tmp_path, cells, separator="\t", **reading):
    rows = [f'"{cell}"{separator}{"ab"[number % 2]}' for number, cell in enumerate(cells * 3)]
    (tmp_path / "t.csv").write_text("\n".join([f"x{separator}y", *rows]))
    return open_table(tmp_path / "t.csv", "y", reading=Reading(**reading))


def values(tmp_path, cells, *arguments, **reading):
    table = opened(tmp_path, cells, *arguments, **reading)
    return (table.x[: len(cells), 0] * table.features[0].scale + table.features[0].mean).tolist()


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("1,5", 1.5),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1.234.567", 1234567),
        ("12,34,567", 1234567),
        ("1\u202f234,5", 1234.5),
        ("0,125", 0.125),
        ("1,5e-3", 0.0015),
        ("$3", 3),
        ("-£1,200.50", -1200.5),
        ("3,20 €", 3.2),
        ("7%", 7),
        ("−2", -2),
        ("2-", -2),
        ("(40.5)", -40.5),
    ],
)
def test_numbers_as_typed(tmp_path, cell, value):
    assert values(tmp_path, [cell, "1", "9"]) == pytest.approx([value, 1, 9])


@pytest.mark.parametrize(
    ("cells", "separator", "reading", "first"),
    [
        (["1,234", "2,5"], "\t", {}, 1.234),
        (["1,234", "2.5"], "\t", {}, 1234),
        (["1.234", "2,5"], ";", {}, 1234),
        (["1,234", "2"], ",", {}, 1234),
        (["1,234", "2"], ";", {"decimal": ","}, 1.234),
        (["1.234", "2"], ";", {"decimal": "."}, 1.234),
        (["1.234", "2"], ",", {"decimal": ","}, 1234),
    ],
)
def test_a_number_with_two_readings_follows_the_evidence(tmp_path, cells, separator, reading, first):
    assert values(tmp_path, cells, separator, **reading)[0] == pytest.approx(first)


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        (["2", "1,234"], "\t", "'1,234' at line 3 .*--decimal"),
        (["2", "1.234"], ";", "'1.234' at line 3 .*--decimal"),
        (["01/01/2024", "02/03/2024"], ",", "'02/03/2024' at line 3 .*--date-order dmy or --date-order mdy"),
    ],
)
def test_with_no_evidence_it_asks(tmp_path, cells, separator, message):
    with pytest.raises(InputError, match=message):
        opened(tmp_path, cells, separator)


@pytest.mark.parametrize(
    ("cells", "reading", "moment"),
    [
        (["02/03/2024", "13/03/2024"], {}, "2024-03-02"),
        (["02/03/2024", "03/13/2024"], {}, "2024-02-03"),
        (["02/03/24", "04/03/24"], {"date_order": "mdy"}, "2024-02-03"),
        (["2nd March 2024", "Sun, 3 Mar 2024"], {}, "2024-03-02"),
        (["2024-03-02T08:30:00+02:00", "2024-03-05"], {}, "2024-03-02 06:30"),
        (["3/14/2024 6:30 PM", "3/15/2024 1:00 AM"], {}, "2024-03-14 18:30"),
        (["06/15/65", "06/15/49"], {}, "1965-06-15"),
        (["Jan-21", "Feb-21"], {}, "2021-01-01"),
        (["18.00.00", "19.30.00"], {}, "1970-01-01 18:00"),
        (["20240302", "20240401"], {"types": {"x": "date"}}, "2024-03-02"),
    ],
)
def test_dates_are_days_since_1970(tmp_path, cells, reading, moment):
    days = (pd.Timestamp(moment) - pd.Timestamp(0)) / pd.Timedelta(days=1)
    assert values(tmp_path, cells, **reading)[0] == pytest.approx(days, abs=1e-6)


def test_dates_over_years_get_their_cycles():
    days = pd.date_range("2020-01-01", periods=1500)
    table = prepare(pd.DataFrame({"day": days.strftime("%d %b %Y"), "y": np.arange(1500) / 2}), "y")
    assert table.features[0].cycles == ["year", "week"]
    assert table.x[7:, 3:].numpy() == pytest.approx(table.x[:-7, 3:].numpy(), abs=1e-9)


def test_a_stray_word_is_placed_by_the_lines_of_the_file(tmp_path):
    rows = [f"{number / 2},plain,{number % 2}" for number in range(40)]
    rows[1], rows[20] = '0.5,"two\nlines",1\n', "oops,plain,0"
    (tmp_path / "t.csv").write_text("\n".join(["A title", "", "x,note,y", *rows]))
    with pytest.raises(InputError, match=r"line 26 of .*t.csv has 'oops'"):
        open_table(tmp_path / "t.csv", "y")


def test_a_mark_of_the_users_own_is_a_gap_however_it_is_written(tmp_path):
    assert values(tmp_path, ["-200,0", "-200", "oops", "1,5", "2,5"], missing=["-200", "OOPS"])[:3] == pytest.approx(
        [2, 2, 2]
    )


def test_identifiers_free_text_and_constants_are_left_out_unless_asked_for():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "CustomerId": random.choice(10**6, 50, replace=False),
            "entry": np.arange(50) + 101,
            "year": np.arange(50) + 1970,
            "remark": [f"note {number}" for number in range(50)],
            "unit": "kg",
            "y": random.normal(size=50),
        }
    )
    assert list(prepare(frame, "y").left_out) == ["CustomerId", "entry", "remark", "unit"]
    asked = prepare(frame, "y", reading=Reading(types={"entry": "number", "YEAR": "text"}))
    assert [(feature.name, feature.kind) for feature in asked.features] == [("entry", "number"), ("year", "text")]


def test_spellings_of_one_label_are_one_class_unless_exact():
    frame = pd.DataFrame({"x": np.arange(30) / 2, "y": ["It's", "It's", "IT’S ", "no", "no"] * 6})
    assert prepare(frame, "y").target.labels == ["It's", "no"]
    frame["y"] = ["A", "A", "a", "b", "b"] * 6
    with pytest.warns(RBFWarning, match="y=exact"):
        assert prepare(frame, "y").target.labels == ["A", "b"]
    assert prepare(frame, "y", reading=Reading(types={"y": "exact"})).target.labels == ["A", "a", "b"]


@pytest.mark.parametrize(
    ("text", "reading", "message"),
    [
        (",".join(f"c{number}" for number in range(60_001)) + ",y\n", {}, "over 60,000 columns"),
        ("x,y\n" + "".join(f"{n / 7},c{n % 2001}\n" for n in range(6000)), {}, "2,001 classes, and the limit is 2,000"),
        (f"x,y\n1,a\n{'z' * 100_001},b\n", {}, "100,001 characters, at line 3"),
        ("x,y\n" + "".join(f"k{n},{n % 2}\n" for n in range(100_001)), {"types": {"x": "text"}}, "100,000 categories"),
        ("x" * 2**25, {}, "a line of over"),
    ],
    ids=["columns", "classes", "cell", "categories", "line"],
)
def test_input_past_a_limit_is_refused(tmp_path, text, reading, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        open_table(tmp_path / "t.csv", "y", reading=Reading(**reading))


@pytest.mark.parametrize(
    "text",
    [
        'x,b,y\n1.101,"2,5",a\n2.102,"3,5",b\n',
        'x,y\n"1,101",a\n"2,102",b\n"12,50",a\n',
        "x;b;y\n1,101;1.2;a\n2,102;?;b\n",
    ],
)
def test_little_evidence_does_not_overrule_the_separator(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match="line 2 .*--decimal"):
        open_table(tmp_path / "t.csv", "y")


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx"])
def test_flags_leave_typed_cells_their_values_and_find_their_marks(tmp_path, name):
    days = pd.to_datetime(["1970-01-02", "1970-01-04", "1900-01-01"])
    frame = pd.DataFrame({"x": [1.125, 3.125, -999.9], "day": days, "y": [0.5, 1.5, 2.5]})
    if name == "t.xlsx":
        frame.to_excel(tmp_path / name, index=False)
    else:
        frame.astype({"x": "float32"}).to_parquet(tmp_path / name)
    table = open_table(tmp_path / name, "y", reading=Reading(decimal=",", missing=["-999,9", "1900-01-01"]))
    assert [feature.mean for feature in table.features] == [2.125, 2]


@pytest.mark.parametrize("cells", [["2010-11", "2011-12", "2012-13"], ["08:00", "16:00", "night"]])
def test_a_few_values_that_are_not_all_dates_are_categories(tmp_path, cells):
    assert opened(tmp_path, cells).features[0].categories == cells


def test_an_unlabelled_total_is_skipped():
    frame = pd.DataFrame({"x": [*np.arange(20) / 2, None], "y": [*np.arange(20) + 0.5, 200]})
    with pytest.warns(RBFWarning, match="own total, at row 21"):
        assert prepare(frame, "y").target.mean == 10


def test_a_counter_is_seen_in_a_sample_and_row_numbers_in_joined_tables(tmp_path):
    part = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 2)), columns=["x", "y"])
    pd.concat([part, part]).assign(num=range(3000)).to_csv(tmp_path / "t.csv")
    assert list(open_table(tmp_path / "t.csv", "y").left_out) == ["Unnamed: 0", "num"]
    assert "num" in open_table(tmp_path / "t.csv", "y", max_rows=200).left_out
