"""Tests of robust, clustered and weighted standard errors, and of the coverage of `y_std` intervals."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep

import ystd
from samples import (
    LINKS,
    LOGISTIC_VARIANCE,
    catch_ystd_error,
    fit_reference_glm,
    get_coefficient,
    get_field_values,
    simulate_observations,
)
from ystd.stats.counts import BinaryCounts
from ystd.stats.inference.proportions import compute_crude_difference

FORMULA = "y ~ treat + x + z"


def compute_influences(frame, link, weights):
    """Return b, σ²_F, and each observation's influence on b (n, k) and on σ²_F (n,), from the definitions."""
    reference = fit_reference_glm(frame, FORMULA, link, weights)
    x = reference.model.exog
    b = reference.params.values
    p = reference.fittedvalues.values
    n = len(frame)
    density = reference.family.link.inverse_deriv(x @ b)
    information = x.T * (weights * density**2 / (p * (1 - p))) @ x
    b_influence = (x * (weights * (frame.y.values - p) * density / (p * (1 - p)))[:, None]) @ np.linalg.inv(information)
    centered = x @ b - np.average(x @ b, weights=weights)
    direct = weights * (centered**2 - np.average(centered**2, weights=weights)) / n
    return (
        b,
        weights @ centered**2 / (n - 1),
        b_influence,
        b_influence @ (2 * x.T @ (weights * centered) / (n - 1)) + direct,
    )


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("cluster", [None, "school"])
@pytest.mark.parametrize("weight", [None, "weight"])
def test_sandwich_covariance_applies_to_all_estimates(link, cluster, weight):
    frame = simulate_observations()
    result = ystd.fit(
        frame,
        FORMULA,
        link=link,
        robust=True,
        cluster=cluster,
        cluster_method="cr1",
        sampling_weight=weight,
    )
    weights = (frame.weight / frame.weight.mean()).values if weight else np.ones(len(frame))
    b, explained, b_influence, explained_influence = compute_influences(frame, link, weights)
    total_variance = explained + result.residual_variance
    y_std_influence = b_influence / np.sqrt(total_variance) - np.outer(explained_influence, b) / (
        2 * total_variance**1.5
    )
    membership = np.eye(30)[frame.school].T if cluster else np.eye(len(frame))
    cluster_count = len(membership)

    def compute_covariance(influence):
        return (membership @ influence).T @ (membership @ influence) * cluster_count / (cluster_count - 1)

    se = np.sqrt(compute_covariance(b_influence).diagonal())
    assert get_field_values(result.coefficients, "std_error") == approx(se, rel=1e-5)
    assert get_field_values(result.coefficients, "conf_high") == approx(
        b + stats.t.ppf(0.975, cluster_count - 1) * se, rel=1e-5
    )
    assert get_field_values(result.coefficients, "p_value") == approx(
        2 * stats.t.sf(abs(b / se), cluster_count - 1), rel=1e-4
    )
    assert get_field_values(result.coefficients[1:], "y_std_se") == approx(
        np.sqrt(compute_covariance(y_std_influence).diagonal()[1:]), rel=1e-5
    )
    assert result.sigma2_f_se == approx(np.sqrt(compute_covariance(explained_influence)), rel=1e-5)
    wald = b[1:] @ np.linalg.solve(compute_covariance(b_influence)[1:, 1:], b[1:])
    test = result.model.test
    assert (test.method, test.statistic) == ("wald", approx(wald, rel=1e-5))
    assert test.p_value == approx(
        stats.f.sf(wald * (cluster_count - 3) / (3 * (cluster_count - 1)), 3, cluster_count - 3), rel=1e-3
    )
    assert (result.model.clusters, result.model.aic is None) == (30 if cluster else None, weight is not None)


def test_clustered_std_errors_match_statsmodels():
    frame = simulate_observations()
    expected = fit_reference_glm(
        frame, FORMULA, cov_type="cluster", cov_kwds={"groups": frame.school, "use_correction": False}
    )
    result = ystd.fit(frame, FORMULA, cluster="school", cluster_method="cr1")
    assert get_field_values(result.coefficients, "std_error") == approx(
        expected.bse.values * np.sqrt(30 / 29), rel=1e-6
    )


