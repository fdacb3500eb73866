"""Column type inference, level ordering and validation of cell values."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx

import ystd
from samples import assert_results_match, catch_ystd_error, get_coefficient, simulate_observations

FRAME = simulate_observations(n=200)
COLUMNS = FRAME.to_dict("list")
FORMULA = "y ~ treat + x + site"
EXPECTED_RESULT = ystd.fit(FRAME, FORMULA)


def override_columns(**columns):
    return COLUMNS | columns


@pytest.mark.parametrize(
    "table",
    [
        COLUMNS,
        FRAME.to_dict("records"),
        {name: np.array(values) for name, values in COLUMNS.items()},
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).lazy(),
        pl.DataFrame(COLUMNS).cast({"site": pl.Categorical, "treat": pl.Boolean}),
        pa.table(COLUMNS),
        FRAME.convert_dtypes(),
        FRAME.astype(object),
        FRAME.astype(str),
        FRAME.astype({"site": "category", "y": "category", "treat": bool}),
        override_columns(
            x=[Decimal(value) for value in FRAME.x], treat=["TRUE" if t else "false" for t in FRAME.treat]
        ),
    ],
    ids=lambda table: type(table).__name__,
)
def test_all_table_types_give_same_result(table):
    assert_results_match(ystd.fit(table, FORMULA), EXPECTED_RESULT, rel=1e-12)


def test_fit_does_not_mutate_input_frame():
    input_frame = FRAME.copy()
    ystd.fit(input_frame, FORMULA, include=["marginal_effects", "diagnostics"], sampling_weight="weight")
    assert input_frame.equals(FRAME)


@pytest.mark.parametrize(
    "pair", [(True, False), ("T", "F"), ("Yes", "NO"), ("y", "n"), ("PASS", "fail"), ("success", "Failure")]
)
def test_event_is_inferred_from_standard_outcome_labels(pair):
    assert_results_match(ystd.fit(override_columns(y=[pair[1 - y] for y in FRAME.y]), FORMULA), EXPECTED_RESULT)


def test_nonstandard_outcome_requires_valid_event():
    table = override_columns(y=[y + 1 for y in FRAME.y])
    assert catch_ystd_error(ystd.fit, table, FORMULA).code == "ambiguous_event"
    assert catch_ystd_error(ystd.fit, table, FORMULA, event=3).code == "invalid_request"
    for event in (2, 2.0, "2"):
        assert_results_match(result := ystd.fit(table, FORMULA, event=event), EXPECTED_RESULT)
        assert result.model.event == "2"
    assert "'unsure'" in catch_ystd_error(ystd.fit, {"y": ["yes", "no", "unsure"]}, "y ~ 1").detail
    assert catch_ystd_error(ystd.fit, {"y": [1, 1]}, "y ~ 1").code == "constant_outcome"


@pytest.mark.parametrize(
    "missing_marker", [None, np.nan, pd.NA, "", "NA", "n/a", "NaN", "null", ".", "#N/A", " na ", -99, "-99"], ids=repr
)
def test_missing_markers_in_numeric_column_drop_rows(missing_marker):
    result = ystd.fit(override_columns(x=[missing_marker, missing_marker, *FRAME.x[2:]]), FORMULA, missing_values=-99)
    assert (result.model.rows_dropped, "'x' 2" in result.warnings[-1].message) == (2, True)
    assert result.sd_ystar == approx(ystd.fit(FRAME[2:], FORMULA).sd_ystar)


def test_none_and_na_strings_can_be_levels():
    table = FRAME.replace({"site": {"b": "NA", "c": "None"}})
    assert [row.term for row in ystd.fit(table, "y ~ site").coefficients[1:]] == ["site[NA]", "site[None]"]
    csv_result = ystd.fit(table.to_csv().encode(), "y ~ site")
    assert (csv_result.coefficients[-1].term, csv_result.model.rows_dropped) == (
        "site[None]",
        (FRAME.site == "b").sum(),
    )


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (["b", "C", "a"], "a b C"),
        ([10, 9, -1.5], "-1.5 9 10"),
        (["10", "9", "3+"], "9 10 3+"),
        (["007", "8", "09"], "007 8 09"),
        (["1.1", "1.10", "2.0"], "1.1 1.10 2.0"),
        (["E11", "E11.0", "I21.0"], "E11 E11.0 I21.0"),
        (["1", "2.0", "2.50"], "1 2 2.5"),
        (np.float32([0.1, 0.3, 2]).tolist(), "0.1 0.3 2"),
        ([2**60 + 1, 2**60, 5], f"5 {2**60} {2**60 + 1}"),
    ],
)
def test_default_level_order(levels, expected):
    result = ystd.fit(override_columns(g=[levels[i % 3] for i in range(200)]), "y ~ factor(g)")
    assert " ".join([result.model.reference["g"], *(row.term[2:-1] for row in result.coefficients[1:])]) == expected


def test_reference_follows_category_order_or_reference_option():
    categorical_frame = FRAME.astype({"site": pd.CategoricalDtype(["unused", "c", "a", "b"])})
    assert ystd.fit(categorical_frame, FORMULA).model.reference == {"site": "c"}
    assert ystd.fit(pl.DataFrame(COLUMNS).cast({"site": pl.Enum(list("bca"))}), FORMULA).model.reference == {
        "site": "b"
    }
    assert_results_match(
        ystd.fit(categorical_frame, FORMULA, reference={"Site": "A"}).coefficients[1], EXPECTED_RESULT.coefficients[1]
    )
    for reference, expected_message in (
        ({"site": "q"}, "'a', 'b', 'c'"),
        ({"x": 1}, "factor()"),
        ({"q": 1}, "not among"),
    ):
        assert expected_message in catch_ystd_error(ystd.fit, FRAME, FORMULA, reference=reference).detail


def test_date_types_convert_to_days():
    days = FRAME.age.round()
    timestamps = pd.to_datetime(days, unit="D")
    expected = ystd.fit(override_columns(t=days), "y ~ t")
    for t in (
        timestamps,
        timestamps.dt.tz_localize("UTC"),
        list(timestamps.dt.date),
        list(timestamps.astype(str)),
        pa.array(timestamps.dt.date),
    ):
        assert get_coefficient(ystd.fit(override_columns(t=t), "y ~ t"), "t").estimate == approx(
            get_coefficient(expected, "t").estimate
        )


@pytest.mark.parametrize(
    ("x", "expected_message"),
    [
        ([1, 2, "about 30", *range(197)], "Column 'x', data row 3: 'about 30'"),
        ([1, float("inf"), *range(198)], "data row 2: inf"),
        ([10**400, *range(199)], "too large"),
        ([[1], *range(199)], "list"),
        ([f"{i} kg" for i in range(200)], "unit"),
        (["01/02/2024", "03/04/2024"] * 100, "YYYY-MM-DD"),
        (["1,234"] * 100 + ["2,345"] * 100, "decimal"),
        (["1,5", "2.25"] * 100, "different decimal separator"),
        ([None] * 200, "'x' has no values"),
        ([1, 2], "has 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_or_ambiguous_column_is_rejected(x, expected_message):
    error = catch_ystd_error(ystd.fit, override_columns(x=x), FORMULA)
    assert (error.code, expected_message in error.detail) == ("invalid_data", True)


COUNT_COLUMNS = {"arm": ["a", "b", "c"], "e": [3, 5, 4], "n": [10, 12, 11]}


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        (COUNT_COLUMNS | {"e": [3, 13, 4]}, "more than its 12 trials"),
        (COUNT_COLUMNS | {"e": [0.3, 0.5, 0.4]}, "whole numbers"),
        (COUNT_COLUMNS | {"n": [10, -12, 11]}, "data row 2: -12"),
        ({"arm": ["a", "b", "Total"], "e": [3, 5, 8], "n": [10, 12, 22]}, "totals"),
    ],
)
def test_invalid_counts_are_rejected(table, expected_message):
    assert expected_message in catch_ystd_error(ystd.fit, table, "e ~ arm", trials="n").detail


def test_zero_trial_row_does_not_create_level():
    result = ystd.fit(COUNT_COLUMNS | {"e": [0, 5, 4], "n": [0, 12, 11]}, "e ~ arm", trials="n")
    assert (result.model.n, result.model.reference, result.model.rows_dropped) == (23, {"arm": "b"}, 0)


def test_coincidental_sum_in_last_row_is_not_a_total():
    assert (
        ystd.fit({"y": [0, 1, 0, 1], "t": [0, 0, 1, 1], "n": [10, 20, 20, 50]}, "y ~ t", frequency="n").model.n == 100
    )
    for x in (["winter", "spring", "summer"], [1, 2, 3]):
        assert ystd.fit({"e": [10, 12, 22], "x": x, "n": [50, 50, 100]}, "e ~ x", trials="n").model.n == 200
    table_with_total = {"e": [10, 12, 20, 42], "x": [1, 2, 3, 6], "n": [50, 50, 50, 150]}
    assert "totals" in catch_ystd_error(ystd.fit, table_with_total, "e ~ x", trials="n").detail


def test_missing_code_matches_float32_value():
    assert (
        ystd.fit(
            override_columns(x=np.float32([-99.9, *FRAME.x[1:]])), FORMULA, missing_values=-99.9
        ).model.rows_dropped
        == 1
    )


def test_pandas_interval_levels_keep_their_labels():
    result = ystd.fit(FRAME.assign(band=pd.cut(FRAME.age, [0, 40, 99])), "y ~ band")
    assert result.coefficients[1].term == "band[(40, 99]]"


def test_compare_parses_column_consistently_across_numeric_and_factor_terms():
    content = b"y;n;dose;z\n10;100;500;0,5\n30;100;1.000;1,5\n70;100;2.000;0,5\n"
    numeric_model, factor_model = ystd.compare(content, ["y ~ dose", "y ~ factor(dose)"], trials="n").models
    assert_results_match(
        numeric_model, ystd.fit({"y": [10, 30, 70], "n": [100] * 3, "dose": [500, 1000, 2000]}, "y ~ dose", trials="n")
    )
    assert factor_model.coefficients[1].term == "dose[1000]"
    assert (
        "'3+'"
        in catch_ystd_error(ystd.compare, override_columns(g=["1", "3+"] * 100), ["y ~ g", "y ~ factor(g)"]).detail
    )
