"""Workbooks, archives, Parquet and folders give the values that were put in them, or say why not."""

import bz2
import contextlib
import datetime
import gzip
import lzma
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import small_model, unscaled, waves

from rbf_torch import InputError, RBFWarning
from rbf_torch.tables import open_table, prepare, read_table

FRAME = waves(60).round(4)
CSV = FRAME.to_csv(index=False).encode()


def workbook(path, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in [FRAME.columns.tolist(), *FRAME.to_numpy().tolist()]:
        book.active.append(row)
    change(book.active)
    book.save(path)
    return path


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def rewritten(path, old, new):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name).replace(old, new) for name in archive.namelist()}
    return zipped(path, files)


def in_percent(sheet):
    for cell in sheet["A"][1:]:
        cell.number_format = "0.0%"


def test_a_percent_format_does_not_change_a_value(tmp_path):
    plain, shown = workbook(tmp_path / "plain.xlsx"), workbook(tmp_path / "shown.xlsx", in_percent)
    assert unscaled(open_table(shown, "y"), "a") == pytest.approx(FRAME["a"])
    for fitted, given in [(plain, shown), (shown, plain)]:
        model = small_model(open_table(fitted, "y"))
        assert model.predict(model.read(given)).equals(model.predict(FRAME))


def test_a_model_that_saw_percent_signs_reads_a_percent_format_as_shown(tmp_path):
    model = small_model(prepare(FRAME.assign(a=[f"{100 * value:.2f}%" for value in FRAME["a"]]), "y"))
    assert model.read(workbook(tmp_path / "t.xlsx", in_percent))["a"].to_numpy() == pytest.approx(100 * FRAME["a"])


def formulas(sheet):
    for row in range(10, 14):
        sheet[f"B{row}"] = f"=A{row}*2"


@pytest.mark.parametrize(
    ("stored", "message", "value"),
    [(b"", "4 formula.* cell B10 .* never calculated", np.nan), (b"0", "B10 .* never calculated", 0), (b"7", None, 7)],
)
def test_formulas_give_their_stored_results_or_a_warning(tmp_path, stored, message, value):
    path = workbook(tmp_path / "t.xlsx", formulas)
    for empty in (b"<v />", b"<v/>", b"<v></v>"):
        rewritten(path, empty, b"<v>%s</v>" % stored)
    with pytest.warns(RBFWarning, match=message) if message else contextlib.nullcontext():
        cells = read_table(path, ["y"])["b"]
    assert cells.to_numpy() == pytest.approx(FRAME["b"].mask(FRAME.index.isin(range(8, 12)), value), nan_ok=True)


@pytest.mark.filterwarnings("ignore:::openpyxl")
def test_strict_open_xml_is_refused_by_name(tmp_path):
    path = workbook(tmp_path / "t.xlsx")
    for part, strict in [("spreadsheetml/2006/main", "spreadsheetml/main"), ("officeDocument/2006", "officeDocument")]:
        old, new = f"schemas.openxmlformats.org/{part}", f"purl.oclc.org/ooxml/{strict}"
        rewritten(path, old.encode(), new.encode())
    with pytest.raises(InputError, match="Strict Open XML"):
        read_table(path, ["y"])


@pytest.mark.filterwarnings("ignore:Ignored cell A1048576")
@pytest.mark.parametrize("cell", ["XFD1048576", "A1048576", "XFD2"])
def test_a_stray_cell_far_off_is_no_part_of_the_table(tmp_path, cell):
    path = workbook(tmp_path / "t.xlsx", lambda sheet: sheet.__setitem__(cell, "x"))
    table = open_table(path, "y", max_rows=1000)
    assert (table.all_rows, table.left_out, table.x.shape) == (None, {}, (60, 2))


def test_blank_lines_do_not_make_a_table_long(tmp_path):
    (tmp_path / "t.csv").write_bytes(CSV.replace(b"\n", b"\n" * 50))
    assert len(open_table(tmp_path / "t.csv", "y", max_rows=100).x) == 60


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_compressed_text(tmp_path, module):
    (tmp_path / "t").write_bytes(module.compress(CSV))
    assert read_table(tmp_path / "t", ["y"]).equals(FRAME)
    (tmp_path / "t").write_bytes(module.compress(CSV)[:-20])
    with pytest.raises(InputError, match="not a whole (gzip|bz2|xz) file"):
        read_table(tmp_path / "t", ["y"])


