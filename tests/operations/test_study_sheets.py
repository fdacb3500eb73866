"""Manually entered study spreadsheets, through the Python, HTTP and command-line interfaces."""

import io
import json
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx

import ystd
from http_helpers import parse_problem, post_upload
from samples import assert_results_match, catch_ystd_error, get_field_values
from ystd.cli.command import run_command

SHEET_PATH = Path(__file__).parents[2] / "examples" / "studies.csv"
COUNTS_HEADER = "study,events_treated,n_treated,events_control,n_control\n"
ALTERNATIVE_HEADER = [
    *("Study", "year", "setting", "N (treated)", "Control total", "Mean Treated", "SD treated", "Control mean"),
    *("Control SD", "Intervention events", "EVENTS_CONTROL", "OR", "95% CI lower", "Upper"),
]


def build_manual_entry_rows():
    """Return the example rows with a title, alternative headers, blank rows and "NR" for missing values."""
    rows = [[cell if cell == cell else "NR" for cell in row] for row in pd.read_csv(SHEET_PATH).itertuples(index=False)]
    return [
        ["Table 2. Included studies"],
        [],
        ALTERNATIVE_HEADER,
        *rows[:3],
        [],
        [""] * len(ALTERNATIVE_HEADER),
        *rows[3:],
    ]


def build_workbook():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Search terms", "Date"])
    sheet = workbook.create_sheet("Extraction")
    for row in build_manual_entry_rows():
        sheet.append(row)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def build_semicolon_csv():
    cells = ([str(cell).replace(".", ",").replace("NR", "–") for cell in row] for row in build_manual_entry_rows())
    return "\r\n".join(map(";".join, cells)).encode("cp1252")


def build_stata_file():
    pd.read_csv(SHEET_PATH).to_stata(buffer := io.BytesIO(), write_index=False)
    return buffer.getvalue()


def test_example_sheet_matches_metafor():
    result = ystd.studies(SHEET_PATH, pool=True)
    expected_smds = [0.37937838, 0.25057639, 0.67711005, 0.33916962, 0.06515671, 0.67693486, 0.17371267, 0.48267121]
    assert get_field_values(result.effects, "smd") == approx(expected_smds, rel=1e-4)
    assert (result.effects[1].label, result.effects[1].labels) == ("Trial B", {"year": 2015, "setting": "rural"})
    # ystd and metafor use slightly different approximations of the variance of Hedges' g.
    pooled = result.pooled
    assert (pooled.estimate, pooled.std_error, pooled.tau2) == approx((0.29876559, 0.06899859, 0.02026364), rel=2e-3)


@pytest.mark.parametrize(
    "data",
    [
        build_workbook,
        build_semicolon_csv,
        build_stata_file,
        lambda: pd.read_csv(SHEET_PATH),
        lambda: pd.read_csv(SHEET_PATH, dtype=str),
        lambda: pd.read_csv(SHEET_PATH, index_col="study"),
        lambda: pd.read_csv(SHEET_PATH).to_parquet(),
        lambda: pd.read_csv(SHEET_PATH).to_json(orient="records").encode(),
        lambda: pd.read_csv(SHEET_PATH).to_dict("list"),
        lambda: pl.read_csv(SHEET_PATH),
        lambda: pl.scan_csv(SHEET_PATH),
        lambda: pa.table(pd.read_csv(SHEET_PATH)),
    ],
)
def test_every_input_format_matches_example_csv(data):
    assert_results_match(ystd.studies(data(), pool=True), ystd.studies(SHEET_PATH, pool=True))


def test_invalid_row_does_not_affect_other_rows():
    rows = 'A,54,"1,200",33,1180\nB,45%,100,30,100\nC,5,NR,3,40\nD,5,40.5,3,40\n,9,50,4,50\nTotal,68,1390,70,1410\n'
    effects = ystd.studies((COUNTS_HEADER + rows).encode(), decimal=".").effects
    assert [(row.label, row.n) for row in effects if row.status == "ok"] == [("A", 2380), ("Row 5", 100)]
    expected_messages = ["events_treated is '45%'", "lacks n_treated", "/n_treated: ", "summary of other rows"]
    assert all(
        expected_message in row.message
        for expected_message, row in zip(expected_messages, [*effects[1:4], effects[5]], strict=True)
    )


@pytest.mark.parametrize(
    ("text", "code", "expected_message"),
    [
        ("study,d,se\nA,0.3,0.1\n", "unknown_column", "mean_treated, sd_treated"),
        (COUNTS_HEADER, "invalid_data", "no studies"),
        (COUNTS_HEADER.replace("study", "Treatment N") + "1,2,3,4,5\n", "invalid_data", "both map to n_treated"),
        (COUNTS_HEADER + "A,0,30,0,30\n", "constant_outcome", "No study can be used"),
        (COUNTS_HEADER + "A,1,30,2,30\n" * 10_001, "too_large", "10,000 studies"),
    ],
    ids=["columns", "empty", "twins", "unusable", "long"],
)
def test_studies_rejects_invalid_sheet(text, code, expected_message):
    error = catch_ystd_error(ystd.studies, text.encode())
    assert (error.code, expected_message in error.detail) == (code, True)


def test_upload_endpoint_accepts_study_sheet(server):
    client = server.client
    for content in (SHEET_PATH.read_bytes(), build_workbook()):
        response_body = post_upload(client, content, {"pool": True}, "/v1/studies/upload").json()
        assert_results_match(response_body, ystd.studies(SHEET_PATH, pool=True))
    assert client.post("/v1/studies/upload", files={"file": SHEET_PATH.read_bytes()}).json()["pooled"] is None
    assert parse_problem(post_upload(client, COUNTS_HEADER + "A,,,,\n", {}, "/v1/studies/upload")) == (
        422,
        "invalid_request",
    )


def test_cli_accepts_sheet_or_json_request(tmp_path):
    input_path = tmp_path / "given"
    output_path = tmp_path / "out.json"
    two_arm_study = {"label": "A", "events_treated": 54, "n_treated": 120, "events_control": 33, "n_control": 118}
    for content, extra_args, study_count in (
        (build_workbook(), ["--sheet", "Extraction"], 8),
        (json.dumps({"studies": [two_arm_study, two_arm_study]}).encode(), [], 2),
    ):
        input_path.write_bytes(content)
        assert run_command(["studies", str(input_path), "--pool", "-o", str(output_path), *extra_args]) == 0
        assert json.loads(output_path.read_text())["pooled"]["k"] == study_count
    assert run_command(["studies", "--studies", json.dumps([two_arm_study]), "-o", str(output_path)]) == 0
    input_path.write_text(COUNTS_HEADER + "A,,,,\n")
    assert run_command(["studies", str(input_path)]) == 3


def test_report_headline_and_chart_show_pooled_mean():
    result = ystd.studies(SHEET_PATH, pool=True)
    pooled = result.pooled
    headline = ystd.render(result, "markdown").split("\n\n")[1]
    assert headline.startswith("> Effect of treatment, pooled over 8 studies: 0.299 standard deviations (95% CI 0.136")
    (chart,) = json.loads(ystd.render(result, "vega-lite"))["vconcat"]
    diamond, prediction_interval = (layer["data"]["values"] for layer in chart["layer"][-3:-1])
    assert [corner["smd"] for corner in diamond] == [pooled.conf_low, pooled.estimate, pooled.conf_high]
    assert (prediction_interval[0]["low"], prediction_interval[0]["high"]) == (
        pooled.prediction_low,
        pooled.prediction_high,
    )
    assert "Prediction interval</text>" in ystd.render(result, "html")
