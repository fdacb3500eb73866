"""Per-segment effects match `fit` on that segment, and the common effect has valid coverage."""

import numpy as np
import pytest
from pytest import approx
from statsmodels.stats.multitest import multipletests

import ystd
from samples import (
    assert_results_match,
    catch_ystd_error,
    fit_reference_glm,
    get_coefficient,
    get_field_values,
    get_warning_codes,
    simulate_aggregated_data,
    simulate_observations,
    simulate_students,
)
from ystd.operations.subgroups import separate_slopes
from ystd.stats.diagnostics.score_tests import ScoreTester

FIELDS = ["estimate", "odds_ratio", "y_std", "y_std_se", "y_std_conf_low", "y_std_conf_high", "p_value"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"link": "probit"},
        {"cluster": "school"},
        {"sampling_weight": "weight"},
        {"intervals": "profile"},
        {"estimator": "firth"},
        {"variance_by": "treat"},
    ],
    ids=str,
)
def test_segment_effect_matches_fit_on_subset(options):
    frame = simulate_observations(n=3000).assign(band=lambda df: np.digitize(df.age, [23, 30, 38]))
    result = ystd.segments(frame, "y ~ treat + x + site", "band", **options)
    for effect, (band, subset) in zip(result.effects, frame.groupby("band"), strict=True):
        subset_fit = ystd.fit(subset, "y ~ treat + x + site", include="marginal_effects", **options)
        assert (effect.labels, effect.n, set(effect.warnings)) == (
            {"band": band},
            len(subset),
            get_warning_codes(subset_fit),
        )
        assert_results_match(
            *(
                {field: getattr(row, field) for field in FIELDS}
                for row in (effect, get_coefficient(subset_fit, "treat"))
            ),
            rel=1e-5,
        )
        marginal_effect = subset_fit.marginal_effects[0]
        assert (effect.risk_difference_conf_low, effect.risk_ratio_conf_high) == approx(
            (marginal_effect.conf_low, marginal_effect.risk_ratio_conf_high), rel=1e-5
        )
    # Without covariates there are no segment-specific slopes, and the common fit absorbs the segments.
    options.pop("variance_by", None)
    expected_common = get_coefficient(ystd.fit(frame, "y ~ treat", absorb="band", **options), "treat")
    assert_results_match(ystd.segments(frame, "y ~ treat", "band", **options).common, expected_common, rel=1e-5)


def test_heterogeneity_and_adjusted_p_values_match_statsmodels():
    frame = simulate_observations()
    result = ystd.segments(frame, "y ~ treat + x", "site", adjust="bh")
    common_model = fit_reference_glm(frame, "y ~ treat + x * site")
    # The correction for segment-specific parameters is about 2 / (observations per segment).
    added_columns = np.column_stack([frame.treat * (frame.site == level) for level in "bc"])
    statistic = common_model.model.score_test(common_model.params.values, exog_extra=added_columns)[0].item()
    assert (result.heterogeneity.statistic, result.heterogeneity.df) == (
        approx(statistic * (1 - 2 / 200), rel=0.002),
        2,
    )
    assert get_field_values(result.effects, "p_adjusted") == approx(
        multipletests(get_field_values(result.effects, "p_value"), method="fdr_bh")[1]
    )
    holm_effects = ystd.segments(frame, "y ~ x", "school").effects
    assert get_field_values(holm_effects, "p_adjusted") == approx(
        multipletests(get_field_values(holm_effects, "p_value"), method="holm")[1]
    )
    assert get_field_values(result.effects, "y_std_common") == approx(
        get_field_values(result.effects, "estimate") / result.common_sd_ystar
    )


def test_aggregated_counts_match_individual_rows():
    rows, counts, _ = simulate_aggregated_data()
    assert_results_match(
        ystd.segments(counts, "y ~ treat + x", ["site", "z"], trials="n", overdispersion="ignore"),
        ystd.segments(rows, "y ~ treat + x", ["site", "z"]),
    )


TABLE = {
    "country": ["DE", "DE", "FR", "FR", "IT", "IT", "PT"],
    "arm": list("ABABABA"),
    "buy": [30, 44, 10, 0, 0, 0, 5],
    "seen": [900, 895, 1000, 10, 20, 20, 70],
}


def test_failed_segments_are_reported_by_status():
    result = ystd.segments(TABLE, "buy ~ arm", "country", trials="seen")
    assert [effect.status for effect in result.effects] == ["ok", "ok", "constant_outcome", "collinear"]
    assert result.heterogeneity.df == 1
    ml_result = ystd.segments(TABLE, "buy ~ arm", "country", trials="seen", estimator="ml")
    assert (ml_result.effects[1].status, ml_result.common) == ("separation", result.common)


def test_separated_segment_risk_difference_uses_counts():
    effect = ystd.segments(TABLE, "buy ~ arm", "country", trials="seen").effects[1]
    assert (effect.estimate > 0, effect.risk_difference, effect.risk_ratio) == (True, approx(-0.01), None)
    # Newcombe's interval from Wilson's: 0 to 0.27753 for 0/10, and 0.005441 to 0.018309 for 10/1000.
    expected_high = -0.01 + np.hypot(0.27753, 0.01 - 0.005441)
    assert (effect.risk_difference_conf_low, effect.risk_difference_conf_high) == approx(
        (-0.018309, expected_high), rel=1e-4
    )


