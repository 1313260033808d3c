import gzip
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from samples import waves

from rbf_torch import InputError, RBFWarning
from rbf_torch.tables import read_table

CLEAN = "été,price,label\n1.5,€5,007\n-2,é,NA\n"
EXPECTED = {"été": [1.5, -2.0], "price": ["€5", "é"], "label": ["007", "NA"]}


def read(tmp_path, content, name="table.csv", names=("label",), **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(tmp_path / name, names, as_text=names, **options)


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", ", ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n")),
        "Prices, as of May\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "A title,,\n,,\n" + CLEAN,
        CLEAN.replace("label", '"label"'),
    ],
)
def test_other_forms_read_as_the_clean_file(tmp_path, content):
    assert read(tmp_path, content).to_dict("list") == EXPECTED


def test_gzip(tmp_path):
    assert read(tmp_path, gzip.compress(CLEAN.encode()), "table.csv.gz").to_dict("list") == EXPECTED
    with pytest.raises(InputError, match="not a whole gzip file"):
        read(tmp_path, gzip.compress(CLEAN.encode())[:-9], "table.csv.gz")


@pytest.mark.parametrize("n_rows", [120, 600_000])
def test_utf8_among_numbers_is_not_taken_for_windows_1252(tmp_path, n_rows):
    frame = read(tmp_path, "label,b,c\n" + "−117.17,32.69,INLAND\n" * n_rows)
    assert frame["label"].unique().tolist() == ["−117.17"]


def test_empty_rows_are_counted_wherever_they_stand(tmp_path):
    with pytest.warns(RBFWarning, match="Ignored 3 empty"):
        assert read(tmp_path, CLEAN.replace("007\n", "007\n,,\n") + ",,\n,,\n").to_dict("list") == EXPECTED


def test_a_cell_that_equals_the_name_makes_no_header(tmp_path):
    with pytest.raises(InputError, match="'spam' is not in the table"):
        read(tmp_path, "words,sender,label\n1,corp,ham\n2,web,spam\n3,web,ham\n", names=["spam"])


def test_a_name_may_hold_a_line_break(tmp_path):
    assert read(tmp_path, '"size\n(m)",label\n1,x\n').to_dict("list") == {"size\n(m)": [1], "label": ["x"]}


def test_a_very_wide_header(tmp_path):
    names = [f"a rather long name {index}" for index in range(8000)]
    assert read(tmp_path, ",".join(names) + ",label\n" + "1," * 8000 + "x\n").columns.tolist() == [*names, "label"]


def test_numbers_in_order_are_names(tmp_path):
    assert read(tmp_path, "2021,2020,2019\n5,3,1\n", names=["2020"])["2021"].tolist() == [5]
    assert read(tmp_path, "0,1,2\n5,3,1\n", names=["2"]).to_dict("list") == {"0": [5], "1": [3], "2": ["1"]}


def test_without_a_header_columns_are_numbered(tmp_path):
    assert read(tmp_path, "5;a\n6;b\n", header=False).to_dict("list") == {"1": [5, 6], "2": ["a", "b"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,3\n", "no rows"),
        ("a,a,3\n1,2,3\n", "2 columns named 'a'"),
        ("a,3\n1,2\n1,2,3\n", "do not all fit its 2 columns"),
        ("a,3\n1,2,3\n1,2,3\n", "do not all fit its 2 columns"),
        ('a,3\n1,"2\n', "Close any open quote"),
        ("5.1,3,?,1.4,setosa\n4.9,3.2,1,1.3,setosa\n", "--no-header"),
        ("9,8,7\n1,2,3\n4,5,6\n", "--no-header"),
        ("A title\na,33\n1,2\n", "Did you mean '33'"),
        (b"PAR1\x00\x15\x00\x81\xff", "Save the table as CSV"),
    ],
)
def test_bad_files_name_their_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, names=["3"])


@pytest.mark.parametrize(
    "content",
    [
        "Report,2024,Confidential\na,b,y\n1,x,3\n4,z,6\n",
        "Sizes,Sizes,Result\na,b,y\n1,x,3\n4,z,6\n",
        "# made by hand, twice, in May\n\na,b,y\n1,x,3\n4,z,6\n",
        '"a" "b" "y"\n"1" 1 "x" 3\n"2" 4 "z" 6\n',
        '"a"\t"b"\t"y"\n"1"\t1\t"x"\t3\n"2"\t4\t"z"\t6\n',
        "# a b y\n1 x 3\n4 z 6\n",
        ",Unnamed: 0,a,b,y\n0,0,1,x,3\n1,1,4,z,6\n",
    ],
)
def test_titles_and_the_headers_of_other_programs(tmp_path, content):
    frame = read(tmp_path, content, names=["y"])
    assert frame[["a", "b", "y"]].to_dict("list") == {"a": [1, 4], "b": ["x", "z"], "y": ["3", "6"]}


def test_apostrophes_are_no_quotes(tmp_path):
    names = ["'t Hart", "Bo", "Jones'", "'Al'"]
    assert read(tmp_path, "label,a\n" + "".join(f"{name},1\n" for name in names))["label"].tolist() == names


