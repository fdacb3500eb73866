"""Formula functions and operators (`ns()`, `scale()`, `%in%`, `is.na()`, `!`) and the `subset` option."""

import numpy as np
import pytest
from pytest import approx

import ystd
from samples import (
    assert_results_match,
    catch_ystd_error,
    get_field_values,
    simulate_aggregated_data,
    simulate_observations,
)
from ystd.formula.expressions import ColumnReference, NumberLiteral, SpecialCall
from ystd.formula.stateful_transforms import _fit_natural_spline


def test_spline_basis_matches_r():
    """Compare with R's `predict(ns(x, 3), c(0, 6, 25))`, which extrapolates beyond both boundary knots."""
    x = np.array([1, 2, 4, 5, 7, 8, 9, 12, 15, 20.0])
    columns = _fit_natural_spline(SpecialCall("ns", (ColumnReference("x"), NumberLiteral(3, "3"))), x, np.ones(10), 3)
    expected = [
        [0.081607204, -0.192889756, 0.111282551],
        [-0.060816735, 0.618329985, -0.356087812],
        [-0.763209393, 0.440313112, 1.322896282],
    ]
    assert (
        approx(np.array(expected), abs=1e-8)
        == np.array([basis_column.function(np.array([0, 6, 25.0])) for basis_column in columns]).T
    )


def test_spline_knots_are_consistent_across_result_sections():
    rows, counts, _ = simulate_aggregated_data()
    options = {"include": ["marginal_effects", "term_tests"], "predict": {"at": {"x": [-9, -8, -7]}, "others": "means"}}
    result = ystd.fit(rows, "y ~ treat + ns(x, df = 2) + scale(age)", **options)
    assert_results_match(ystd.fit(counts, "y ~ treat + ns(x, df = 2) + scale(age)", trials="n", **options), result)
    assert [row.term for row in result.coefficients[2:]] == ["ns(x, df = 2)1", "ns(x, df = 2)2", "scale(age)"]
    assert np.diff(np.log(1 / get_field_values(result.predictions, "estimate") - 1), 2) == approx(0, abs=1e-9)
    (comparison_test,) = ystd.compare(rows, ["y ~ treat + age", "y ~ treat + age + ns(x, 2)"]).tests
    assert (result.term_tests[0].statistic, result.term_tests[0].df) == (approx(comparison_test.statistic), 2)
    spline_result, linear_result = (ystd.fit(rows, f"y ~ {x}", include="marginal_effects") for x in ("ns(x, 1)", "x"))
    assert_results_match(spline_result.marginal_effects[0], linear_result.marginal_effects[0])
    assert result.coefficients[-1].sd_x == approx(1)


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ('I(site %in% c("a", "c"))', lambda f: f.site != "b"),
        ("I(!school %in% c(1, 2, -3, 20) & age > 30)", lambda f: ~f.school.isin([1, 2, 20]) & (f.age > 30)),
        ("is.na(z)", lambda f: f.z.isna()),
        ("I(!is.na(note))", lambda f: f.note.notna()),
        ("I(scale(age)^2)", lambda f: ((f.age - f.age.mean()) / f.age.std()) ** 2),
    ],
)
def test_formula_function_matches_precomputed_column(expression, values):
    frame = simulate_observations().assign(z=lambda f: f.z.mask(f.x > 0.5), note=lambda f: f.site.mask(f.x > 1))
    result = ystd.fit(frame, f"y ~ {expression}")
    assert result.coefficients[1].estimate == approx(ystd.fit(frame.assign(v=values), "y ~ v").coefficients[1].estimate)
    assert result.model.n == len(frame)


@pytest.mark.parametrize(
    ("condition", "keep_mask"),
    [
        ("z > 0", lambda f: f.z > 0),
        ("is.na(z) | z > 0", lambda f: ~(f.z <= 0)),
        ('note != "a"', lambda f: f.note.notna() & (f.note != "a")),
        ("!(z > 0 & treat == 1)", lambda f: (f.z <= 0) | (f.treat == 0)),
    ],
)
def test_subset_handles_missing_values_like_r(condition, keep_mask):
    frame = simulate_observations().assign(z=lambda f: f.z.mask(f.x > 0.5), note=lambda f: f.site.mask(f.x > 1))
    assert ystd.fit(frame, "y ~ x", subset=condition).sd_ystar == ystd.fit(frame[keep_mask], "y ~ x").sd_ystar


