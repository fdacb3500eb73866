"""Tests of CR2 and survey standard errors against their full-matrix definitions."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import ystd
from samples import (
    LINKS,
    assert_results_match,
    catch_ystd_error,
    fit_reference_glm,
    get_coefficient,
    get_field_values,
    get_warning_codes,
    simulate_students,
)


def compute_bell_mccaffrey(frame, formula, cluster, link="logit"):
    """Return a dict from term name to its CR2 standard error and Bell-McCaffrey degrees of freedom."""
    fit = fit_reference_glm(frame, formula, link)
    p = fit.fittedvalues.values
    x = (
        fit.model.exog
        * (fit.family.link.inverse_deriv(fit.model.exog @ fit.params.values) / np.sqrt(p * (1 - p)))[:, None]
    )
    residuals = (frame.y.values - p) / np.sqrt(p * (1 - p))
    bread = np.linalg.inv(x.T @ x)
    residual_maker = np.eye(len(x)) - x @ bread @ x.T
    scores = []
    projections = []
    for rows in frame.groupby(cluster).indices.values():
        eigenvalues, eigenvectors = np.linalg.eigh(residual_maker[np.ix_(rows, rows)])
        adjusted = (
            (eigenvectors * np.where(eigenvalues > 1e-8, np.abs(eigenvalues) ** -0.5, 0))
            @ eigenvectors.T
            @ x[rows]
            @ bread
        )
        scores.append(residuals[rows] @ adjusted)
        projections.append(residual_maker[:, rows] @ adjusted)
    omega = np.einsum("gij,hij->jgh", projections, projections, optimize=True)
    df = np.trace(omega, axis1=1, axis2=2) ** 2 / np.square(omega).sum((1, 2))
    return dict(zip(fit.params.index, zip(np.sqrt(np.square(scores).sum(0)), df, strict=True), strict=True))


def simulate_unequal_clusters():
    return simulate_students().assign(unit=lambda f: (f.school**1.7 // 25).astype(int), few=lambda f: f.index // 3)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(
    ("extra_terms", "cluster"),
    [("", "unit"), ("", "few"), (" + C(school)", "school"), (" + C(school)", "unit"), (" + site", "few")],
)
def test_cr2_matches_full_matrix_definition(extra_terms, cluster, link):
    frame = (
        simulate_unequal_clusters()
        .groupby("school")
        .filter(lambda group_rows: 0 < group_rows.y.mean() < 1)
        .reset_index(drop=True)
    )
    result = ystd.fit(frame, "y ~ treat + x" + extra_terms, cluster=cluster, link=link)
    expected = compute_bell_mccaffrey(frame, "y ~ treat + x" + extra_terms, cluster, link)
    for name in ("treat", "x"):
        row = get_coefficient(result, name)
        assert (row.std_error, row.df) == approx(expected[name], rel=1e-5)
        assert row.p_value == approx(2 * stats.t.sf(abs(row.statistic), row.df))


def test_many_cluster_approximation_matches_exact_cr2(monkeypatch):
    frame = simulate_students(n=20_000).assign(unit=lambda f: np.where(f.index < 500, -1, f.index // 5))
    approximate = ystd.fit(frame, "y ~ treat + x", cluster="unit", include="marginal_effects")
    monkeypatch.setattr("ystd.stats.inference.leverage.MANY_CLUSTERS", 10**6)
    exact = ystd.fit(frame, "y ~ treat + x", cluster="unit", include="marginal_effects")
    for section in ("coefficients", "marginal_effects"):
        assert get_field_values(getattr(approximate, section), "std_error") == approx(
            get_field_values(getattr(exact, section), "std_error"), rel=1e-5
        )
        assert get_field_values(getattr(approximate, section), "df") == approx(
            get_field_values(getattr(exact, section), "df"), rel=0.01
        )


def test_absorbed_pairs_match_dummy_std_error_and_df():
    frame = simulate_students(n=1500).assign(pair=lambda f: f.school // 2, arm=lambda f: f.school % 2)
    options = {"cluster": "school", "link": "probit"}
    absorbed = get_coefficient(ystd.fit(frame, "y ~ arm + x", absorb="pair", **options), "arm")
    dummies = get_coefficient(ystd.fit(frame, "y ~ arm + x + factor(pair)", **options), "arm")
    assert (absorbed.estimate, absorbed.std_error, absorbed.df) == approx(
        (dummies.estimate, dummies.std_error, dummies.df), rel=1e-4
    )
    assert absorbed.df < 15


def test_joint_test_of_one_coefficient_equals_t_test():
    result = ystd.fit(simulate_unequal_clusters(), "y ~ x", cluster="unit")
    assert result.model.test.p_value == approx(get_coefficient(result, "x").p_value)


@pytest.mark.parametrize("method", ["cr1", "cr2"])
def test_coefficient_determined_by_one_cluster_has_null_std_error(method):
    frame = simulate_students().assign(pilot=lambda f: f.school == 3)
    result = ystd.fit(frame, "y ~ pilot + x", cluster="school", cluster_method=method, include="marginal_effects")
    pilot, x = result.coefficients[1:]
    assert (pilot.std_error, pilot.p_value, pilot.y_std_conf_low, pilot.df, result.model.test) == (None,) * 5
    assert [row.std_error is None for row in (x, *result.marginal_effects)] == [False, True, False]
    assert "No error can be had for 'pilot'" in result.warnings[0].message


def simulate_survey():
    return simulate_students().assign(stratum=lambda f: f.school // 3, psu=lambda f: f.school % 3)


def compute_linearized_std_errors(frame, used_mask, psu):
    """Return Taylor-linearized standard errors; rows outside `used_mask` remain in the design with zero scores."""
    fit = fit_reference_glm(frame[used_mask], "y ~ treat + x", weights=frame.weight[used_mask])
    scores = pd.DataFrame(0.0, frame.index, range(3))
    x = fit.model.exog
    p = fit.fittedvalues.values
    w = frame.weight[used_mask].values
    scores[used_mask] = x * (w * (frame.y[used_mask].values - p))[:, None] @ np.linalg.inv(x.T * (w * p * (1 - p)) @ x)
    psu_totals = scores.groupby([frame.stratum, psu]).sum().groupby(level=0)
    return np.sqrt(
        sum(
            len(group_rows) * group_rows.var() if len(group_rows) > 1 else (group_rows**2).sum()
            for _, group_rows in psu_totals
        )
    ).values


@pytest.mark.parametrize("cluster", ["psu", None])
def test_excluded_rows_remain_in_survey_design(cluster):
    frame = simulate_survey()
    frame.loc[frame.school == 4, "x"] = np.nan
    used_mask = (frame.age >= 30) & (frame.school != 7) & frame.x.notna()
    result = ystd.fit(
        frame,
        "y ~ treat + x",
        sampling_weight="weight",
        strata="stratum",
        cluster=cluster,
        subset="age >= 30 & school != 7",
    )
    assert get_field_values(result.coefficients, "std_error") == approx(
        compute_linearized_std_errors(frame, used_mask, frame.psu if cluster else frame.index), rel=1e-5
    )
    assert (result.coefficients[1].df, result.model.n) == (20 if cluster else 590, used_mask.sum())
    assert result.model.rows_dropped == ((frame.school == 4) & (frame.age >= 30)).sum()


def test_single_unit_stratum_warns_and_all_single_unit_strata_are_rejected():
    frame = simulate_survey().query("school > 1")
    result = ystd.fit(frame, "y ~ treat + x", sampling_weight="weight", strata="stratum", cluster="psu")
    assert get_field_values(result.coefficients, "std_error") == approx(
        compute_linearized_std_errors(frame, frame.x.notna(), frame.psu), rel=1e-5
    )
    assert "lonely_stratum" in get_warning_codes(result)
    assert "two sampling units" in catch_ystd_error(ystd.fit, frame, "y ~ x", strata="school", cluster="psu").detail


def test_survey_segment_matches_subpopulation_fit():
    options = {"sampling_weight": "weight", "strata": "stratum", "cluster": "psu"}
    effect = ystd.segments(simulate_survey(), "y ~ treat + x", "site", **options).effects[1]
    row = get_coefficient(ystd.fit(simulate_survey(), "y ~ treat + x", subset='site == "b"', **options), "treat")
    assert (effect.y_std_conf_low, effect.df) == approx((row.y_std_conf_low, row.df))


def test_row_cluster_matches_index_cluster():
    counts = simulate_students().groupby(["school", "treat"]).y.agg(y="sum", n="size").reset_index().reset_index()
    by_row, by_index = (ystd.fit(counts, "y ~ treat", trials="n", cluster=name) for name in (".row", "index"))
    assert_results_match(by_row, by_index, ignore=(".cluster",))


def test_subpopulation_df_counts_only_its_sampling_units():
    options = {"sampling_weight": "weight", "cluster": "school"}
    assert (
        get_coefficient(ystd.fit(simulate_survey(), "y ~ x", strata="stratum", subset="stratum < 2", **options), "x").df
        == 4
    )
    assert (
        get_coefficient(
            ystd.fit(simulate_survey(), "y ~ x", subset="school < 6", cluster_method="cr1", **options), "x"
        ).df
        == 5
    )


def test_missing_rows_remain_in_unstratified_design():
    frame = simulate_survey().assign(x=lambda f: f.x.mask(f.school < 5), stratum=0)
    result = ystd.fit(frame, "y ~ treat + x", sampling_weight="weight", cluster="school", cluster_method="cr1")
    assert get_field_values(result.coefficients, "std_error") == approx(
        compute_linearized_std_errors(frame, frame.x.notna(), frame.school), rel=1e-5
    )


def test_clustered_heterogeneity_test_has_power_or_is_null():
    frame = simulate_students(n=4000).assign(
        y=lambda f: np.where(f.treat * (f.school % 2) == 1, f.z + f.x > 2.5, f.y), half=lambda f: f.school % 2
    )
    assert ystd.segments(frame.query("school < 8"), "y ~ treat", "half", cluster="school").heterogeneity.p_value < 0.01
    assert ystd.segments(frame, "y ~ treat", "school", cluster="school").heterogeneity is None


def test_segment_with_constant_treatment_has_collinear_status():
    frame = simulate_students().assign(treat=lambda f: f.treat * (f.site != "a"))
    result = ystd.segments(frame, "y ~ treat", "site", absorb="school", cluster="school")
    assert [effect.status for effect in result.effects] == ["collinear", "ok", "ok"]
