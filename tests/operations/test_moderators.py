"""The summary effect of a term in an interaction is evaluated at the moderators' means."""

import numpy as np
import pytest
from pytest import approx

import ystd
from samples import assert_results_match, fit_reference_glm, get_coefficient, simulate_observations

FRAME = simulate_observations(n=1500)
FIELDS = {"estimate", "p_value", "y_std", "y_std_se", "y_std_conf_low", "y_std_conf_high"}


def center_columns(frame):
    dummies = {f"is_{level}": (frame.site == level) - (frame.site == level).mean() for level in "bc"}
    return frame.assign(age=frame.age - frame.age.mean(), x=frame.x - frame.x.mean(), **dummies)


def assert_same_effect(row, expected, rel=1e-5):
    assert_results_match(row.model_dump(include=FIELDS), expected.model_dump(include=FIELDS), rel)


@pytest.mark.parametrize(
    ("terms", "centred_terms", "name"),
    [
        ("treat * age", "treat * age", "treat"),
        ("treat * age * x", "treat * age * x", "treat"),
        ("treat * site", "treat * (is_b + is_c)", "treat"),
        ("site * age", "site * age", "site[c]"),
        ("site + site:age", "site + site:age", "site[b]"),
        ("age + I(age^2)", "age + I(age^2)", "age"),
        ("treat + age + I(treat * age)", "treat * age", "treat"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"estimator": "firth"}, {"cluster": "school"}], ids=str)
def test_effect_at_means_matches_centred_fit(terms, centred_terms, name, options):
    result = ystd.fit(FRAME, f"y ~ {terms}", **options)
    row = next(row for row in result.effects_at_means if row.term == name)
    assert_same_effect(
        row, get_coefficient(ystd.fit(center_columns(FRAME), f"y ~ {centred_terms}", **options), name), 1e-4
    )


def test_segment_effect_uses_segment_means():
    frame = FRAME.assign(band=FRAME.age > 40)
    result = ystd.segments(frame, "y ~ treat * age", "band", term="treat")
    for effect, (_, subset) in zip(result.effects, frame.groupby("band"), strict=True):
        assert_same_effect(effect, get_coefficient(ystd.fit(center_columns(subset), "y ~ treat * age"), "treat"))
    centred = frame.assign(age=frame.age - frame.groupby("band").age.transform("mean"))
    assert result.common.estimate == approx(
        fit_reference_glm(centred, "y ~ treat + band * (age + treat:age) - band:treat").params.treat
    )


def test_common_effect_of_small_segments_is_evaluated_at_means():
    frame = FRAME.assign(group=FRAME.index // 10)
    results = (ystd.segments(data, "y ~ treat * age", "group", term="treat") for data in (frame, center_columns(frame)))
    assert_same_effect(*(result.common for result in results))


def build_table(frame):
    model = fit_reference_glm(frame, "y ~ treat * age")
    moments = [{"proportion": frame.treat.mean()}, {"mean": frame.age.mean(), "sd": frame.age.std()}, {}]
    coefficient_rows = [
        {"term": name, "estimate": model.params[name], "std_error": model.bse[name]} | row_moments
        for name, row_moments in zip(model.params.index[1:], moments, strict=True)
    ]
    return {"coefficients": coefficient_rows, "n": len(frame)}, model.cov_params().values[1:, 1:]


def test_study_effect_matches_centred_table():
    studies = []
    for frame in (FRAME, center_columns(FRAME)):
        table, covariance = build_table(frame)
        studies.append(table | {"label": "a", "term": "treat", "coefficient_covariance": covariance})
    uncentred, centred = ystd.studies(studies).effects
    assert_results_match(uncentred, centred, rel=1e-5)
    assert uncentred.estimate == approx(fit_reference_glm(center_columns(FRAME), "y ~ treat * age").params.treat)


def test_uncentred_study_without_covariance_is_not_pooled():
    frames = FRAME, center_columns(FRAME), center_columns(simulate_observations(1))
    studies = [build_table(frame)[0] | {"label": index, "term": "treat"} for index, frame in enumerate(frames)]
    result = ystd.studies(studies, pool=True)
    uncentred, centred, _ = result.effects
    assert (uncentred.smd, uncentred.smd_se, uncentred.weight) == (approx(centred.smd), None, None)
    assert result.pooled.k == 2
    for text in (uncentred.message, result.warnings[0].message, ystd.render(result, "markdown")):
        assert "coefficient" in text and "not centred" in text


def test_study_without_moderator_mean_fails_with_remedy():
    table, _ = build_table(FRAME)
    del table["coefficients"][1]["mean"]
    covariance = np.cov([FRAME.treat, FRAME.age, FRAME.treat * FRAME.age])
    with pytest.raises(ystd.YstdError, match="Send mean"):
        ystd.studies([table | {"label": "a", "term": "treat", "covariance": covariance}])


def test_report_headline_uses_effect_at_means():
    table, covariance = build_table(FRAME)
    fit = ystd.fit(FRAME, "y ~ treat * age")
    expected = fit.effects_at_means[0].y_std
    assert abs(expected - get_coefficient(fit, "treat").y_std) > 0.02
    comparison = ystd.compare(FRAME, ["y ~ treat", "y ~ treat * age"])
    for result in (fit, comparison, ystd.standardize(**table, coefficient_covariance=covariance)):
        assert f": {expected:.2f}" in ystd.render(result, "markdown").split("standard deviations")[0]


@pytest.mark.parametrize("moderator", ["site", "is_rare"])
def test_moderator_level_with_constant_term_is_excluded_from_means(moderator):
    frame = FRAME.assign(is_rare=FRAME.index == 0, band=FRAME.index % 2)
    frame.loc[0, ["site", "treat"]] = "rare", 0
    formula = f"y ~ treat * age + treat * {moderator}"
    expected = ystd.fit(frame[1:], formula.removesuffix(" + treat * is_rare")).effects_at_means[0].estimate
    assert ystd.fit(frame, formula).effects_at_means[0].estimate == approx(expected, abs=0.01)
    result = ystd.segments(frame, formula, "band", term="treat")
    assert [effect.status for effect in result.effects] == ["ok", "ok"]
    assert result.common.estimate == approx(expected, abs=0.02)


def test_added_interaction_is_not_reported_as_confounding():
    result = ystd.compare(FRAME, ["y ~ treat", "y ~ treat * age"])
    assert result.changes[0].y_std_confounding is None
    assert "This went from" not in ystd.render(result, "markdown")


def test_standardize_warns_when_effect_at_means_lacks_standard_error():
    result = ystd.standardize(**build_table(FRAME)[0])
    assert result.effects_at_means[0].std_error is None
    assert any("needs coefficient_covariance" in warning.message for warning in result.warnings)
