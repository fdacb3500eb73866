"""A factor with many small levels is absorbed, because one dummy per level would inflate the other coefficients."""

import pytest
from pytest import approx

import ystd
from samples import assert_results_match, catch_ystd_error, get_field_values, get_warning_codes, simulate_observations

FRAME = simulate_observations(n=600).assign(
    pair=lambda df: df.index // 2, band=lambda df: df.index // 200, item=lambda df: df.index % 100
)
FORMULA = "y ~ treat + x + factor(pair)"


def test_small_level_factor_matches_explicit_absorb():
    result, expected = ystd.fit(FRAME, FORMULA), ystd.fit(FRAME, "y ~ treat + x", absorb="pair")
    assert (result.coefficients, result.model.grouping) == (expected.coefficients, expected.model.grouping)
    assert get_warning_codes(result) == get_warning_codes(expected) | {"small_groups"}


def test_more_levels_than_the_column_limit_are_absorbed():
    assert ystd.fit(simulate_observations(n=6000).assign(pair=lambda df: df.index // 2), FORMULA).model.groups == 3000


@pytest.mark.parametrize(
    ("level_count", "level_size", "is_absorbed"), [(15, 10, True), (14, 10, False), (15, 11, False)]
)
def test_absorption_depends_on_level_count_and_size(level_count, level_size, is_absorbed):
    frame = simulate_observations(n=level_count * level_size).assign(pair=lambda df: df.index // level_size)
    assert (ystd.fit(frame, FORMULA).model.grouping.absorb == "pair") == is_absorbed


def test_segments_experiment_and_compare_absorb_small_levels():
    segments = ystd.segments(FRAME, FORMULA, "band")
    assert segments.effects == ystd.segments(FRAME, "y ~ treat + x", "band", absorb="pair").effects
    experiment = ystd.experiment(FRAME, "y", "treat", covariates="x + factor(pair)", by="band")
    assert get_field_values(experiment.effects[1:], "y_std") == approx(get_field_values(segments.effects, "y_std"))
    assert "small_groups" in get_warning_codes(segments) & get_warning_codes(experiment)
    comparison = ystd.compare(FRAME, ["y ~ treat + factor(pair)", FORMULA])
    assert_results_match(
        comparison.changes[0], ystd.compare(FRAME, ["y ~ treat", "y ~ treat + x"], absorb="pair").changes[0]
    )


def test_levels_small_within_segments_are_absorbed_per_segment():
    expected = ystd.segments(FRAME, "y ~ treat", "band", absorb="school").effects
    assert ystd.segments(FRAME, "y ~ treat + factor(school)", "band").effects == expected
    result = ystd.experiment(FRAME, "y", "treat", covariates="factor(school)", by="band")
    assert get_field_values(result.effects[1:], "y_std") == approx(get_field_values(expected, "y_std"))
    assert result.effects[0].y_std == approx(ystd.fit(FRAME, "y ~ treat + factor(school)").coefficients[1].y_std)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {"include": "marginal_effects"}),
        (FORMULA, {"link": "probit"}),
        (f"{FORMULA} + factor(item)", {}),
        (f"{FORMULA} + (1 | school)", {}),
    ],
)
def test_unsupported_combination_error_suggests_random_intercept(formula, options):
    assert "(1 | " in catch_ystd_error(ystd.fit, FRAME, formula, **options).detail


def test_compare_requires_absorbed_factor_in_every_formula():
    assert "in every formula" in catch_ystd_error(ystd.compare, FRAME, ["y ~ treat", FORMULA]).detail


def test_reported_factor_keeps_its_dummies():
    frame = simulate_observations(n=150).assign(arm=lambda df: df.index % 15)
    assert len(ystd.fit(frame, "y ~ factor(arm)").coefficients) == 15
    assert len(ystd.experiment(frame, "y", "arm", covariates="x").effects) == 14


def test_experiment_report_labels_within_group_sd():
    report = ystd.render(ystd.experiment(FRAME, "y", "treat", absorb="school"), "markdown")
    assert "SD within school" in report
    assert "Hedges" not in report


def test_factor_is_absorbed_as_only_term_or_with_explicit_absorb():
    expected = ystd.fit(FRAME, FORMULA).coefficients
    assert ystd.compare(FRAME, ["y ~ factor(pair)", FORMULA]).models[1].coefficients == expected
    assert ystd.fit(FRAME, FORMULA, absorb="pair").coefficients == expected
    assert "'pair' has 300 levels" in catch_ystd_error(ystd.fit, FRAME, FORMULA, link="probit").detail
