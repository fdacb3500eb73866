"""Tests that count data get the wider of the model-based and the row-clustered confidence interval."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

import ystd
from samples import assert_results_match, get_coefficient, get_field_values, get_warning_codes


def simulate_schools(seed=0, school_count=40, sd=0.5):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "treat": np.arange(school_count) % 2,
            "x": rng.normal(size=school_count),
            "n": rng.integers(80, 300, school_count),
        }
    )
    linear_predictor = 0.3 * frame.treat + 0.4 * frame.x + rng.normal(0, sd, school_count)
    cumulative_probabilities = special.expit(np.array([-1, 0, 1]) - linear_predictor.to_numpy()[:, None])
    level_counts = rng.multinomial(frame.n, np.diff(cumulative_probabilities, prepend=0, append=1))
    return frame.assign(
        y=level_counts[:, 2:].sum(1),
        band=np.arange(school_count) // 2 % 2,
        **{f"l{k}": level_counts[:, k] for k in range(4)},
    )


SCHOOLS = simulate_schools()
OUTCOMES = ["cbind(y, n - y)", "counts(l0, l1, l2, l3)"]
IGNORED_FIELDS = ".message", ".standard_errors", ".cluster", ".cluster_method", ".clusters"


def drop_warnings(result):
    return result.model_dump(exclude={"warnings": True, "effects": {"__all__": {"warnings"}}, "models": True})


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_fit_matches_row_clusters_in_every_section(outcome):
    options = {"formula": f"{outcome} ~ treat + x", "include": "marginal_effects", "predict": {"at": {"treat": None}}}
    result = ystd.fit(SCHOOLS, **options)
    assert_results_match(
        drop_warnings(result), drop_warnings(ystd.fit(SCHOOLS, cluster=".row", **options)), ignore=IGNORED_FIELDS
    )
    message = next(warning.message for warning in result.warnings if warning.code == "overdispersion")
    assert "set cluster" in message
    assert "ignore" in message


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_segments_and_compare_match_row_clusters(outcome):
    for operation, arguments in (
        (ystd.segments, (f"{outcome} ~ treat + x", "band")),
        (ystd.compare, ([f"{outcome} ~ treat", f"{outcome} ~ treat + x"],)),
    ):
        adjusted, clustered = (operation(SCHOOLS, *arguments, **options) for options in ({}, {"cluster": ".row"}))
        assert_results_match(drop_warnings(adjusted), drop_warnings(clustered), ignore=IGNORED_FIELDS)


def test_experiment_adjusts_and_warns():
    result = ystd.experiment(SCHOOLS, "y", "treat", trials="n", by="band")
    clustered = ystd.experiment(SCHOOLS, "y", "treat", trials="n", by="band", cluster=".row")
    assert get_field_values(result.effects, "y_std_se") == approx(get_field_values(clustered.effects, "y_std_se"))
    assert "overdispersion" in get_warning_codes(result)
    assert "clustered by row" in ystd.render(result, "markdown")


def test_absorbed_groups_are_adjusted():
    frame = SCHOOLS.assign(block=SCHOOLS.index // 4)
    options = {"formula": "y ~ treat", "trials": "n", "absorb": "block"}
    assert_results_match(
        ystd.fit(frame, **options).coefficients[0], ystd.fit(frame, cluster=".row", **options).coefficients[0]
    )


def test_narrower_clustered_interval_is_not_used():
    # The rows with treat = 0, which determine the intercept, are underdispersed.
    frame = pd.DataFrame({"treat": [0] * 20 + [1] * 20, "n": 100, "y": [49, 51] * 10 + [20, 80] * 10})
    formula = "y ~ treat"
    result, unadjusted = (ystd.fit(frame, formula, trials="n", overdispersion=mode) for mode in ("adjust", "ignore"))
    assert_results_match(result.coefficients[0], unadjusted.coefficients[0])
    assert result.coefficients[1].std_error > 3 * unadjusted.coefficients[1].std_error


def test_coefficient_determined_by_one_row_gets_quasi_likelihood_interval():
    frame = SCHOOLS.assign(treat=SCHOOLS.index == 0)
    result, unadjusted = (
        ystd.fit(frame, "y ~ treat", trials="n", overdispersion=mode) for mode in ("adjust", "ignore")
    )
    rate = frame.groupby("treat").y.transform("sum") / frame.groupby("treat").n.transform("sum")
    dispersion = ((frame.y - frame.n * rate) ** 2 / (frame.n * rate * (1 - rate))).sum() / 38
    row = get_coefficient(result, "treat")
    assert (row.std_error, row.df) == approx((get_coefficient(unadjusted, "treat").std_error * dispersion**0.5, 38))
    assert result.model.test.p_value == approx(stats.f.sf(unadjusted.model.test.statistic / dispersion, 1, 38))


def test_contingency_tables_and_frequencies_are_not_adjusted():
    table = SCHOOLS.assign(site=SCHOOLS.index // 2)
    for frame, options in (
        (table, {"formula": "y ~ treat + factor(site)", "trials": "n"}),
        (table.assign(f=1), {"formula": "y ~ treat", "trials": "n", "frequency": "f"}),
    ):
        result, unadjusted = (ystd.fit(frame, overdispersion=mode, **options) for mode in ("adjust", "ignore"))
        assert result.coefficients == unadjusted.coefficients
        assert "overdispersion" not in get_warning_codes(unadjusted)


def test_binomial_rows_are_adjusted_in_minority_of_samples():
    results = (ystd.fit(simulate_schools(seed, sd=0), "y ~ treat + x", trials="n") for seed in range(100))
    assert 10 <= sum("overdispersion" in get_warning_codes(result) for result in results) <= 30
