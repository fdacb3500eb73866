"""Tests that every operation gives Firth fits profile intervals, and that those of `y_std` and b are consistent."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

import ystd
from samples import get_coefficient, get_field_values, simulate_observations
from ystd.stats.diagnostics import profile

SMALL_ARM = pd.DataFrame({"treat": [0, 1], "y": [20, 0], "n": [50_000, 50], "site": "a"})


def compute_deviance(b, table=SMALL_ARM):
    """Return the penalized profile deviance at `b`. In a 2 × 2 table, Firth's penalty adds ½ to each cell."""
    events = table.y.values + 0.5
    failures = (table.n - table.y).values + 0.5

    def compute_loss(eta):
        return -2 * (events @ special.log_expit(eta) + failures @ special.log_expit(-eta))

    minimum = compute_loss(np.log(events / failures))
    return optimize.minimize_scalar(lambda a: compute_loss(a + b * table.treat.values)).fun - minimum


def test_small_arm_matches_direct_profile():
    result = ystd.fit(SMALL_ARM, "y ~ treat", trials="n")
    row = get_coefficient(result, "treat")
    assert result.model.intervals == "profile"
    assert row.p_value == approx(stats.chi2.sf(compute_deviance(0), 1), rel=1e-4)
    assert [compute_deviance(row.conf_low), compute_deviance(row.conf_high)] == approx([3.8415] * 2, rel=1e-3)
    assert get_coefficient(ystd.fit(SMALL_ARM, "y ~ treat", trials="n", intervals="wald"), "treat").p_value < 0.05


def test_all_operations_give_same_profile_interval():
    expected = get_coefficient(ystd.fit(SMALL_ARM, "y ~ treat", trials="n"), "treat")
    study = {"label": "a", "events_treated": 0, "n_treated": 50, "events_control": 20, "n_control": 50_000}
    rows = [
        ystd.segments(SMALL_ARM, "y ~ treat", "site", trials="n").effects[0],
        ystd.experiment(SMALL_ARM, "y", "treat", trials="n").effects[0],
        ystd.studies([study]).effects[0],
    ]
    for field in ("p_value", "y_std_conf_low", "y_std_conf_high", "y_std_normal_conf_low"):
        assert get_field_values(rows, field) == approx(getattr(expected, field), rel=1e-4)
    assert get_field_values(rows, "smd_conf_high") == approx(expected.conf_high * np.sqrt(3) / np.pi, rel=1e-4)


@pytest.mark.parametrize("options", [{"robust": True}, {"sampling_weight": "w"}, {"imputation": "copy"}], ids=str)
def test_small_arm_is_not_significant_with_robust_weighted_or_pooled_std_errors(options):
    frame = pd.concat(
        [
            SMALL_ARM.assign(copy=imputation_number, w=1.0)
            for imputation_number in (1, 2)[: 1 + ("imputation" in options)]
        ]
    )
    row = get_coefficient(ystd.fit(frame, "y ~ treat", trials="n", **options), "treat")
    assert row.p_value > 0.13
    assert row.conf_low < 0 > row.y_std_conf_low


def test_separating_variable_has_no_wald_risk_ratio_interval():
    (row,) = ystd.fit(SMALL_ARM, "y ~ treat", trials="n", include="marginal_effects").marginal_effects
    assert row.risk_ratio_conf_low is None
    assert row.conf_low < 0


@pytest.mark.parametrize("options", [{"estimator": "firth"}, {"intervals": "profile"}], ids=str)
def test_y_std_interval_excludes_zero_exactly_when_b_does(options):
    for seed in range(25):
        frame = simulate_observations(seed, 40 if "estimator" in options else 80)
        for row in ystd.fit(frame, "y ~ treat + x + z", **options).coefficients[1:]:
            assert row.y_std_conf_low < row.y_std < row.y_std_conf_high
            assert (
                np.sign([row.y_std_conf_low, row.y_std_conf_high]).tolist()
                == np.sign([row.conf_low, row.conf_high]).tolist()
            )
            assert (row.p_value < 0.05) == (row.conf_low * row.conf_high > 0)


def test_approximation_is_never_narrower_than_wald_among_many_sparse_levels(monkeypatch):
    monkeypatch.setattr(profile, "MAX_EXACT_OPERATIONS", 0)
    columns = {"g": np.arange(2400) % 40, "y": np.random.default_rng(0).random(2400) < 0.03}
    result, wald = (ystd.fit(columns, "y ~ factor(g)", intervals=interval_method) for interval_method in (None, "wald"))
    assert result.model.estimator == "firth"
    assert (
        get_field_values(result.coefficients, "conf_low") < get_field_values(wald.coefficients, "conf_low") + 1e-6
    ).all()
    assert (
        get_field_values(result.coefficients, "conf_high") > get_field_values(wald.coefficients, "conf_high") - 1e-6
    ).all()


def test_y_std_profile_interval_approaches_fieller_interval():
    frame = simulate_observations(n=5000)
    profiled, wald = (
        ystd.fit(frame, "y ~ treat + x", intervals=interval_method).coefficients[1:]
        for interval_method in ("profile", "wald")
    )
    for field in ("y_std_conf_low", "y_std_conf_high"):
        assert get_field_values(profiled, field) == approx(get_field_values(wald, field), abs=0.001)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_large_sample_approximation_is_near_exact_profile(link, monkeypatch):
    frame = simulate_observations(n=3000).assign(rare=lambda f: (f.y == 0) & (f.index % 150 == 0))
    exact = ystd.fit(frame, "y ~ treat + x + rare", link=link, intervals="profile").coefficients
    monkeypatch.setattr(profile, "MAX_EXACT_OPERATIONS", 0)
    approximate = ystd.fit(frame, "y ~ treat + x + rare", link=link).coefficients
    for field in ("conf_low", "conf_high"):
        estimates = get_field_values(exact, "estimate")
        assert get_field_values(approximate, field) - estimates == approx(
            get_field_values(exact, field) - estimates, rel=0.06
        )
    assert approximate[-1].p_value == approx(exact[-1].p_value, rel=0.25)


def test_confidence_limit_beyond_solver_range_is_extrapolated():
    table = {"treat": [0] * 6 + [1, 1], "n": [100] * 6 + [200, 20], "y": [10, 40, 25, 60, 15, 35, 0, 0]}
    row = get_coefficient(ystd.fit(table, "y ~ treat", trials="n"), "treat")
    assert row.conf_low < -30
    assert row.y_std_conf_low < 0 < row.y_std_conf_high
