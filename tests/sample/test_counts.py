"""Aggregated rows: outcomes given as proportions of `trials`, and detection of total rows."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import ystd
from samples import assert_results_match, catch_ystd_error, fit_reference_glm, get_field_values

RNG = np.random.default_rng(0)
SCHOOLS = pd.DataFrame(
    [(f"District {i // 4}", f"School {i}", group) for i in range(12) for group in ("other", "poor")],
    columns=["district", "school", "group"],
).assign(n=RNG.integers(100, 300, 24))
SCHOOLS["e"] = RNG.binomial(SCHOOLS.n, np.where(SCHOOLS.group == "poor", 0.4, 0.55))
PERCENT = (100 * SCHOOLS.e / SCHOOLS.n).round()


def fit_counts(table, outcome="e", **options):
    return ystd.fit(table, f"{outcome} ~ group", trials="n", **options)


def test_proportions_give_unrounded_event_counts():
    result = fit_counts(SCHOOLS.assign(e=PERCENT), outcome_unit="percent")
    expected = fit_reference_glm(SCHOOLS.assign(e=PERCENT / 100), "e ~ group", weights=SCHOOLS.n)
    assert get_field_values(result.coefficients, "estimate") == approx(expected.params.to_numpy())
    assert get_field_values(result.coefficients, "std_error") == approx(expected.bse.to_numpy())
    assert_results_match(fit_counts(SCHOOLS.assign(e=PERCENT / 100), outcome_unit="proportion"), result)
    assert_results_match(fit_counts(SCHOOLS.assign(e=PERCENT.map("{}%".format)).to_csv().encode()), result)
    component_table = SCHOOLS.assign(a=(PERCENT - 10).map("{}%".format), b="10%")
    assert get_field_values(fit_counts(component_table, "I(a + b)").coefficients, "estimate") == approx(
        expected.params.to_numpy()
    )


@pytest.mark.parametrize("name", ["pct", "% proficient", "PassRate", "percent_met", "share"])
def test_integer_percent_column_requires_outcome_unit(name):
    table = SCHOOLS.assign(**{name: PERCENT})
    assert "outcome_unit" in catch_ystd_error(fit_counts, table, f"`{name}`").detail
    assert fit_counts(table, f"`{name}`", outcome_unit="count").model.events == PERCENT.sum()


def test_count_columns_with_rate_like_names_are_accepted():
    assert fit_counts(SCHOOLS.assign(literate=PERCENT), "literate").model.events == PERCENT.sum()
    assert fit_counts(SCHOOLS.assign(rate=SCHOOLS.e), "rate").model.events == SCHOOLS.e.sum()


@pytest.mark.parametrize(
    ("e", "unit", "expected_message"),
    [
        (PERCENT / 100, None, "outcome_unit"),
        (PERCENT, "proportion", "at most 1"),
        (PERCENT + 60, "percent", "at most 100"),
        (PERCENT / 100, "percent", '"proportion"'),
        (PERCENT.map("{}%".format), "count", "end in %"),
    ],
)
def test_mismatched_outcome_unit_is_rejected(e, unit, expected_message):
    assert expected_message in catch_ystd_error(fit_counts, SCHOOLS.assign(e=e), outcome_unit=unit).detail


def test_outcome_unit_requires_trials():
    assert catch_ystd_error(ystd.fit, SCHOOLS, "e ~ group", outcome_unit="percent").code == "invalid_request"


def build_totals(group_keys, **labels):
    return SCHOOLS.groupby(group_keys, as_index=False)[["n", "e"]].sum().assign(**labels)


STATE_TOTALS = build_totals(["group"], district="All", school="All Schools")
DISTRICT_TOTALS = build_totals(["district", "group"], school="District total")
SCHOOL_TOTALS = build_totals(["district", "school"], group="All Students")
TABLES_WITH_TOTALS = {
    "on top": pd.concat([STATE_TOTALS, SCHOOLS]),
    "at the bottom": pd.concat([SCHOOLS, STATE_TOTALS]),
    "one per group": pd.concat([SCHOOLS, DISTRICT_TOTALS]).sort_values("district"),
    "at two depths": pd.concat([SCHOOLS, DISTRICT_TOTALS, STATE_TOTALS]),
    "as a level": pd.concat([SCHOOLS, SCHOOL_TOTALS]),
    "for one school": pd.concat([SCHOOL_TOTALS[:1], SCHOOLS]),
    "of an extract": pd.concat([STATE_TOTALS, SCHOOLS[:-2]]),
    "with suppressed cells": pd.concat([DISTRICT_TOTALS, SCHOOLS.assign(e=SCHOOLS.e.where(SCHOOLS.index != 5))]),
    "under another name": pd.concat([STATE_TOTALS.assign(district="Ohio", school=None), SCHOOLS]),
    "beside lists": pd.concat([SCHOOLS, DISTRICT_TOTALS]).assign(notes=[[1]] * 30),
}


@pytest.mark.parametrize("kind", TABLES_WITH_TOTALS)
def test_total_rows_are_rejected(kind):
    table = TABLES_WITH_TOTALS[kind]
    assert "totals" in catch_ystd_error(fit_counts, table).detail
    assert "totals" in catch_ystd_error(fit_counts, table.to_csv(index=False).encode()).detail


@pytest.mark.parametrize("kind", ["on top", "one per group", "as a level", "under another name"])
def test_total_rows_are_rejected_in_frequency_and_percent_tables(kind):
    table = TABLES_WITH_TOTALS[kind]
    frequency_table = pd.concat([table.assign(y=1, f=table.e), table.assign(y=0, f=table.n - table.e)])
    assert "totals" in catch_ystd_error(ystd.fit, frequency_table, "y ~ group", frequency="f").detail
    assert (
        "totals"
        in catch_ystd_error(
            fit_counts, table.assign(e=(100 * table.e / table.n).round()), outcome_unit="percent"
        ).detail
    )


@pytest.mark.parametrize(
    "table",
    [
        {"group": ["a", "b", "c"], "e": [10, 14, 24], "n": [100, 100, 200]},
        {"group": ["None", "Partial", "Total"], "e": [10, 14, 30], "n": [100, 100, 200]},
        {"group": ["Partial", "Total"] * 2, "e": [10, 10, 30, 30], "n": [50, 50, 100, 100]},
        {"group": list("abcdefg"), "e": [5] * 6 + [30], "n": [50] * 6 + [300]},
        SCHOOLS.replace({"school": {"School 3": "All Saints"}}),
        SCHOOLS.assign(grade="All Grades", notes=[{}] * 24),
    ],
)
def test_rows_resembling_totals_are_accepted(table):
    assert fit_counts(table).model.n == sum(table["n"])


def test_total_rows_are_detected_in_large_table():
    trial_counts = np.random.default_rng(1).integers(20, 300, 60_000)
    rows = pd.DataFrame(
        {"school": np.arange(60_000) // 3, "group": "a", "n": trial_counts, "e": trial_counts // 3, "grade": "one"}
    )
    rows.loc[rows.school % 2 == 1, "group"] = "b"
    assert fit_counts(rows).model.n == trial_counts.sum()
    for group_keys in (["school", "group"], ["group"]):
        total_rows = rows.groupby(group_keys, as_index=False)[["n", "e"]].sum().assign(grade="All Grades")
        assert (
            "All Grades"
            in catch_ystd_error(fit_counts, pd.concat([rows, total_rows]).sort_values("school", kind="stable")).detail
        )


def test_total_rows_dropped_as_missing_are_ignored():
    assert fit_counts(pd.concat([SCHOOLS, SCHOOL_TOTALS.assign(school="Total", group=None)])).model.n == SCHOOLS.n.sum()
