"""Nested model tests, the Karlson-Holm-Breen (KHB) decomposition and the change in `y_std`."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import ystd
from samples import (
    LINKS,
    assert_results_match,
    catch_ystd_error,
    fit_reference_glm,
    get_warning_codes,
    simulate_aggregated_data,
    simulate_observations,
)

FORMULAS = ["y ~ treat", "y ~ treat + z + x"]


@pytest.mark.parametrize("link", LINKS)
def test_khb_decomposition_matches_residualized_refit(link):
    frame = simulate_observations()
    result = ystd.compare(frame, FORMULAS, link=link)
    reduced, full = (fit_reference_glm(frame, formula, link) for formula in FORMULAS)
    residualized = frame.assign(**{name: smf.ols(f"{name} ~ treat", frame).fit().resid for name in "zx"})
    rescaled = fit_reference_glm(residualized, FORMULAS[1], link).params.treat
    (change,) = result.changes
    (test,) = result.tests
    assert (change.rescaling, change.confounding) == approx(
        (rescaled - reduced.params.treat, full.params.treat - rescaled)
    )
    assert (test.statistic, test.df) == (approx(2 * (full.llf - reduced.llf)), 2)


def test_confounding_se_matches_sobel_for_one_added_term():
    frame = simulate_observations()
    (change,) = ystd.compare(frame, ["y ~ treat", "y ~ treat + z"]).changes
    full = fit_reference_glm(frame, "y ~ treat + z")
    mediator_model = smf.ols("z ~ treat", frame).fit(cov_type="HC2")
    assert change.confounding_se == approx(
        np.hypot(full.params.z * mediator_model.bse.treat, mediator_model.params.treat * full.bse.z)
    )


@pytest.mark.parametrize(
    "options", [{}, {"link": "probit", "sampling_weight": "weight"}, {"cluster": "school"}], ids=str
)
@pytest.mark.slow
def test_change_standard_errors_match_bootstrap(options):
    frame = simulate_observations(5, 1200).assign(school=np.arange(1200) // 12)
    rng = np.random.default_rng(0)
    (change,) = ystd.compare(frame, FORMULAS, **options).changes
    cluster_size = 12 if "cluster" in options else 1
    draws = []
    for _ in range(600):
        frequencies = np.repeat(
            rng.multinomial(1200 // cluster_size, np.full(1200 // cluster_size, cluster_size / 1200)), cluster_size
        )
        draws += ystd.compare({**frame, "times": frequencies}, FORMULAS, frequency="times", **options).changes
    bootstrap_sds = np.std([(draw.y_std_change, draw.confounding) for draw in draws], axis=0, ddof=1)
    print(np.array([change.y_std_change_se, change.confounding_se]) / bootstrap_sds)
    assert (change.y_std_change_se, change.confounding_se) == approx(bootstrap_sds, rel=0.1)


@pytest.mark.parametrize(
    "options",
    [{}, {"cluster": "school"}, {"sampling_weight": "weight", "cluster_method": "cr1"}, {"estimator": "firth"}],
    ids=str,
)
def test_aggregated_counts_match_individual_rows(options):
    rows, counts, _ = simulate_aggregated_data()
    assert_results_match(
        ystd.compare(counts, FORMULAS, trials="n", overdispersion="ignore", **options),
        ystd.compare(rows, FORMULAS, **options),
    )


def test_clustered_wald_test_of_one_term_matches_t_test():
    result = ystd.compare(simulate_observations(), ["y ~ treat", "y ~ treat + z"], cluster="school")
    assert (result.tests[0].method, result.tests[0].p_value) == (
        "wald",
        approx(result.models[1].coefficients[2].p_value),
    )


def test_nesting_is_determined_by_column_space():
    frame = simulate_observations().assign(grade=lambda df: df.school % 4)
    result = ystd.compare(frame, ["y ~ x + factor(grade)", "y ~ x + grade", "y ~ x + z"])
    assert [(test.reduced, test.full, test.df) for test in result.tests] == [(1, 0, 2), (1, 2, None)]
    assert get_warning_codes(result) == {"not_nested"}
    assert (result.changes[-1].confounding, result.changes[-1].y_std_change_se > 0) == (None, True)


def test_models_share_rows_and_estimator():
    frame = simulate_observations().assign(rare=lambda df: (df.y == 1) & (df.age > 58))
    frame.loc[:49, "z"] = np.nan
    result = ystd.compare(frame, ["y ~ treat", "y ~ treat + z + rare"])
    assert [(fit.model.n, fit.model.estimator) for fit in result.models] == [(550, "firth")] * 2
    assert get_warning_codes(result) == {"separation", "rows_dropped"}


def test_compare_rejects_different_outcomes_and_variance_by():
    assert "one outcome" in catch_ystd_error(ystd.compare, simulate_observations(), ["y ~ x", "treat ~ x"]).detail
    assert (
        "variance_by" in catch_ystd_error(ystd.compare, simulate_observations(), FORMULAS, variance_by="treat").detail
    )


@pytest.mark.parametrize("formulas", [["y ~ treat + age", "y ~ treat * age"], ["y ~ site:x", "y ~ x + site:x"]])
def test_added_interaction_triggers_conditional_effect_warning(formulas):
    assert get_warning_codes(ystd.compare(simulate_observations(), formulas)) == {"conditional_effect"}


@pytest.mark.parametrize("options", [{}, {"cluster": "school"}, {"absorb": "site"}], ids=str)
def test_y_std_confounding_uses_full_model_sd(options):
    result = ystd.compare(simulate_observations(n=2000), ["y ~ treat", "y ~ treat + z"], **options)
    (change,) = result.changes
    sd = result.models[1].sd_ystar
    assert change.y_std_confounding == approx(change.confounding / sd)
    assert change.y_std_confounding_se == approx(change.confounding_se / sd, rel=0.1)
    assert change.y_std_confounding_conf_low < change.y_std_confounding < change.y_std_confounding_conf_high < 0
    assert "more than chance would give" in ystd.render(result, "markdown")


def test_report_shows_no_confounding_in_large_trial_with_y_std_change():
    rng = np.random.default_rng(0)
    treat = np.arange(100_000) % 2
    x = np.repeat(rng.normal(size=50_000), 2)
    columns = {"treat": treat, "x": x, "y": treat + 2 * x + rng.logistic(size=len(x)) > 0.5}
    result = ystd.compare(columns, ["y ~ treat", "y ~ treat + x"])
    assert result.changes[0].y_std_change > 3 * result.changes[0].y_std_change_se
    assert "within chance" in ystd.render(result, "markdown")
