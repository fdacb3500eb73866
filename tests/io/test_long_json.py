"""Long JSON tables, whose rows are decoded into slotted records, give the same result as lists of dicts."""

import json

import pytest

import ystd
from http_helpers import parse_problem
from samples import assert_results_match, catch_ystd_error, simulate_observations
from ystd.io.json_text import JsonRecords, parse_json

ROWS = simulate_observations(n=11_000)[["y", "treat", "x", "site"]].to_dict("records")
FIRST_ROW = ROWS[0]
LAYOUTS = {
    "array": json.dumps,
    "rows": lambda rows: json.dumps({"about": {"a": [1]}, "rows": rows, "count": len(rows)}),
    "lines": lambda rows: "\n".join(map(json.dumps, rows)),
    "typed lines": lambda rows: " \r\r ".join(map(json.dumps, rows)),
}
TABLES = {
    "plain": ROWS,
    "null and absent": [*ROWS, FIRST_ROW | {"x": None}, {"y": 1}],
    "NaN": [*ROWS, FIRST_ROW | {"x": float("nan")}],
    "numbers as text": [*ROWS, FIRST_ROW | {"x": "2.5"}],
    "a late key": [*ROWS, *(row | {"late": row["x"] ** 2} for row in ROWS[:500])],
    "odd keys": [row | {'a "b"\nc': row["x"] ** 2} for row in ROWS],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("table", TABLES)
def test_json_layout_matches_python_rows(table, layout):
    assert_results_match(ystd.fit(LAYOUTS[layout](TABLES[table]).encode(), "y ~ ."), ystd.fit(TABLES[table], "y ~ ."))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ([*ROWS, {"y": 1, "X": 2}], "Use the same spelling"),
        ([{"y": 1, "X": 2}, *ROWS], "Use the same spelling"),
        ([*ROWS, FIRST_ROW | {"x": [1]}], "data row 11,001 contains a list"),
        ([*ROWS, FIRST_ROW | {"x": 10**400}], "too large"),
        ([*ROWS, 5], "must"),
    ],
)
def test_invalid_rows_are_rejected(rows, expected_message, layout):
    assert expected_message in catch_ystd_error(ystd.fit, LAYOUTS[layout](rows).encode(), "y ~ x").detail


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("repeat", ['"x": 9', '"x" : 9', '"\\u0078": 9'])
@pytest.mark.parametrize("table", ["plain", "null and absent", "NaN", "a late key"])
def test_repeated_key_in_last_row_is_rejected(table, repeat, layout):
    # The last row also omits `treat`, so its member count equals that of the other rows.
    text = LAYOUTS[layout]([*TABLES[table], {"y": 1, "x": 1, "site": "a", "marker": 0}]).replace('"marker": 0', repeat)
    assert "has a duplicate key" in catch_ystd_error(ystd.fit, text.encode(), "y ~ x").detail


@pytest.mark.parametrize("members", ['"formula": "y ~ 1"', '"rows": []', '"reference": {"site": "a", "site": "b"}'])
def test_repeated_key_after_rows_is_rejected(server, members):
    body = json.dumps({"formula": "y ~ site", "rows": ROWS}).removesuffix("}") + f", {members}}}"
    response = server.client.post("/v1/fit", content=body)
    assert parse_problem(response) == (422, "invalid_data")
    assert "has a duplicate key" in response.text


@pytest.mark.parametrize("note", ["09:30", 'a": b', {"nested": 1}])
def test_colon_in_unused_value_is_not_a_repeated_key(note):
    content = json.dumps([row | {"note": note} for row in ROWS]).encode()
    assert_results_match(ystd.fit(content, "y ~ x"), ystd.fit(ROWS, "y ~ x"))


def test_json_lines_error_reports_line_number():
    assert "line 11001" in catch_ystd_error(ystd.fit, (LAYOUTS["lines"](ROWS) + '\n{"y": 1,}').encode(), "y ~ x").detail


def test_request_rows_are_parsed_as_records(server):
    client = server.client
    body = {"rows": ROWS, "formula": "y ~ ."}
    assert isinstance(parse_json(json.dumps(body).encode(), "The body")["rows"], JsonRecords)
    assert_results_match(client.post("/v1/fit", json=body).json(), ystd.fit(ROWS, "y ~ ."))
    assert parse_problem(client.post("/v1/standardize", json=body)) == (422, "invalid_request")