def test_covariate_constant_within_segment_is_dropped():
    frame = simulate_observations().assign(size=lambda df: df.site.map({"a": 1.1, "b": 2.3, "c": 7.0}))
    with_constants, without_constants = (
        ystd.segments(frame, f"y ~ treat + x{extra_terms}", "site") for extra_terms in (" + size + site", "")
    )
    assert_results_match(with_constants, without_constants, ignore=(".formula", ".reference.site"))


def test_segment_without_reference_level_is_collinear():
    frame = simulate_observations().assign(half=lambda df: df.age > 40).query("not (half and site == 'a')")
    assert "site[b]" in catch_ystd_error(ystd.segments, frame, "y ~ site", "half").detail
    effects = ystd.segments(frame, "y ~ site", "half", term="site[c]").effects
    assert [effect.status for effect in effects] == ["ok", "collinear"]
    assert "has 'a', the reference level of 'site'" in effects[1].message


def test_no_usable_segment_returns_result_without_common_effect():
    result = ystd.segments({"y": [0, 0, 1, 1], "t": [0, 1, 0, 1], "g": list("aabb")}, "y ~ t", "g")
    assert (result.common, get_warning_codes(result)) == (None, {"no_common_effect"})


@pytest.mark.slow
def test_common_interval_covers_zero_effect_in_sparse_holdouts():
    rng = np.random.default_rng(1)
    trials = np.tile([50, 450], 30)
    table = {"segment": np.repeat(np.arange(30), 2), "treat": np.tile([0, 1], 30), "seen": trials}
    rows = [
        ystd.segments(table | {"buy": rng.binomial(trials, 0.01)}, "buy ~ treat", "segment", trials="seen").common
        for _ in range(500)
    ]
    coverage = np.mean([row.y_std_conf_low <= 0 <= row.y_std_conf_high for row in rows])
    print(coverage)
    assert coverage >= 0.92


def test_risk_difference_stays_adjusted_with_separated_covariate():
    table = {
        "t": [0, 1, 0, 1, 0],
        "z": list("aabbc"),
        "y": [90, 8, 60, 500, 0],
        "n": [900, 100, 100, 900, 2],
        "s": [1] * 5,
    }
    (effect,) = ystd.segments(table, "y ~ t + z", "s", trials="n").effects
    assert (effect.estimator, effect.risk_difference) == ("firth", approx(-0.032, abs=0.001))


def test_risk_difference_is_per_unit_of_term():
    unscaled, scaled = (
        ystd.segments(simulate_observations(), f"y ~ {predictor}", "site").effects
        for predictor in ("age", "I(-age / 10)")
    )
    assert get_field_values(scaled, "risk_difference") == approx(-10 * get_field_values(unscaled, "risk_difference"))


def test_factor_nested_in_segments_matches_subset_fits():
    frame = simulate_observations(n=6000).assign(district=lambda df: df.school // 5)
    effects = ystd.segments(frame, "y ~ treat + factor(school)", "district").effects
    expected_rows = [
        get_coefficient(ystd.fit(subset, "y ~ treat + factor(school)"), "treat")
        for _, subset in frame.groupby("district")
    ]
    assert get_field_values(effects, "y_std_conf_low") == approx(get_field_values(expected_rows, "y_std_conf_low"))


@pytest.mark.parametrize("options", [{}, {"cluster": "school"}, {"absorb": "school"}, {"sampling_weight": "weight"}])
def test_smd_without_covariates_equals_logit_conversion(options):
    frame = simulate_observations(n=3000).assign(everybody=1)
    (effect,) = ystd.segments(frame, "y ~ site", "everybody", term="site[b]", **options).effects
    row = get_coefficient(ystd.fit(frame, "y ~ site", **options), "site[b]")
    expected = np.array([row.estimate, row.std_error, row.conf_low, row.conf_high]) * np.sqrt(3) / np.pi
    assert [effect.smd, effect.smd_se, effect.smd_conf_low, effect.smd_conf_high] == approx(expected)


@pytest.mark.parametrize("name", ["treat", "z"])
def test_smd_excludes_variance_explained_by_term(name):
    frame = simulate_observations(n=2000)
    effects = ystd.segments(frame, "y ~ treat + x + z", "site", term=name).effects
    for effect, (_, subset) in zip(effects, frame.groupby("site"), strict=True):
        model = fit_reference_glm(subset, "y ~ treat + x + z")
        eta = model.predict(which="linear")
        within_variance = eta.var(ddof=1) - np.cov(eta, subset[name])[0, 1] ** 2 / subset[name].var() + np.pi**2 / 3
        assert effect.smd == approx(model.params[name] / np.sqrt(within_variance))


@pytest.mark.parametrize("options", [{}, {"absorb": "school"}, {"link": "probit", "variance_by": "old"}], ids=str)
@pytest.mark.parametrize("outcome", ["y", "ordered(grade)"])
def test_blockwise_heterogeneity_test_matches_general_score_test(outcome, options, monkeypatch):
    frame = (
        simulate_students(n=3000)
        .assign(old=lambda df: df.age > 40, band=lambda df: df.school // 6)
        .query("band or site != 'c'")
    )
    request = {"outcomes": outcome, "treatment": "site", "covariates": "x + old", "by": "band"} | options
    monkeypatch.setattr(separate_slopes, "OBSERVATIONS_PER_PARAMETER", 10**6)
    (blockwise,) = ystd.experiment(frame, **request).heterogeneity
    monkeypatch.setattr(
        ScoreTester, "compute_segment_test", lambda self, added, _: self.compute_test(lambda index, cut: added)
    )
    (general,) = ystd.experiment(frame, **request).heterogeneity
    assert (blockwise.statistic, blockwise.df) == (approx(general.statistic, rel=1e-6), general.df)