@pytest.mark.parametrize(
    ("formula", "subset", "expected_message"),
    [
        ("y ~ ns(treat, 4)", None, "too few distinct"),
        ("y ~ ns(x)", None, "degrees of freedom"),
        ("y ~ log(ns(x, 2))", None, "cannot be nested inside"),
        ("y ~ site %in% c(1)", None, "inside I()"),
        ("y ~ x", "age", "true or false"),
        ("y ~ x", "1 > 0", "true or false"),
        ("y ~ x", "age > 900", "No row meets"),
        ("y ~ x", 'site = "a"', "=="),
        ("y ~ x", 'site == "q"', "no level 'q'"),
    ],
)
def test_invalid_function_or_subset_is_rejected(formula, subset, expected_message):
    assert expected_message in catch_ystd_error(ystd.fit, simulate_observations(), formula, subset=subset).detail


def test_column_named_subset_does_not_conflict_with_option():
    frame = simulate_observations().assign(subset=lambda f: f.z.mask(f.x > 1))
    assert ystd.fit(frame, "y ~ subset", subset="age > 30").model.n == len(frame.query("x <= 1 and age > 30"))


def test_model_without_coefficients_renders():
    result = ystd.fit(simulate_observations(), "ordered(school) ~ 1")
    assert (result.coefficients, ystd.render(result, "csv").count("\n") <= 1) == ([], True)


def test_condition_with_is_na_keeps_rows_with_missing_values():
    frame = simulate_observations().assign(z=lambda f: f.z.mask(f.x > 0.5), age=lambda f: f.age.mask(f.x < -2))
    indicator_frame = frame.assign(high=frame.z > 0)
    outcome_result = ystd.fit(frame, "I(!is.na(z) & z > 0) ~ treat")
    assert_results_match(outcome_result.coefficients[1], ystd.fit(indicator_frame, "high ~ treat").coefficients[1])
    assert ystd.experiment(frame, "!is.na(z) & z > 0", "treat").effects[0].y_std == approx(
        outcome_result.coefficients[1].y_std
    )
    term_result = ystd.fit(frame, "y ~ I(is.na(z) | z > 0)", include="marginal_effects")
    expected = ystd.fit(frame.assign(v=~(frame.z <= 0)), "y ~ v", include="marginal_effects")
    assert (term_result.model.n, term_result.marginal_effects[0].estimate) == (
        600,
        approx(expected.marginal_effects[0].estimate),
    )
    undetermined_row_count = (frame.age.isna() & (frame.z > 0)).sum()
    assert ystd.fit(frame, "y ~ I(!is.na(z) & z > 0 & age > 30)").model.rows_dropped == undetermined_row_count > 0
    assert "undefined" in catch_ystd_error(ystd.fit, frame, "y ~ I(is.na(z) | log(z) > 0)").detail
    assert ystd.fit(frame, "y ~ is.na(z) + I(!is.na(z) & z > 0) + I(!is.na(z) & z > 1)").model.n == 600
    assert "999" in catch_ystd_error(ystd.fit, frame.fillna({"z": 999}), "y ~ I(is.na(z) | z > 0)").detail


@pytest.mark.parametrize(
    ("expression", "equivalent_terms", "has_missing"),
    [
        ("treat + I(!is.na(z) & z > 0 & treat == 1)", "treat + high:treat", True),
        ("treat + I(!is.na(z) & treat == 1 & z > 0)", "treat + high:treat", False),
        ("treat + I(is.na(treat) | treat * z > 0)", "treat + high:treat", False),
    ],
)
def test_is_na_condition_is_reevaluated_in_predictions(expression, equivalent_terms, has_missing):
    frame = simulate_observations().assign(z=lambda f: f.z.mask((f.x > 0.5) & has_missing), high=lambda f: f.z > 0)
    result, expected = (
        ystd.fit(frame, f"y ~ {basis_column}", predict={"at": {"treat": None}})
        for basis_column in (expression, equivalent_terms)
    )
    assert get_field_values(result.predictions, "estimate") == approx(
        get_field_values(expected.predictions, "estimate")
    )
