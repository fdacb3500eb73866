"""Typed formats (Parquet, Arrow, Stata, SPSS, SAS and data frames) are read with their stored values intact."""

import datetime as dt
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import parquet
from test_files import EXPECTED_RESULT, FORMULA, FRAME, build_workbook

import ystd
from hostile import write_to_bytes
from samples import assert_results_match, assert_results_match_except_dates, catch_ystd_error, simulate_observations

OBSERVATIONS = simulate_observations(n=300)
Y, OFFSETS = OBSERVATIONS.y.to_numpy(), OBSERVATIONS.school.to_numpy()


def to_parquet_bytes(table, **options):
    return write_to_bytes(lambda output: parquet.write_table(pa.table(table), output, **options))


def write_with_pyreadstat(file_format, frame, directory, **options):
    getattr(pyreadstat, f"write_{file_format}")(frame, directory / "data", **options)
    return (directory / "data").read_bytes()


def assert_reads_as(data, values, formula="y ~ x"):
    assert_results_match_except_dates(ystd.fit(data, formula), ystd.fit({"y": Y, "x": values}, formula))


@pytest.mark.parametrize("kind", ["xport", "sas7bdat"])
def test_sas_file_is_read_and_truncation_is_rejected(kind, tmp_path):
    content = write_with_pyreadstat(kind, FRAME, tmp_path)
    assert_results_match(ystd.fit(content, FORMULA), EXPECTED_RESULT)
    assert catch_ystd_error(ystd.fit, content[: len(content) // 2 + 1], FORMULA).code == "malformed_request"


def test_xport_file_with_two_tables_is_rejected(tmp_path):
    content = write_with_pyreadstat("xport", FRAME, tmp_path, file_format_version=5)
    assert "several tables" in catch_ystd_error(ystd.fit, content + content[240:], FORMULA).detail


@pytest.mark.parametrize("shown", ["%ty", "%th", "%tq", "%tm", "%tw", "%tmCCYY-NN"])
def test_stata_periods_keep_their_units(shown, tmp_path):
    frame = pd.DataFrame({"y": Y, "x": 1960 + OFFSETS})
    assert_reads_as(
        write_with_pyreadstat("dta", frame, tmp_path, variable_format={"x": shown}), frame.x, "y ~ x + I(x >= 1970)"
    )


@pytest.mark.parametrize("kind", ["dta", "sav", "xport", "sas7bdat"])
def test_dates_and_times_convert_to_days(kind, tmp_path):
    days = [dt.date(1970, 1, 1) + dt.timedelta(int(offset)) for offset in OFFSETS]
    timestamps = pd.Timestamp(0) + pd.to_timedelta(6 * OFFSETS, "h")
    for column, values in [
        (days, OFFSETS),
        (timestamps, OFFSETS / 4),
        ([dt.time(0, offset) for offset in OFFSETS], OFFSETS / 1440),
    ]:
        assert_reads_as(write_with_pyreadstat(kind, pd.DataFrame({"y": Y, "x": column}), tmp_path), values)
    content = write_with_pyreadstat(
        kind, pd.DataFrame({"y": Y, "x": [dt.date(2020, 1, 1 + offset % 2) for offset in OFFSETS]}), tmp_path
    )
    assert ystd.fit(content, "y ~ factor(x)").model.reference == {"x": "2020-01-01"}


def test_spss_durations_over_one_day_are_read(tmp_path):
    frame = pd.DataFrame({"y": Y, "x": OFFSETS * 21_600.0})
    assert_reads_as(write_with_pyreadstat("sav", frame, tmp_path, variable_format={"x": "TIME11"}), OFFSETS / 4)


def test_encoding_option_applies_to_old_stata_file():
    frame = FRAME.assign(site=FRAME.site.replace("Bern", "Čadca".encode("cp1250").decode("latin_1")))
    content = write_to_bytes(lambda output: frame.to_stata(output, version=114))
    assert ystd.fit(content, FORMULA, encoding="cp1250").coefficients[-1].term == "site[Čadca]"


TIMES = [dt.time(offset % 24, 30) for offset in OFFSETS]
DURATIONS = [dt.timedelta(hours=int(offset % 24), minutes=30) for offset in OFFSETS]
TYPED_TIMES = {
    "xlsx": build_workbook(data=[["y", "x"], *zip(Y.tolist(), TIMES, strict=True)]),
    "xlsx durations": build_workbook(data=[["y", "x"], *zip(Y.tolist(), DURATIONS, strict=True)]),
    "Parquet": to_parquet_bytes({"y": Y, "x": TIMES}),
    "Arrow": pa.table({"y": Y, "x": pa.array(TIMES, pa.time32("s"))}),
    "pandas": pd.DataFrame({"y": Y, "x": TIMES}),
    "pandas durations": pd.DataFrame({"y": Y, "x": DURATIONS}),
    "polars": pl.DataFrame({"y": Y, "x": TIMES}),
    "lists": {"y": Y, "x": DURATIONS},
}


@pytest.mark.parametrize("name", TYPED_TIMES)
def test_times_of_day_convert_to_days(name):
    assert_reads_as(TYPED_TIMES[name], (OFFSETS % 24 + 0.5) / 24)


@pytest.mark.parametrize(
    "kind", [pa.decimal32(3, 1), pa.decimal128(3, 1), pa.decimal256(40, 20), pa.float32()], ids=str
)
def test_decimal_and_float32_values_equal_their_literals(kind):
    doses = OFFSETS % 8 / 10
    column = pa.array(doses if kind == pa.float32() else [Decimal(str(dose)) for dose in doses], kind)
    for data in (pa.table({"y": Y, "x": column}), to_parquet_bytes({"y": Y, "x": column})):
        assert_reads_as(data, doses, "y ~ I(x > 0.3) + I(x >= 0.7)")


def test_stata_float32_values_equal_their_literals():
    doses = np.where(OFFSETS == 0, np.nan, OFFSETS % 8 / 10)
    frame = pd.DataFrame({"y": Y, "x": doses.astype(np.float32)})
    assert_reads_as(write_to_bytes(frame.to_stata), doses, "y ~ I(x > 0.3)")


@pytest.mark.parametrize(
    "serialize_rows",
    [lambda f: write_to_bytes(f.to_parquet), lambda f: write_to_bytes(f.to_feather), pa.table, lambda f: f],
)
def test_pandas_categories_and_index_are_preserved(serialize_rows):
    frame = pd.DataFrame({"y": Y, "grade": pd.Categorical(OFFSETS % 3 + 1), "age": OBSERVATIONS.age})
    expected = ystd.fit(frame.assign(grade=frame.grade.astype(int)), "y ~ factor(grade)")
    for indexed_frame in (frame.set_index("age"), frame.set_index("age").rename_axis(None)):
        result = ystd.fit(serialize_rows(indexed_frame), "y ~ .")
        assert [row.term for row in result.coefficients[1:]] == ["grade[2]", "grade[3]"]
        assert result.sd_ystar == pytest.approx(expected.sd_ystar)
    assert_results_match(ystd.fit(serialize_rows(frame.set_index("age")), "y ~ age"), ystd.fit(frame, "y ~ age"))


def test_pandas_yearly_periods_are_read_as_years():
    frame = pd.DataFrame({"y": Y, "x": pd.PeriodIndex([str(1960 + offset) for offset in OFFSETS], freq="Y")})
    assert_reads_as(write_to_bytes(frame.to_parquet), 1960 + OFFSETS)


def test_series_are_aligned_by_index():
    columns = {name: FRAME[name].sample(frac=1, random_state=i) for i, name in enumerate(FRAME)}
    assert_results_match(ystd.fit(columns, FORMULA), EXPECTED_RESULT)
    unequal_columns = columns | {"x": columns["x"][20:]}
    assert_results_match(ystd.fit(unequal_columns, FORMULA), ystd.fit(pd.DataFrame(unequal_columns), FORMULA))
    assert "cannot be aligned" in catch_ystd_error(ystd.fit, columns | {"y": Y}, FORMULA).detail


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
@pytest.mark.parametrize("kind", [pa.string(), pa.binary(), pa.large_binary()], ids=str)
def test_parquet_string_encodings_give_same_result(kind, encoding):
    table = pa.table(FRAME.to_dict("list") | {"site": pa.array(FRAME.site.tolist()).cast(kind)})
    content = to_parquet_bytes(table, use_dictionary=False, column_encoding={"site": encoding}, row_group_size=70)
    assert_results_match(ystd.fit(content, FORMULA), EXPECTED_RESULT)


def test_uuids_identify_clusters():
    ids = pa.array([uuid.UUID(int=2**127 + int(offset)).bytes for offset in OFFSETS], pa.uuid())
    table = pa.table(FRAME).append_column("school", ids)
    expected = ystd.fit(FRAME.assign(school=OFFSETS), FORMULA, cluster="school")
    for data in (table, to_parquet_bytes(table), to_parquet_bytes(table, store_schema=False)):
        assert_results_match(ystd.fit(data, FORMULA, cluster="school"), expected)


@pytest.mark.parametrize("writer", ["pandas", "duckdb", "polars"])
def test_partitioned_parquet_directory_is_read(writer, tmp_path):
    directory = tmp_path / "parts"
    if writer == "pandas":
        FRAME.to_parquet(directory, partition_cols=["site", "treat"])
    elif writer == "polars":
        pl.from_pandas(FRAME).write_parquet(directory, partition_by=["site", "treat"])
    else:
        duckdb.from_arrow(pa.table(FRAME)).write_parquet(str(directory), partition_by=["site", "treat"])
    (directory / "_SUCCESS").touch()
    (directory / ".part.crc").write_text("sum")
    assert_results_match(ystd.fit(directory, FORMULA), EXPECTED_RESULT)


def test_differing_partition_files_are_unified_or_rejected(tmp_path):
    parquet.write_table(pa.table(FRAME[:100]), tmp_path / "a.parquet")
    pl.from_pandas(FRAME[100:]).cast({"treat": pl.Float64}).reverse().write_parquet(tmp_path / "b.parquet")
    FRAME[:7].drop(columns="site").to_parquet(tmp_path / "c.parquet")
    result = ystd.fit(tmp_path, FORMULA)
    assert (result.model.rows_dropped, result.sd_ystar) == (7, pytest.approx(EXPECTED_RESULT.sd_ystar))
    FRAME.astype({"x": str}).to_parquet(tmp_path / "d.parquet")
    assert "different types" in catch_ystd_error(ystd.fit, tmp_path, FORMULA).detail
    FRAME.to_csv(tmp_path / "e.csv")
    assert "'e.csv' in the directory is not Parquet" in catch_ystd_error(ystd.fit, tmp_path, FORMULA).detail
    (tmp_path / "_delta_log").mkdir()
    assert "Delta Lake" in catch_ystd_error(ystd.fit, tmp_path, FORMULA).detail


def test_internal_error_is_not_reported_as_corrupt_file(monkeypatch):
    monkeypatch.setattr("ystd.io.arrow._convert_to_floats", lambda column: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ystd.fit(write_to_bytes(FRAME.to_parquet), FORMULA)


def test_wrong_encoding_is_not_reported_as_corrupt_file(tmp_path):
    content = write_with_pyreadstat("xport", FRAME.replace("Bern", "B@rn"), tmp_path).replace(b"B@rn", b"B\xe4rn")
    assert "Set encoding" in catch_ystd_error(ystd.fit, content, FORMULA).detail
    assert ystd.fit(content, FORMULA, encoding="cp1252").model.reference == {"site": "Bärn"}


def test_codes_with_same_label_stay_distinct(tmp_path):
    frame = pd.DataFrame({"y": Y, "x": OFFSETS % 5 + 1.0})
    labels = dict(enumerate(["Not at all", "-", "-", "-", "Very"], 1))
    pyreadstat.write_sav(frame, path := tmp_path / "scale.sav", variable_value_labels={"x": labels})
    assert_results_match(ystd.fit(path, "y ~ I(x)"), ystd.fit(frame, "y ~ I(x)"))
    assert [row.term for row in ystd.fit(path, "y ~ x").coefficients[1:]] == [
        "x[- (2)]",
        "x[- (3)]",
        "x[- (4)]",
        "x[Very]",
    ]


def test_categories_without_parquet_dictionary_are_unordered():
    grades = pd.Categorical.from_codes(2 - OFFSETS % 3, ["low", "middle", "high"], ordered=True)
    frame = pd.DataFrame({"x": Y, "grade": grades})
    content = write_to_bytes(lambda output: frame.to_parquet(output, use_dictionary=False))
    assert "text with no defined order" in catch_ystd_error(ystd.fit, content, "ordered(grade) ~ x").detail
    assert_results_match(
        ystd.fit(content, "ordered(grade) ~ x", levels=grades.categories), ystd.fit(frame, "ordered(grade) ~ x")
    )


def test_stata_encoding_unknown_to_python_is_rejected():
    content = write_to_bytes(lambda output: FRAME.to_stata(output, version=114, write_index=False))
    assert "Set encoding" in catch_ystd_error(ystd.fit, content, FORMULA, encoding="georgian-ps").detail


@pytest.mark.parametrize(
    "encoding", ["latin-1", "latin_1", "ISO-8859-1", "latin-9", "windows-1250", "cp850", "mac_roman", "mac_latin2"]
)
def test_spss_accepts_python_encoding_names(encoding, tmp_path):
    content = write_with_pyreadstat("sav", FRAME.replace("Bern", "B@rn"), tmp_path).replace(
        b"B@rn", "Bärn".encode(encoding)
    )
    assert ystd.fit(content, FORMULA, encoding=encoding).model.reference == {"site": "Bärn"}
