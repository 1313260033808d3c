"""A generated table, written in any form, reads back as the values that it was written from."""

import csv
import gzip
import io
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from rbf_torch import RBFWarning
from rbf_torch.tables import open_table

NAMES = ["amount", "share", "día", "town", "label"]
TOWNS, LABELS = ["Zürich", "New York", "St. John's"], ["007", "NA", "None", "a b"]
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d"]
MARKS = [("", "."), (",", "."), ("", ","), (".", ","), ("\u00a0", ","), ("'", ".")]  # of thousands, and of decimals

FORMS = st.fixed_dictionaries(
    {
        "container": st.sampled_from(["text", "text", "text", "gzip", "aligned", "xlsx", "parquet"]),
        "separator": st.sampled_from(",;\t|"),
        "quote": st.sampled_from("\"'"),
        "quotes_all": st.booleans(),
        "line_end": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "title": st.sampled_from([[], ["Sales by town, 2024", ""], ["sep={}"]]),
        "footer": st.sampled_from([[], ["", "Source: the town hall"], ["Printed on the first of May"]]),
        "has_empty_row": st.booleans(),
        "has_empty_column": st.booleans(),
        "respell": st.sampled_from([str, str.upper, " {} ".format]),
        "marks": st.sampled_from(MARKS),
        "currency": st.sampled_from(["{}", "${}", "{} €"]),
        "percent": st.sampled_from(["", "%", " %"]),
        "gap": st.sampled_from(["", "?", "NA", "n/a", "-"]),
        "date": st.sampled_from(DATES),
    }
)


def values(seed, n_rows=40):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "amount": random.normal(0, 1e5, n_rows).round(2),
            "share": np.where(random.random(n_rows) < 0.2, np.nan, random.uniform(0, 100, n_rows).round(1)),
            "día": pd.Timestamp("2024-01-13") + pd.to_timedelta(random.integers(0, 9, n_rows), "D"),
            "town": np.resize(TOWNS, n_rows),
            "label": random.permutation(np.resize(LABELS, n_rows)),
        }
    )
    return frame


def as_typed(frame, form):
    def number(value, places):
        return f"{value:,.{places}f}".translate(str.maketrans(dict(zip(",.", form["marks"], strict=True))))

    rows = [[form["respell"](name) for name in NAMES]]
    for amount, share, day, town, label in frame.itertuples(index=False):
        share = form["gap"] if np.isnan(share) else number(share, 1) + form["percent"]
        rows.append([form["currency"].format(number(amount, 2)), share, day.strftime(form["date"]), town, label])
    return [[*row[:2], "", *row[2:]] for row in rows] if form["has_empty_column"] else rows


def write(path, frame, form):
    header, *rows = as_typed(frame, form)
    if form["container"] == "parquet":
        return pd.DataFrame(rows, columns=header).to_parquet(path)
    rows[5:5] = [[""] * len(header)] * form["has_empty_row"]
    title = [line.format(form["separator"]) for line in form["title"]]
    if form["container"] == "xlsx":
        book = openpyxl.Workbook()
        for row in [*([line] for line in title), header, *rows, *([line] for line in form["footer"])]:
            book.active.append(row)
        return book.save(path)
    if form["container"] == "aligned":
        lines = ["".join(f"{cell:<22}" for cell in row) for row in [header, *rows]]
    else:
        file, quoting = io.StringIO(), csv.QUOTE_ALL if form["quotes_all"] else csv.QUOTE_MINIMAL
        csv.writer(file, delimiter=form["separator"], quotechar=form["quote"], quoting=quoting).writerows(
            [header, *rows]
        )
        lines = file.getvalue().splitlines()
    content = form["line_end"].join([*title, *lines, *form["footer"], ""]).encode(form["encoding"])
    path.write_bytes(gzip.compress(content) if form["container"] == "gzip" else content)


def standardised(column):
    column = column.fillna(column.median())
    return (column - column.mean()) / column.std(ddof=0)


@settings(max_examples=40, phases=[Phase.generate])  # shrinking would take minutes
@given(seed=st.integers(0, 1000), form=FORMS)
def test_any_form_reads_as_its_values(tmp_path_factory, seed, form):
    frame, path = values(seed), tmp_path_factory.mktemp("form") / "table"
    write(path, frame, form)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Ignored", RBFWarning)
        table = open_table(path, "label")

    days = (frame["día"] - pd.Timestamp(0)).dt.days
    towns = [frame["town"] == town for town in sorted(TOWNS)]
    expected = np.column_stack([*map(standardised, (frame["amount"], frame["share"], days)), *towns])
    assert table.x.numpy() == pytest.approx(expected, abs=1e-9)
    assert [feature.mean for feature in table.features[::2]] == pytest.approx([frame["amount"].mean(), days.mean()])
    assert [table.target.labels[number] for number in table.y] == frame["label"].tolist()
