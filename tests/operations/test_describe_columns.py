"""`/v1/columns/upload`: automatic detection of the sheet and header row, and per-column metadata."""

import io
from datetime import date, timedelta

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import ystd
from http_helpers import post_upload
from server_fixture import TRIAL_CSV

COLUMN_NAMES = ["passed", "treat", "score", "site"]
ROWS = [["yes" if i % 3 else "no", i % 2, 40 + i * 7 % 23, "abc"[i % 5 % 3]] for i in range(30)]


def build_workbook(**sheets):
    workbook = openpyxl.Workbook()
    buffer = io.BytesIO()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(buffer)
    return buffer.getvalue()


def build_csv(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def describe_columns(server):
    return lambda content, **options: post_upload(server.client, content, options, "/v1/columns/upload").json()


def test_column_details_match_pandas(describe_columns):
    frame = pd.read_csv(TRIAL_CSV)
    frame.loc[::7, "age"] = frame.loc[::11, "site"] = None
    description = describe_columns(frame.to_csv(index=False))
    assert (description["columns"], description["sheets"], description["rows"]) == (list(frame), [], len(frame))
    for detail, (name, column) in zip(description["details"], frame.items(), strict=True):
        kind = "number" if pd.api.types.is_numeric_dtype(column) else "text"
        levels = sorted(column.dropna().unique().tolist()) if column.nunique() <= 20 else None
        expected = {"kind": kind, "missing": column.isna().sum(), "distinct": column.nunique(), "levels": levels}
        assert detail == expected | {"name": name, "problem": None}


CODEBOOK = [
    ["variable", "label", "type", "min", "max", "width"],
    *([n, f"The {n}", "num", 0, 1, 8] for n in COLUMN_NAMES),
]


@pytest.mark.parametrize(
    "other_sheet_rows",
    [CODEBOOK, CODEBOOK + CODEBOOK[1:] * 20, [[f"Note number {i} on the study."] for i in range(200)], []],
    ids=["codebook", "long codebook", "notes", "empty"],
)
def test_data_sheet_is_detected(describe_columns, other_sheet_rows):
    content = build_workbook(About=other_sheet_rows, Pupils=[COLUMN_NAMES, *ROWS], More=other_sheet_rows)
    description = describe_columns(content)
    assert (description["sheet"], description["sheets"], description["columns"]) == (
        "Pupils",
        ["About", "Pupils", "More"],
        COLUMN_NAMES,
    )
    if other_sheet_rows is CODEBOOK:
        assert describe_columns(content, sheet="About")["columns"] == CODEBOOK[0]


@pytest.mark.parametrize("serialize_rows", [build_csv, lambda rows: build_workbook(Data=rows)], ids=["csv", "xlsx"])
@pytest.mark.parametrize(
    "rows",
    [
        [["Outcome", "Design", "Background", ""], COLUMN_NAMES],
        [["Outcome", "Pupil", "Pupil", "Pupil"], COLUMN_NAMES],
        [["A study", "", "", ""], ["Exported", "by", "Ann", ""], ["", "", "", ""], COLUMN_NAMES],
        [COLUMN_NAMES, ["yes/no", "0 or 1", "points", "name"]],
    ],
    ids=["band", "filled band", "preamble", "units"],
)
def test_header_row_is_detected(describe_columns, rows, serialize_rows):
    description = describe_columns(serialize_rows([*rows, *ROWS[:9], [""] * 4, *ROWS[9:]]))
    assert {detail["missing"] for detail in description["details"]} == {0}
    assert (description["columns"], description["rows"]) == (COLUMN_NAMES, len(ROWS))


def test_header_with_unnamed_column_is_detected(describe_columns):
    assert (
        describe_columns(build_csv([["", *COLUMN_NAMES], *([i, *row] for i, row in enumerate(ROWS))]))["columns"]
        == COLUMN_NAMES
    )


def test_invalid_column_reports_problem(describe_columns):
    content = build_csv([["age", "dose"], *([20 + i, i] for i in range(30)), ["refused", 999]])
    age, dose = describe_columns(content)["details"]
    assert "'refused' is text" in age["problem"] and "999 looks like a code" in dose["problem"]
    corrected_details = describe_columns(content, missing_values=["refused", 999])["details"]
    assert [(detail["kind"], detail["missing"], detail["problem"]) for detail in corrected_details] == [
        ("number", 1, None)
    ] * 2


def test_unreadable_data_yields_partial_description(describe_columns):
    parquet.write_table(pa.table({"a": [1, 2], "tags": [[1], [2]], "b": ["x", "y"]}), buffer := io.BytesIO())
    a, tags, b = describe_columns(buffer.getvalue())["details"]
    assert (a["levels"], tags["distinct"], b["levels"]) == ([1, 2], None, ["x", "y"]) and "nested type" in tags[
        "problem"
    ]
    ragged = describe_columns(build_csv([COLUMN_NAMES, *ROWS, [1, 2, 3, 4, 5], *ROWS]))
    assert (ragged["columns"], ragged["details"]) == (COLUMN_NAMES, None)


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_excel", "to_stata"])
def test_date_columns_are_detected(describe_columns, writer):
    days = pd.to_datetime([date(2024, 1, 1) + timedelta(i % 3) for i in range(30)])
    frame = pd.DataFrame({"day": days, "y": [i % 2 for i in range(30)]})
    buffer = io.BytesIO()
    getattr(frame, writer)(buffer, **{"write_index" if writer == "to_stata" else "index": False})
    day = describe_columns(buffer.getvalue())["details"][0]
    assert (day["kind"], day["levels"]) == ("date", ["2024-01-01", "2024-01-02", "2024-01-03"])
    for data in (buffer.getvalue(), frame):
        result = ystd.fit(data, "y ~ day", predict={"at": {"day": "2024-01-02"}})
        assert (result.model.dates, result.predictions[0].at) == (["day"], {"day": 19724})


def test_header_only_file_has_zero_rows(describe_columns):
    description = describe_columns(b"y,x\n")
    assert (description["columns"], description["rows"]) == (["y", "x"], 0)


def test_duplicate_parquet_column_names_are_reported(describe_columns):
    parquet.write_table(pa.Table.from_arrays([[1], [2], [3]], ["a", "b", "a"]), buffer := io.BytesIO())
    assert ["twice" in (detail["problem"] or "") for detail in describe_columns(buffer.getvalue())["details"]] == [
        True,
        False,
        True,
    ]


def test_small_file_with_many_rows_uses_server_limits_not_attempt_limits(describe_columns):
    parquet.write_table(pa.table({"y": [0, 1] * 60_000}), buffer := io.BytesIO())
    assert describe_columns(buffer.getvalue())["rows"] == 120_000


def test_declared_missing_code_does_not_mask_undeclared_code(describe_columns):
    content = b"age\n" + b"20\n35\n50\n-9\n999\n" * 5
    assert "999" in describe_columns(content, missing_values=[-9])["details"][0]["problem"]
    assert describe_columns(content, missing_values=[-9], check_missing_codes=False)["details"][0]["problem"] is None


def test_trailing_unchecked_checkbox_rows_are_not_counted(describe_columns):
    result = describe_columns(b"age,done\n20,TRUE\n35,FALSE\n50,TRUE\n" + b",FALSE\n" * 9)
    assert (result["rows"], result["details"][0]["missing"]) == (3, 0)
