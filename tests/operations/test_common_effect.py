"""The common effect and heterogeneity tests with segment-specific slopes and thresholds."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.stats.oneway import anova_generic

import ystd
from samples import (
    assert_results_match,
    fit_reference_glm,
    get_coefficient,
    get_field_values,
    get_warning_codes,
    simulate_observations,
    simulate_students,
)

DENSE_FORMULA = "y ~ treat + site * (x + z)"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"link": "probit"},
        {"cluster": "school"},
        {"cluster": "school", "cluster_method": "cr1"},
        {"sampling_weight": "weight", "cluster_method": "cr1"},
        {"sampling_weight": "weight", "cluster": "school"},
        {"intervals": "profile"},
        {"estimator": "firth"},
    ],
    ids=str,
)
def test_common_row_matches_dense_model(options):
    frame = simulate_observations(n=900).assign(weight=lambda df: df.weight * np.where(df.site == "a", 5, 1))
    common = ystd.segments(frame, "y ~ treat + x + z", "site", **options).common
    expected = get_coefficient(ystd.fit(frame, DENSE_FORMULA, **options), "treat")
    fields = "estimate", "std_error", "conf_low", "conf_high", "p_value", "df"
    assert_results_match(*({name: getattr(row, name) for name in fields} for row in (common, expected)), rel=1e-3)


def test_common_sd_and_standard_error_match_delta_method():
    frame = simulate_observations(n=1500)
    result = ystd.segments(frame, "y ~ treat + x + z", "site")
    model = fit_reference_glm(frame, DENSE_FORMULA)
    design = pd.DataFrame(model.model.exog)
    design = (design - design.groupby(frame.site).transform("mean")).to_numpy()
    treat_index = list(model.params.index).index("treat")

    def compute_y_std(b):
        return b[treat_index] / np.sqrt(np.square(design @ b).sum() / (len(frame) - 3) + np.pi**2 / 3)

    y_std = compute_y_std(model.params.values)
    gradient = optimize.approx_fprime(model.params.values, compute_y_std, 1e-7)
    sampling_variance = np.square(design @ model.params.values).var() / len(frame)
    variance = gradient @ model.cov_params().values @ gradient + y_std**2 * sampling_variance / (
        4 * result.common_sd_ystar**4
    )
    assert (result.common.y_std, result.common.y_std_se) == approx((y_std, np.sqrt(variance)), rel=1e-4)


@pytest.mark.parametrize("options", [{"cluster": "school"}, {"cluster": "school", "cluster_method": "cr1"}], ids=str)
def test_clustered_heterogeneity_approximates_dense_wald_test(options):
    frame = simulate_students(n=3000)
    test = ystd.segments(frame, "y ~ treat + x + z", "site", **options).heterogeneity
    tests = ystd.fit(frame, f"{DENSE_FORMULA} + site:treat", include="term_tests", **options).term_tests
    assert (test.df, test.p_value) == (2, approx(tests[-1].p_value, abs=0.02))


def test_ordinal_common_effect_maximizes_joint_likelihood():
    frame = simulate_students(n=1500)
    frame["grade"] = np.where(frame.site == "a", frame.grade.clip(upper=3), frame.grade)
    common = ystd.segments(frame, "ordered(grade) ~ treat + x", "site").common

    def compute_deviance(b):
        models = (
            OrderedModel(subset.grade, subset[["x"]], b * subset.treat, "logit") for _, subset in frame.groupby("site")
        )
        return -2 * sum(model.fit(method="bfgs", disp=False, gtol=1e-7).llf for model in models)

    low, middle, high = (compute_deviance(common.estimate + step * common.std_error) for step in (-1, 0, 1))
    assert (low - middle, high - middle) == approx((1, 1), abs=0.01)


def test_small_segments_share_slopes_and_retain_degrees_of_freedom():
    frame = simulate_observations(n=2400)
    frame["group"] = np.where(frame.index < 1800, frame.site, "pair" + (frame.index // 6).astype(str))
    result = ystd.segments(frame, "y ~ treat + x", "group")
    large, small = (ystd.segments(subset, "y ~ treat + x", "group") for subset in (frame[:1800], frame[1800:]))
    weights = get_field_values([large.common, small.common], "std_error") ** -2
    assert result.common.estimate == approx(
        weights @ [large.common.estimate, small.common.estimate] / weights.sum(), 0.01
    )
    assert result.common.std_error == approx(weights.sum() ** -0.5, rel=0.01)
    assert result.heterogeneity.df == large.heterogeneity.df + small.heterogeneity.df + 1


def test_segment_with_covariate_collinear_with_arm_uses_shared_slope():
    frame = simulate_observations(n=1500)
    frame.loc[frame.site == "a", "x"] = frame.treat
    expected = ystd.segments(frame.query("site != 'a'"), "y ~ treat + x", "site")
    assert ystd.segments(frame, "y ~ treat + x", "site").common.estimate == approx(expected.common.estimate)


@pytest.mark.parametrize("outcome", ["y", "ordered(grade)"])
def test_separated_covariate_in_one_segment_leaves_test_valid(outcome):
    frame = simulate_students(n=2400).assign(rare=lambda df: df.index % 50 == 0)
    frame.loc[frame.rare & (frame.site == "a"), ["y", "grade"]] = 0, 1
    result = ystd.segments(frame, f"{outcome} ~ treat + x + rare", "site")
    expected = ystd.segments(frame[~frame.rare], f"{outcome} ~ treat + x", "site")
    assert result.heterogeneity.statistic == approx(expected.heterogeneity.statistic, abs=0.6)
    assert result.common.y_std == approx(expected.common.y_std, abs=0.02)
    assert ("separation" in get_warning_codes(result)) == (outcome == "y")


def test_arm_missing_from_segment_removes_one_degree_of_freedom():
    frame = simulate_observations(n=3000).assign(band=lambda df: df.school // 10)
    for missing_arm in "ac":
        subset = frame.query(f"band or site != '{missing_arm}'")
        (test,) = ystd.experiment(subset, "y", "site", covariates="x", by="band").heterogeneity
        model = fit_reference_glm(subset, "y ~ site + C(band) * x")
        deviance = model.deviance - fit_reference_glm(subset, "y ~ (site + x) * C(band)").deviance
        assert (test.df, test.statistic) == (3, approx(deviance, rel=0.02))


def test_y_std_p_value_approximates_cochran_q():
    result = ystd.segments(simulate_observations(n=1500), "y ~ treat + x", "site")
    estimates = get_field_values(result.effects, "y_std")
    weights = get_field_values(result.effects, "y_std_se") ** -2
    statistic = weights @ np.square(estimates - np.average(estimates, weights=weights))
    assert stats.chi2.isf(result.heterogeneity.y_std_p_value, 2) == approx(statistic, rel=0.02)


def test_y_std_p_value_accounts_for_clusters_spanning_segments():
    # Without covariates and near b = 0, y_std is a multiple of b, so the two tests agree.
    frame = simulate_students(n=3000, sd=1.5).assign(treat=lambda df: df.school % 2)
    test = ystd.segments(frame, "y ~ treat", "site", cluster="school").heterogeneity
    assert test.y_std_p_value == approx(test.p_value, abs=0.03)


def test_inflation_of_many_midsized_segments_is_corrected():
    rng = np.random.default_rng(0)
    treat = rng.integers(0, 2, 50_000)
    x = rng.normal(size=50_000)
    columns = {"treat": treat, "x": x, "band": np.arange(50_000) // 80}
    columns["y"] = treat + 0.5 * x + rng.logistic(size=50_000) > 0.5
    shared = get_coefficient(ystd.fit(columns, "y ~ treat + x", absorb="band"), "treat")
    assert ystd.segments(columns, "y ~ treat + x", "band").common.estimate == approx(shared.estimate, rel=0.01)


def test_y_std_p_value_with_nested_clusters_matches_welch_test():
    frame = simulate_students(n=3000).assign(band=lambda df: df.school // 10)
    result = ystd.segments(frame, "y ~ treat + x", "band", cluster="school")
    sizes = get_field_values(result.effects, "df") + 1
    expected = anova_generic(
        get_field_values(result.effects, "y_std"), get_field_values(result.effects, "y_std_variance") * sizes, sizes
    )
    assert result.heterogeneity.y_std_p_value == approx(expected.pvalue, rel=0.02)


def test_y_std_p_value_is_null_in_small_segments():
    test = ystd.segments(simulate_observations(n=1200), "y ~ treat + x", "school").heterogeneity
    assert test.p_value is not None
    assert test.y_std_p_value is None


def test_extreme_covariate_in_uninformative_group_keeps_p_value_finite():
    frame = simulate_observations(n=1200).assign(group=lambda df: df.index // 4, band=lambda df: df.index // 40)
    frame.loc[:3, ["y", "x"]] = np.column_stack([[0] * 4, [-40, 40, 80, -80]])
    assert 0 < ystd.segments(frame, "y ~ treat + x", "band", absorb="group").heterogeneity.p_value <= 1


def test_segments_report_lists_y_std_test_first():
    result = ystd.segments(simulate_observations(n=1500), "y ~ treat + x", "site")
    report = ystd.render(result, "markdown")
    assert report.index(f"chance would give (p = {result.heterogeneity.y_std_p_value:.3f})") < report.index("raw coef")
    assert "common SD" not in report