@pytest.mark.parametrize("content", [CSV, FRAME.to_parquet()], ids=["csv", "parquet"])
def test_a_zip_of_one_table(tmp_path, content):
    path = zipped(tmp_path / "t.zip", {"data/": "", "data/t": content, "__MACOSX/data/._t": "x"})
    assert read_table(path, ["y"]).equals(FRAME)
    with pytest.raises(InputError, match="holds 2 files"):
        read_table(zipped(path, {"train": content, "test": content}), ["y"])


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_damaged_zip_says_so(tmp_path, method):
    with zipfile.ZipFile(path := tmp_path / "t.zip", "w", method) as archive:
        archive.writestr("t.csv", CSV)
    path.write_bytes(path.read_bytes()[:60] + bytes(40) + path.read_bytes()[100:])
    with pytest.raises(InputError, match="not a whole"):
        read_table(path, ["y"])


@pytest.mark.parametrize(("start", "name"), [(b"\xd0\xcf\x11\xe0", "xls"), (b"(\xb5/\xfd", "zstd")])
def test_other_formats_are_refused_by_name(tmp_path, start, name):
    (tmp_path / "t").write_bytes(start + bytes(100))
    with pytest.raises(InputError, match=f"format of .* is {name}"):
        read_table(tmp_path / "t", ["y"])


@pytest.mark.parametrize("name", ["PAR1", "BZh9"])
def test_a_name_that_starts_like_a_signature_is_text(tmp_path, name):
    (tmp_path / "t").write_text(f"{name},y\n1,2\n")
    assert read_table(tmp_path / "t", ["y"]).to_dict("list") == {name: [1], "y": [2]}


def test_sparks_timestamps_keep_their_year(tmp_path):
    moments = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1), datetime.datetime(2024, 1, 31, 8)]
    table = pa.table({"until": pa.array(moments, pa.timestamp("us")), "y": [1, 2, 3]})
    pq.write_table(table, tmp_path / "t", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_table(tmp_path / "t", ["y"])["until"].tolist() == moments


PARTITIONED = FRAME.assign(town=np.repeat(["A/B", "New York", None], 20), year=np.tile(np.repeat([2023, 2024], 10), 3))


@pytest.mark.parametrize("form", ["parquet", "csv"])
@pytest.mark.parametrize("target", ["y", "year"])
def test_hive_partitions_are_columns(tmp_path, form, target):
    pq.write_to_dataset(pa.Table.from_pandas(PARTITIONED), tmp_path, partition_cols=["town", "year"])
    for path in list(tmp_path.rglob("*.parquet")) if form == "csv" else ():
        pq.ParquetFile(path).read().to_pandas().to_csv(path.with_suffix(".csv"), index=False)
        path.unlink()
    (tmp_path / "_SUCCESS").touch()
    table, expected = open_table(tmp_path, target), prepare(PARTITIONED, target)
    assert table.x.numpy() == pytest.approx(expected.x.numpy())
    assert table.y.numpy() == pytest.approx(expected.y.numpy())
    assert read_table(tmp_path, [target])["year"].tolist() == PARTITIONED["year"].tolist()
    model = small_model(expected)
    assert model.predict(model.read(tmp_path)).to_numpy() == pytest.approx(model.predict(PARTITIONED).to_numpy())


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("_spark_metadata/0", "Spark stream"),
    ],
)
@pytest.mark.parametrize("named", ["", "year=2024"])
def test_a_folder_with_a_log_is_refused_by_name(tmp_path, log, message, named):
    for name in (log, "year=2024/part.csv"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(CSV)
    with pytest.raises(InputError, match=message):
        open_table(tmp_path / named, "y")


def test_a_column_that_only_later_files_have_is_reported(tmp_path):
    FRAME.drop(columns="b").to_csv(tmp_path / "1.csv", index=False), FRAME.to_csv(tmp_path / "2.csv", index=False)
    with pytest.warns(RBFWarning, match="'b' is not in the first file"):
        open_table(tmp_path, "y")
