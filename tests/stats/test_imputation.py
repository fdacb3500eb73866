"""Tests of stacked imputations against Rubin's rules applied to the result of each imputation."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import ystd
from samples import assert_results_match, catch_ystd_error, get_field_values, simulate_students

IMPUTATION_COUNT = 4


def simulate_stacked_imputations(imputation_column=".imp"):
    frame = simulate_students().assign(stratum=lambda f: f.school // 3)
    rng = np.random.default_rng(0)
    missing_mask = rng.random(len(frame)) < 0.3
    imputed_frames = [
        frame.assign(x=frame.x + missing_mask * rng.normal(size=len(frame))) for _ in range(IMPUTATION_COUNT)
    ]
    return pd.concat(
        [
            imputed_frame.assign(**{imputation_column: i})
            for i, imputed_frame in enumerate([frame.assign(x=frame.x.mask(missing_mask)), *imputed_frames])
        ]
    )


def run_per_imputation(function, *arguments, **options):
    return [
        function(imputed_frame.drop(columns=".imp"), *arguments, **options)
        for i, imputed_frame in simulate_stacked_imputations().groupby(".imp")
        if i
    ]


def assert_rubins_rules(pooled, imputation_rows, estimate_field="estimate", std_error_field="std_error", rel=1e-6):
    estimates, std_errors = (
        np.array([get_field_values(rows, field) for rows in imputation_rows])
        for field in (estimate_field, std_error_field)
    )
    assert get_field_values(pooled, estimate_field) == approx(estimates.mean(0), rel=1e-6)
    assert get_field_values(pooled, std_error_field) == approx(
        np.sqrt((std_errors**2).mean(0) + (1 + 1 / IMPUTATION_COUNT) * estimates.var(0, ddof=1)), rel=rel
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ treat + x", {}),
        ("y ~ treat + x", {"cluster": "school", "variance_by": "treat"}),
        ("ordered(grade) ~ treat + x", {"strata": "stratum", "cluster": "school", "sampling_weight": "weight"}),
        ("y ~ treat + x + (1 | school)", {}),
        ("y ~ treat + x", {"subset": "x > -1"}),
    ],
    ids=str,
)
def test_all_estimates_follow_rubins_rules(formula, options):
    options = options | {"include": ["marginal_effects", "diagnostics"], "predict": {"at": {"x": [0, 1]}}}
    result = ystd.fit(simulate_stacked_imputations(), formula, **options)
    imputation_results = run_per_imputation(ystd.fit, formula, **options)
    for section in ("coefficients", "marginal_effects", "predictions", "thresholds", "variance_coefficients"):
        if getattr(result, section):
            assert_rubins_rules(
                getattr(result, section), [getattr(single_result, section) for single_result in imputation_results]
            )
    assert_rubins_rules(
        result.coefficients[-2:],
        [single_result.coefficients[-2:] for single_result in imputation_results],
        "y_std",
        "y_std_se",
        5e-3,
    )
    assert (result.model.imputations, result.model.rows_dropped) == (IMPUTATION_COUNT, 0)
    assert result.model.n == round(np.mean([single_result.model.n for single_result in imputation_results]))
    assert all(
        row.df < (unpooled_row.df or np.inf)
        for row, unpooled_row in zip(result.coefficients, imputation_results[0].coefficients, strict=True)
    )


def test_df_and_fmi_follow_rubins_rules():
    row = ystd.fit(simulate_stacked_imputations(), "y ~ x").coefficients[1]
    rows = [single_result.coefficients[1] for single_result in run_per_imputation(ystd.fit, "y ~ x")]
    r = (
        (1 + 1 / IMPUTATION_COUNT)
        * get_field_values(rows, "estimate").var(ddof=1)
        / np.mean(get_field_values(rows, "std_error") ** 2)
    )
    df = (IMPUTATION_COUNT - 1) * (1 + 1 / r) ** 2
    assert (row.df, row.fmi) == approx((df, (r + 2 / (df + 3)) / (r + 1)))


def test_absorb_compare_and_segments_follow_rubins_rules():
    absorbed = [
        single_result.coefficients for single_result in run_per_imputation(ystd.fit, "y ~ treat + x", absorb="school")
    ]
    assert_rubins_rules(
        ystd.fit(simulate_stacked_imputations(), "y ~ treat + x", absorb="school").coefficients, absorbed
    )
    formulas = ["y ~ treat", "y ~ treat + x"]
    changes = [single_result.changes for single_result in run_per_imputation(ystd.compare, formulas)]
    assert_rubins_rules(
        ystd.compare(simulate_stacked_imputations(), formulas).changes, changes, "confounding", "confounding_se"
    )
    result = ystd.segments(simulate_stacked_imputations(), "y ~ x", "site")
    imputation_results = run_per_imputation(ystd.segments, "y ~ x", "site")
    assert_rubins_rules(
        result.effects, [single_result.effects for single_result in imputation_results], "y_std", "y_std_se", 5e-3
    )
    assert_rubins_rules([result.common], [[single_result.common] for single_result in imputation_results])
    assert [effect.n for effect in result.effects] == [effect.n for effect in imputation_results[0].effects]


def test_identical_imputations_match_single_fit():
    frame = simulate_students()
    pooled = ystd.fit(
        pd.concat([frame.assign(m=1), frame.assign(m=2)]), "y ~ treat + site", imputation="m", include="term_tests"
    )
    assert_results_match(
        pooled, ystd.fit(frame, "y ~ treat + site", include="term_tests"), 1e-5, (".df", ".fmi", ".imputations")
    )


@pytest.mark.parametrize("name", ["Imputation_", "_Imputation_", "_mi_m"])
def test_imputation_column_is_detected_and_excluded_from_dot_term(name):
    frame = simulate_stacked_imputations(name)[[name, "y", "x"]].assign(**{".id": lambda f: f.index})
    assert_results_match(
        ystd.fit(frame, "y ~ ."), ystd.fit(simulate_stacked_imputations(), "y ~ x"), ignore=(".formula",)
    )


def test_original_data_can_be_selected_and_incomplete_imputations_are_rejected():
    frame = simulate_stacked_imputations()
    assert ystd.fit(frame, "y ~ x", subset=".imp == 0").model.n == frame[frame[".imp"] == 0].x.count()
    assert "flong" in catch_ystd_error(ystd.fit, frame[(frame[".imp"] == 0) | (frame.index < 200)], "y ~ x").detail


def test_level_missing_from_one_imputation_is_rejected():
    frame = simulate_stacked_imputations().assign(grade=lambda f: f.grade.mask((f[".imp"] == 3) & (f.grade == 1), 2))
    assert "imputation 3 of 4, no observation has '1'" in catch_ystd_error(ystd.fit, frame, "ordered(grade) ~ x").detail


def test_segment_uses_same_estimator_in_all_imputations():
    frame = simulate_stacked_imputations().assign(treat=lambda f: f.treat.mask((f[".imp"] == 2) & (f.y == 0), 0))
    effect = ystd.segments(frame, "y ~ treat", "site").effects[0]
    assert effect.estimate == approx(ystd.fit(frame, "y ~ treat", subset='site == "a"').coefficients[1].estimate)


def test_rows_dropped_is_counted_per_imputation():
    assert (
        ystd.fit(simulate_stacked_imputations().assign(z=lambda f: f.z.mask(f.index < 10)), "y ~ z").model.rows_dropped
        == 10
    )