def test_a_stray_quote_that_joins_rows_is_reported(tmp_path):
    with pytest.warns(RBFWarning, match="quote at line 3"):
        read(tmp_path, 'a,label,b\n1,x,1\n2,",2\n3,y,3\n4,",4\n5,z,5\n')


@pytest.mark.parametrize("last", ["Total sales,,3", "Mean,,1.5", "\nMean,1,1.5", "Source: us,,"])
def test_a_footer_is_no_row(tmp_path, last):
    with pytest.warns(RBFWarning, match="footer"):
        assert len(read(tmp_path, f"label,b,c\nx,1,1\ny,2,2\n{last}\n")) == 2


@pytest.mark.parametrize(("first", "last"), [("x", "Mean,1,1.5"), ("x", "Total,red,3"), ("1", "X7,,")])
def test_a_last_row_that_may_be_data_stays(tmp_path, first, last):
    assert len(read(tmp_path, f"label,b,c\n{first},1,1\n{first},2,2\n{last}\n")) == 3


def test_without_a_header_a_sparse_first_row_stays_and_a_title_is_reported(tmp_path):
    assert len(read(tmp_path, "red,,\nblue,1,2\n", header=False)) == 2
    with pytest.warns(RBFWarning, match="title"):
        assert read(tmp_path, "My data, 2024\n1,2,3\n4,5,6\n", header=False).shape == (2, 3)


@pytest.mark.parametrize("name", ["ford torino", "ford, torino"])
@pytest.mark.parametrize("blank", ["\t", "  "])
@pytest.mark.parametrize("header", ["", "a b y\tname\n"])
def test_runs_of_spaces_and_a_tab_both_separate(tmp_path, header, blank, name):
    lines = [f'{number / 4:<7} {-number:>4}   {number**2}.{blank}"{name} {number}"\n' for number in range(30)]
    frame = read(tmp_path, header + "".join(lines), names=["name"], header=bool(header))
    assert frame.to_numpy().tolist() == [[number / 4, -number, number**2, f"{name} {number}"] for number in range(30)]


def test_one_space_in_a_cell_separates_nothing_and_unquoted_names_get_advice(tmp_path):
    assert read(tmp_path, "1.5 2.5\t3\n4.5 5.5\t6\n", header=False).shape == (2, 2)
    with pytest.warns(RBFWarning, match="runs of spaces"):
        read(tmp_path, "1.5   2   3\tford torino\n4.5   5   6\tfiat\n", header=False)


@pytest.mark.parametrize("short", ["3,x", "3,", '"3,5",x', "3,x\n4,z"])
def test_a_short_line_is_reported(tmp_path, short):
    with pytest.warns(RBFWarning, match="line 5 .* 2 cells for 3 columns" + ", and 1 more" * ("\n" in short)):
        frame = read(tmp_path, f'a,label,b\n1,"x\ny",\n2,y,2\n{short}\n5,y,5\n6,y,6\n')
    assert frame["b"].isna().tolist()[:3] == [True, False, True]


def test_empty_last_cells_are_no_short_line(tmp_path):
    assert len(read(tmp_path, 'a,label,b\n1,5" nail,\n2,"x,y",""\n\n3,y,3\n')) == 3


def test_a_cell_past_a_trailing_separator_is_not_lost(tmp_path):
    assert read(tmp_path, "a,label\n1,x,\n2,y,\n").to_dict("list") == {"a": [1, 2], "label": ["x", "y"]}
    with pytest.raises(InputError, match="Line 3 has 3 cells"):
        read(tmp_path, "a,label\n1,x,\n2,y,5\n3,z,\n")


@pytest.mark.parametrize("late", ["7", "", "7.5", "007x", str(2**53 + 1)])
def test_a_long_file_gets_the_types_of_all_its_rows(tmp_path, monkeypatch, late):
    monkeypatch.setattr("rbf_torch.tables.read._delimited._FEWEST_CHARACTERS_IN_BLOCKS", 0)
    frame = read(tmp_path, "a,b,label\n" + "1,0.5,x\n" * 1500 + f"{late},1,y\n")
    assert frame.equals(pd.read_csv(tmp_path / "table.csv", low_memory=False))


def test_threads_leave_the_warning_filters_alone(tmp_path):
    frame = waves(3000).assign(label="x", c=["1,5", "2"] * 1500)
    frame.to_csv(tmp_path / "a.csv"), frame.to_csv(tmp_path / "b.csv", sep=";"), frame.to_parquet(tmp_path / "c")
    frame[:50].to_excel(tmp_path / "d.xlsx")
    before = list(warnings.filters)
    with ThreadPoolExecutor(8) as pool:
        frames = list(pool.map(lambda path: read_table(path, ["y"], as_text=["label"]), [*tmp_path.iterdir()] * 8))
    assert warnings.filters == before
    assert sum(map(len, frames)) == 8 * 9050


def test_ctrl_c_while_parsing_is_no_broken_table(tmp_path, monkeypatch):
    monkeypatch.setattr("rbf_torch.tables.read._decoding.Excerpt.read", lambda *_: signal.raise_signal(signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            read(tmp_path, f"A title\n\n{CLEAN}")
    finally:
        signal.signal(signal.SIGINT, handler)
