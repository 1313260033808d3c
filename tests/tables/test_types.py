"""One value gives one input, whatever its type or notation."""

import numpy as np
import pandas as pd
import pytest
from samples import small_model, unscaled, waves

from rbf_torch import InputError, RBFWarning
from rbf_torch.tables import Reading, open_table, prepare

TRUTHS = [(False, True), (0, 1), (0.0, 1.0), ("FALSE", "TRUE"), ("false", "true"), ("0", "1")]


def with_flag(spellings):
    frame = waves()
    return frame.assign(b=np.array(spellings)[(frame["b"] > 0).astype(int)])


@pytest.mark.parametrize("fitted", TRUTHS[:2])
@pytest.mark.parametrize("given", TRUTHS)
def test_true_is_1_as_an_input_and_as_a_label(fitted, given):
    model, classifier = (small_model(prepare(with_flag(fitted), target)) for target in ("y", "b"))
    assert model.predict(with_flag(given)).equals(model.predict(with_flag(fitted)))
    assert classifier.evaluate(with_flag(given)) == classifier.evaluate(with_flag(fitted))


def test_true_beside_1_is_one_category_but_a_stray_word_among_other_numbers():
    assert prepare(waves().assign(b=["True", "False", "True", "False", "1", "0", "True", "False"] * 50), "y").features[
        1
    ].categories == ["False", "True"]
    with pytest.raises(InputError, match="row 3 .*'True'"):
        small_model(prepare(waves(), "y")).predict(waves(3).assign(b=["0.5", "1", "True"]))


def test_a_code_that_has_lost_its_zeros_is_its_category():
    frame = waves().assign(b=["007", "012"] * 200)
    model = small_model(prepare(frame, "y", reading=Reading(types={"b": "text"})))
    assert model.predict(frame.assign(b=[7, 12] * 200)).equals(model.predict(frame))


SPELLINGS = {
    "parquet": lambda spans: spans,
    "pandas": lambda spans: spans.astype(str),
    "python": lambda spans: spans.map(lambda span: str(span.to_pytimedelta()), na_action="ignore"),
    "iso": lambda spans: spans.map(pd.Timedelta.isoformat, na_action="ignore"),
    "hours": lambda spans: spans.dt.total_seconds().map(
        lambda s: f"{s // 3600:.0f}:{s // 60 % 60:02.0f}:{s % 60:02.0f}", na_action="ignore"
    ),
}


@pytest.mark.parametrize("form", SPELLINGS)
def test_durations_are_seconds_in_every_format(tmp_path, form):
    seconds = pd.Series(np.random.default_rng(0).integers(0, 300_000, 400), dtype=float).mask(np.arange(400) == 5)
    frame = waves().assign(b=pd.to_timedelta(seconds, "s"))
    written = frame.assign(b=SPELLINGS[form](frame["b"]))
    (written.to_parquet if form == "parquet" else written.to_csv)(tmp_path / "t", index=False)
    table = open_table(tmp_path / "t", "y")
    assert unscaled(table, "b") == pytest.approx(seconds.fillna(seconds.median()))
    model = small_model(table)
    expected = model.predict(frame.assign(b=seconds))
    assert model.predict(frame).equals(expected)
    assert model.predict(written).equals(expected)
    assert open_table(tmp_path / "t", "b").target.mean == prepare(frame, "b").target.mean == seconds.mean()


def test_a_stray_word_among_durations_is_named():
    with pytest.raises(InputError, match="holds durations, but row 400 .*'soon'"):
        prepare(waves().assign(b=[f"{n} days" for n in range(399)] + ["soon"]), "y")


def test_a_few_lengths_of_time_beside_a_word_are_categories():
    frame = waves().assign(b=(["30 days", "60 days"] * 10)[:19] * 20 + ["Prepaid"] * 20)
    assert prepare(frame, "y").features[1].categories == ["30 days", "60 days", "Prepaid"]


def test_small_values_keep_the_unit_in_which_they_fit_the_model():
    shares, small = waves().assign(a=np.arange(400) / 400), waves(12).assign(a=np.linspace(0.005, 0.049, 12))

    def typed(frame, sign):
        return frame.assign(a=[f"{100 * value!r}{sign}" for value in frame["a"].tolist()])

    model = small_model(prepare(shares, "y"))
    with pytest.warns(RBFWarning) as caught:
        assert model.predict(typed(small, "%")).to_numpy() == pytest.approx(model.predict(small).to_numpy())
    assert "so 15% is read as 0.15" in str(caught[0].message)
    model = small_model(prepare(typed(shares, "%"), "y"))
    assert model.predict(typed(small, "")).equals(model.predict(typed(small, "%")))


