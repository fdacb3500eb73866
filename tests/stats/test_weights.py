"""Tests that `sampling_weight` without `strata` uses CR2, with each row as a sampling unit if `cluster` is unset."""

import pytest
from pytest import approx

import ystd
from samples import (
    assert_results_match,
    catch_ystd_error,
    get_field_values,
    simulate_aggregated_data,
    simulate_observations,
    simulate_students,
)
from ystd.stats.inference import observation_leverage

FORMULA = "y ~ treat + x + site"
FIELDS = "std_error", "df", "y_std_se", "p_value"


def test_default_cluster_method_is_cr2():
    options = {"sampling_weight": "weight", "cluster": "school"}
    assert ystd.fit(simulate_observations(), FORMULA, **options) == ystd.fit(
        simulate_observations(), FORMULA, cluster_method="cr2", **options
    )


@pytest.mark.parametrize(
    ("formula", "options", "tolerance"),
    [
        (FORMULA, {}, 1e-6),
        (FORMULA, {"link": "probit", "subset": "age > 30"}, 1e-3),
        ("ordered(grade) ~ treat + x", {}, 0.03),
        ("y ~ treat + x", {"absorb": "site"}, 0.05),
    ],
)
def test_observations_match_row_clusters(formula, options, tolerance):
    frame = simulate_students(n=200).assign(weight=lambda f: f.weight**2)
    result, expected = (
        ystd.fit(frame, formula, sampling_weight="weight", **options, **cluster_options)
        for cluster_options in ({}, {"cluster": ".row"})
    )
    assert result.model.grouping.cluster_method == "cr2"
    for field in FIELDS[:3]:
        assert get_field_values(result.coefficients[-2:], field) == approx(
            get_field_values(expected.coefficients[-2:], field), rel=tolerance
        )
    assert result.model.test.statistic == approx(expected.model.test.statistic, rel=max(tolerance, 1e-5))


def test_large_sample_df_bound_is_tight_and_conservative(monkeypatch):
    exact = get_field_values(ystd.fit(simulate_observations(), FORMULA, sampling_weight="weight").coefficients, "df")
    monkeypatch.setattr(observation_leverage, "MAX_EXACT_OPERATIONS", 0)
    ratio = (
        get_field_values(ystd.fit(simulate_observations(), FORMULA, sampling_weight="weight").coefficients, "df")
        / exact
    )
    assert ((ratio > 0.98) & (ratio <= 1)).all()


def test_frequencies_match_repeated_rows_and_count_rows_are_sampling_units():
    rows, counts, frequencies = simulate_aggregated_data()
    options = {"formula": FORMULA, "sampling_weight": "weight"}
    assert_results_match(ystd.fit(frequencies, frequency="f", **options), ystd.fit(rows, **options))
    result, expected = (
        ystd.fit(counts, trials="n", **options, **cluster_options) for cluster_options in ({}, {"cluster": ".row"})
    )
    assert get_field_values(result.coefficients, "std_error") == approx(
        get_field_values(expected.coefficients, "std_error")
    )


def test_cluster_method_requires_robust_std_errors():
    assert (
        "Set cluster, sampling_weight or robust"
        in catch_ystd_error(ystd.fit, simulate_observations(), FORMULA, cluster_method="cr1").detail
    )


def test_single_count_row_arm_warning_suggests_cr1():
    table = {"treat": [0, 0, 0, 1], "y": [10, 20, 15, 30], "n": [50] * 4, "w": [1, 2, 1, 2]}
    result = ystd.fit(table, "y ~ treat", trials="n", sampling_weight="w")
    assert result.coefficients[1].std_error is None
    assert any("cluster_method to cr1" in warning.message for warning in result.warnings)
