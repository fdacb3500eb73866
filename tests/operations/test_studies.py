"""`studies`: per-study effects compared with closed forms, and the pooled mean with R's metafor 3.8."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize

import ystd
from samples import (
    LOGISTIC_VARIANCE,
    assert_results_match,
    catch_ystd_error,
    get_coefficient,
    get_field_values,
    get_warning_codes,
)

TREAT = {"term": "t", "estimate": 0.6, "proportion": 0.5, "std_error": 0.15}
X = {"term": "x", "estimate": 1.2, "sd": 1, "std_error": 0.1}
MEANS = {"mean_treated": 61.4, "sd_treated": 11.2, "mean_control": 57.0, "sd_control": 11.9}
ARM_SIZES = {"n_treated": 96, "n_control": 94}
ODDS_RATIO = {"odds_ratio": 1.85, "odds_ratio_conf_low": 1.22, "odds_ratio_conf_high": 2.81}


def build_table_study(*coefficient_rows, label="A", **fields):
    return {"label": label, "term": "t", "coefficients": list(coefficient_rows)} | fields


def build_single_term_studies(estimates, standard_errors):
    return [
        build_table_study(TREAT | {"estimate": b, "std_error": se})
        for b, se in zip(estimates, standard_errors, strict=True)
    ]


def compute_study_effect(**study):
    return ystd.studies([{"label": "A"} | study]).effects[0]


def test_each_study_in_mixed_batch_matches_standardize():
    levels = [{"term": f"g[{k}]", "estimate": k, "proportion": 0.2, "std_error": 0.3} for k in (1, 2)]
    thresholds = [{"term": f"/cut{k}", "estimate": k} for k in (1, 2)]
    studies = [
        build_table_study(TREAT, X, n=400, event_rate=0.1),
        build_table_study(X, *levels, TREAT),
        build_table_study({"term": "t", "estimate": -1, "sd": 2}),
        build_table_study(X, TREAT, link="probit", correlation=[[1, 0.4], [0.4, 1]]),
        build_table_study(X, TREAT, correlation=[[1, 1], [1, 1]]),
        build_table_study(*thresholds, TREAT, link="probit"),
        build_table_study(X | {"mean": 3}, TREAT, {"term": "tXx", "estimate": 0.2, "std_error": 0.1}, event_rate=0.5),
        build_table_study(TREAT, X | {"sd": 31}, conf_level=0.8, random_effect_variances=0.5),
    ]
    for study, row in zip(studies, ystd.studies(studies).effects, strict=True):
        standardized = ystd.standardize(
            **{name: value for name, value in study.items() if name not in ("label", "term")}
        )
        effect = next(
            (candidate for candidate in standardized.effects_at_means or () if candidate.term == "t"),
            get_coefficient(standardized, "t"),
        )
        # A study gives the reason for a missing standard error in `message`, where `standardize` gives a warning.
        reason = "needs coefficient_covariance"
        warning_codes = [warning.code for warning in standardized.warnings if reason not in warning.message]
        assert (reason in (row.message or "")) == (len(warning_codes) < len(standardized.warnings))
        expected = standardized.model_dump() | effect.model_dump() | {"warnings": warning_codes}
        actual = row.model_dump(include=set(expected))
        assert_results_match(actual, {name: expected[name] for name in actual})
        assert row.y_std_variance == (row.y_std_se and approx(row.y_std_se**2))


def test_smd_divides_by_within_arm_sd():
    predictor_covariance = np.array([[0.25, 0.2], [0.2, 1]])
    coefficient_covariance = np.array([[0.0225, -0.004], [-0.004, 0.01]])
    b = [0.6, 1.2]
    n = 300

    def compute_within_variance(b):
        return b @ predictor_covariance @ b - (predictor_covariance @ b)[0] ** 2 / predictor_covariance[0, 0]

    def compute_smd(parameters):
        return parameters[0] / np.sqrt(
            compute_within_variance(parameters[:2]) + parameters[2] + 0.5 + LOGISTIC_VARIANCE
        )

    row = compute_study_effect(
        **build_table_study(
            TREAT,
            X,
            covariance=predictor_covariance,
            coefficient_covariance=coefficient_covariance,
            n=n,
            random_effect_variances=0.5,
        )
    )
    gradient = optimize.approx_fprime(theta := np.array([*b, 0]), compute_smd)
    variance = gradient[:2] @ coefficient_covariance @ gradient[:2] + gradient[2] ** 2 * 2 * compute_within_variance(
        theta[:2]
    ) ** 2 / (n - 1)
    assert (row.smd, row.smd_se) == approx((compute_smd(theta), variance**0.5), rel=1e-6)
    assert row.smd_conf_low < row.smd < row.smd_conf_high


def test_two_arm_study_effects_match_metafor():
    means_effect = compute_study_effect(**MEANS, **ARM_SIZES, events_treated=1, events_control=50)
    assert (means_effect.basis, means_effect.n, means_effect.estimate) == ("means", 190, None)
    assert (means_effect.smd, means_effect.smd_se) == (approx(0.3793784, rel=1e-4), approx(0.1464026, rel=1e-3))
    zero_cell_effect = compute_study_effect(
        events_treated=6, n_treated=40, events_control=0, n_control=42, mean_treated=3, **ODDS_RATIO
    )
    assert (zero_cell_effect.smd, zero_cell_effect.smd_se**2, zero_cell_effect.warnings[0]) == (
        approx(1.52910744),
        approx(0.670653346),
        "separation",
    )
    odds_ratio_effect = compute_study_effect(**ODDS_RATIO)
    assert (odds_ratio_effect.smd, odds_ratio_effect.smd_se, odds_ratio_effect.y_std, odds_ratio_effect.sd_ystar) == (
        approx(0.3391696),
        approx(0.1173471),
        None,
        None,
    )
    assert (odds_ratio_effect.smd_conf_high - odds_ratio_effect.smd_conf_low) / odds_ratio_effect.smd_se == approx(
        2 * 1.959964
    )


def test_two_arm_study_y_std_matches_fit():
    row = compute_study_effect(events_treated=1180, n_treated=2100, events_control=400, n_control=1000)
    expected = get_coefficient(ystd.fit({"y": [1180, 400], "n": [2100, 1000], "t": [1, 0]}, "y ~ t", trials="n"), "t")
    assert (row.y_std, row.y_std_se, row.y_std_normal) == approx(
        (expected.y_std, expected.y_std_se, expected.y_std_normal), rel=1e-3
    )
    assert compute_study_effect(**ODDS_RATIO, **ARM_SIZES).y_std == approx(
        0.33917 / np.sqrt(1 + 0.33917**2 * 96 * 94 / 190**2), rel=1e-5
    )


@pytest.mark.parametrize(
    ("study", "status", "expected_message"),
    [
        (build_table_study(X), "invalid_request", "the study's predictors are 'x'"),
        (build_table_study(TREAT | {"sd": -1}), "invalid_request", "/coefficients/0/sd: "),
        (build_table_study(TREAT | {"estimate": 1e50, "proportion": None, "sd": 1e50}), "invalid_request", "too large"),
        (ARM_SIZES | {"events_treated": 0, "events_control": 0}, "constant_outcome", "No observation"),
        (ARM_SIZES | {"events_treated": 96, "events_control": 94}, "constant_outcome", "Every observation"),
        (ARM_SIZES | {"events_treated": 97, "events_control": 9}, "invalid_request", "n_treated is only 96"),
        (ARM_SIZES | {"events_treated": 0.4, "events_control": 0.3}, "invalid_request", "/events_treated: "),
        (ARM_SIZES | MEANS | {"sd_control": None}, "invalid_request", "lacks sd_control."),
        (MEANS | {"n_treated": 1, "n_control": 1}, "invalid_request", "at least 2 observations per arm"),
        (
            ARM_SIZES | MEANS | {"mean_treated": 1e50, "sd_treated": 1e-9, "sd_control": 1e-9},
            "invalid_request",
            "large",
        ),
        (ODDS_RATIO | {"odds_ratio_conf_high": 28.1}, "invalid_request", "is asymmetric"),
        (ARM_SIZES, "invalid_request", "gives no effect"),
    ],
)
def test_invalid_study_is_reported_by_status(study, status, expected_message):
    valid_study = build_table_study(TREAT, event_rate=0.2)
    valid_effect, failed_effect = ystd.studies([valid_study, study | {"label": 2, "labels": {"year": 2003}}]).effects
    assert valid_effect == compute_study_effect(**valid_study)
    assert (failed_effect.label, failed_effect.labels, failed_effect.status, failed_effect.smd) == (
        "2",
        {"year": 2003},
        status,
        None,
    )
    assert expected_message in failed_effect.message


def test_unlabelled_study_is_reported_as_invalid():
    effects = ystd.studies([{"term": "t"}, 5, build_table_study(TREAT)]).effects
    assert [(row.label, row.status) for row in effects[:2]] == [("", "invalid_request")] * 2


def test_no_usable_study_raises_single_error():
    error = catch_ystd_error(ystd.studies, [build_table_study(X), {"label": "B"}])
    assert (error.code, [pointer for pointer, _ in error.errors]) == ("invalid_request", ["/studies/0", "/studies/1"])
    assert "'B': The study gives no effect" in error.detail


def test_pooled_effect_matches_metafor():
    result = ystd.studies(build_single_term_studies([0.1, 0.9, 0.4, -0.2, 1.4], [0.1, 0.3, 0.2, 0.25, 0.5]), pool=True)
    # Expected values are from rma(method = "PM", test = "adhoc") and predict(); I² is computed from Q.
    expected = {"k": 5, "estimate": 0.23720015, "std_error": 0.14494128, "conf_low": -0.16522134}
    expected |= {"conf_high": 0.63962165, "p_value": 0.17707056, "tau2": 0.08232620, "q": 15.7555587}
    expected |= {"q_p_value": 0.00336533, "i2": 1 - 4 / 15.7555587}
    expected |= {"prediction_low": -0.65530569, "prediction_high": 1.12970600}
    assert result.pooled.model_dump() == approx(expected, rel=1e-5)
    assert get_field_values(result.effects, "weight") == approx(
        [0.2460935, 0.1915337, 0.2223425, 0.2073348, 0.1326956], rel=1e-5
    )


def test_identical_studies_use_wald_standard_error():
    pooled = ystd.studies(build_single_term_studies([0.5] * 4, [0.2] * 4), pool=True, conf_level=0.9).pooled
    assert (pooled.tau2, pooled.i2, pooled.q_p_value) == (0, 0, approx(1))
    assert pooled.std_error == approx(0.1 / LOGISTIC_VARIANCE**0.5)
    assert (pooled.conf_high - pooled.estimate) / pooled.std_error == approx(2.353363)


@pytest.mark.parametrize(("k", "scale"), [(2, 1), (3000, 1), (10, 1e-9)])
def test_tau2_solves_paule_mandel_equation(k, scale):
    rng = np.random.default_rng(k)
    result = ystd.studies(build_single_term_studies(rng.normal(size=k), scale * rng.uniform(0.01, 0.1, k)), pool=True)
    smd = get_field_values(result.effects, "smd")
    weights = 1 / (get_field_values(result.effects, "smd_se") ** 2 + result.pooled.tau2)
    assert weights @ (smd - np.average(smd, weights=weights)) ** 2 == approx(k - 1, rel=1e-5)


def test_study_without_standard_error_is_excluded_with_warning():
    study_without_se = build_table_study(TREAT | {"std_error": None}, label="Bare")
    result = ystd.studies([*build_single_term_studies([0.2, 0.5], [0.1, 0.1]), study_without_se], pool=True)
    assert (result.pooled.k, result.effects[2].weight, "'Bare'" in result.warnings[0].message) == (2, None, True)
    result = ystd.studies([build_table_study(TREAT), study_without_se], pool=True)
    assert (result.pooled, get_warning_codes(result)) == (None, {"no_common_effect"})