def test_too_few_clusters_and_clustered_profile_intervals_are_unsupported():
    assert ystd.fit(simulate_observations(), FORMULA, cluster="site").model.test is None
    assert (
        catch_ystd_error(ystd.fit, simulate_observations().assign(one=1), FORMULA, cluster="one").code == "invalid_data"
    )
    assert (
        "Wald"
        in catch_ystd_error(ystd.fit, simulate_observations(), FORMULA, cluster="school", intervals="profile").detail
    )


def compute_coverage(samples, true_values, **options):
    results = [ystd.fit(sample, "y ~ treat + x", **options) for sample in samples]
    rows = {name: [get_coefficient(result, name) for result in results] for name in true_values}
    for row in (row for term_rows in rows.values() for row in term_rows):
        assert (row.y_std_conf_low * row.y_std_conf_high > 0) == (row.p_value < 0.05)
    return {
        name: np.mean([row.y_std_conf_low <= true_values[name] <= row.y_std_conf_high for row in rows[name]])
        for name in true_values
    }


@pytest.mark.slow
@pytest.mark.parametrize(("n", "b_treat", "b_x"), [(600, 0.4, 1), (600, 3, 1), (200, 1, 4)])
def test_y_std_intervals_have_nominal_coverage(n, b_treat, b_x):
    rng = np.random.default_rng(1)

    def simulate_sample():
        treat = rng.integers(0, 2, n)
        x = rng.normal(size=n)
        return {"treat": treat, "x": x, "y": b_treat * treat + b_x * x + rng.logistic(size=n) > 0}

    sd = np.sqrt(b_treat**2 / 4 + b_x**2 + LOGISTIC_VARIANCE)
    coverage_rates = compute_coverage((simulate_sample() for _ in range(2000)), {"treat": b_treat / sd, "x": b_x / sd})
    print(coverage_rates)
    assert all(0.93 <= rate <= 0.97 for rate in coverage_rates.values())


@pytest.mark.slow
def test_clustered_y_std_intervals_have_nominal_coverage():
    """Simulate 40 cluster-randomized groups of 25; the true value is that of the population-average model."""
    rng = np.random.default_rng(1)

    def simulate_sample(cluster_count=40):
        school = np.repeat(np.arange(cluster_count), 25)
        x = rng.normal(size=len(school))
        school_effects = rng.normal(0, 0.7, cluster_count)[school]
        y = 0.6 * (school % 2) + x + school_effects + rng.logistic(size=len(school)) > 0
        return {"treat": school % 2, "x": x, "y": y, "school": school}

    population = ystd.fit(simulate_sample(80_000), "y ~ treat + x")
    true_values = {name: get_coefficient(population, name).y_std for name in ("treat", "x")}
    coverage_rates = compute_coverage((simulate_sample() for _ in range(2000)), true_values, cluster="school")
    print(coverage_rates)
    assert all(0.93 <= rate <= 0.97 for rate in coverage_rates.values())


def test_one_cluster_per_arm_gives_null_std_errors():
    table = {"arm": ["A", "B"], "e": [100, 104], "n": [1000, 1000]}
    result = ystd.fit(table, "e ~ arm", trials="n", cluster="arm", include="marginal_effects")
    row = result.coefficients[1]
    assert (row.std_error, row.p_value, row.y_std_se, row.y_std_conf_low) == (None,) * 4
    assert (result.model.test, result.marginal_effects[0].p_value) == (None, None)


def test_newcombe_interval_matches_statsmodels():
    rng = np.random.default_rng(0)
    trials = rng.integers(1, 400, (200, 2)) * 1.0
    events = np.round(trials * rng.choice([0, 0.02, 0.5, 1], trials.shape))
    actual = compute_crude_difference(BinaryCounts(events, trials), np.array([1.0, 0]), np.array([0, 1.0]), 0.9)
    arms = events[:, 0], trials[:, 0], events[:, 1], trials[:, 1]
    expected = confint_proportions_2indep(*arms, method="newcomb", compare="diff", alpha=0.1)
    assert actual[:, 1:] == pytest.approx(np.transpose(expected), abs=1e-12)