@pytest.mark.parametrize("cells", [["36%", "0.42", "50%"], ["0.1", "0.9", "0.3", "36%"], ["180%", "1.3", "-1.9"]])
def test_shares_beside_percentages_are_refused(cells):
    with pytest.raises(InputError, match="'b' holds percentages such as .*%.* all without"):
        prepare(waves().assign(b=np.resize(cells, 400)), "y")


def test_two_currencies_in_a_column_are_reported():
    with pytest.warns(RBFWarning, match=r"'b' mixes \$ and €"):
        prepare(waves().assign(b=["$3", "4 €", "5 USD", "6"] * 100), "y")


def test_percent_signs_are_told_from_shares_by_size_even_around_0():
    frame = waves()
    signed = frame.assign(a=[f"{100 * value!r}%" for value in frame["a"].tolist()])
    for fitted, given in [(frame, signed), (signed, frame)]:
        model = small_model(prepare(fitted, "y"))
        with pytest.warns(RBFWarning, match="'a', so .* is read as"):
            assert model.predict(given).to_numpy() == pytest.approx(model.predict(fitted).to_numpy())
    with pytest.warns(RBFWarning, match="If it means 15%"):
        model.predict(frame[:1])


@pytest.mark.parametrize(("cell", "mark"), [(np.inf, "inf"), (-np.inf, "inf"), ("-Infinity", "inf"), ("1e999", "-inf")])
@pytest.mark.parametrize("column", ["a", "y"])
def test_infinity_is_a_gap_when_the_advice_is_taken(column, cell, mark):
    frame, with_gap = waves().astype({column: type(cell)}), waves()
    frame.loc[3, column], with_gap.loc[3, column] = cell, np.nan
    with pytest.raises(InputError, match="--missing"):
        prepare(frame, "y")
    table = prepare(frame, "y", reading=Reading(missing=[mark]))
    assert table.x.numpy() == pytest.approx(prepare(with_gap, "y").x.numpy())
    assert small_model(table).predict(frame).notna().all()


DAYS = pd.Series(pd.date_range("2023-11-25", periods=400)).mask(np.arange(400) == 9)


@pytest.mark.parametrize(
    ("cells", "types"),
    [
        (DAYS.dt.strftime("%Y%m%d"), {}),
        (DAYS.dt.strftime("%Y%m%d").astype(float), {}),
        (DAYS.dt.strftime("%Y%m%d").astype(float), {"day": "date"}),
        (DAYS.dt.strftime("%Y%m%d000000"), {"day": "date"}),
        (DAYS.map(lambda day: f"{day.year}年{day.month}月{day.day}日", na_action="ignore"), {}),
        (DAYS.map(lambda day: f"{day.year}年{day.month}月{day.day}日(水) 0:00", na_action="ignore"), {"day": "date"}),
        (DAYS.map(lambda day: f"{day.year}년 {day.month}월 {day.day}일", na_action="ignore"), {}),
        ((DAYS - pd.Timestamp("1899-12-30")).dt.days, {"day": "date"}),
    ],
)
def test_more_spellings_of_dates(tmp_path, cells, types):
    frame, dated = waves().assign(day=cells), waves().assign(day=DAYS)
    frame.to_csv(tmp_path / "t.csv", index=False)
    expected = prepare(dated, "y")
    for table in (open_table(tmp_path / "t.csv", "y", reading=Reading(types=types)), expected):
        assert table.features[2].kind == "date"
        assert unscaled(table, "day")[[0, 67]].tolist() == pytest.approx([19686, 19753])  # 31 January 2024
    model = small_model(expected)
    assert model.predict(frame).equals(model.predict(dated))


def test_numbers_are_dates_only_where_that_is_clear():
    assert prepare(waves().assign(day=np.arange(400) * 7 + 20240101), "y").features[2].kind == "number"
    assert prepare(waves().assign(day=np.arange(400) * 7 + 45000), "y").features[2].kind == "number"
    for cells in ([2023, 2024], [202401, 202402]):
        with pytest.raises(InputError, match="holds dates, but row 1"):
            prepare(waves().assign(day=cells * 200), "y", reading=Reading(types={"day": "date"}))
