"""Warnings and handling for empty cells, outliers, separation and overdispersion."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import ystd
from samples import (
    LINKS,
    LOGISTIC_VARIANCE,
    catch_ystd_error,
    fit_reference_glm,
    get_coefficient,
    get_field_values,
    get_warning_codes,
    simulate_observations,
)

TABLE = {"a": list("pppqq"), "b": list("uvwuv"), "e": [10, 20, 30, 25, 22], "n": [60] * 5}


def get_warning_message(result, code):
    return next(warning.message for warning in result.warnings if warning.code == code)


@pytest.mark.parametrize("options", [{}, {"robust": True}, {"intervals": "profile"}, {"estimator": "firth"}], ids=str)
def test_empty_interaction_cell_is_aliased(options):
    sections = {"include": ["marginal_effects", "term_tests", "diagnostics"], "predict": {"at": {"a": None, "b": None}}}
    result = ystd.fit(TABLE, "e ~ a * b", trials="n", **sections, **options)
    expected = ystd.fit(TABLE, 'e ~ a + b + I(a == "q" & b == "v")', trials="n", **options)
    for field in ("estimate", "conf_low", "y_std_se"):
        assert get_field_values(result.coefficients[1:-1], field) == approx(
            get_field_values(expected.coefficients[1:], field)
        )
    assert (result.model.aic, result.model.test.p_value) == approx((expected.model.aic, expected.model.test.p_value))
    assert (result.coefficients[-1].estimate, "'a[q]:b[w]'" in get_warning_message(result, "aliased")) == (None, True)
    assert [row.estimate is None for row in result.predictions] == [False] * 5 + [True]
    assert [row.estimate is None for row in result.marginal_effects] == [True, False, True]
    assert [(row.term, row.df) for row in result.term_tests] == [("b", 2), ("a:b", 1)]
    assert ystd.compare(TABLE, ["e ~ a + b", "e ~ a * b"], trials="n", **options).tests[0].df == 1


def test_empty_reference_cell_error_suggests_valid_reference():
    assert (
        "Set reference to 'p' for 'a'."
        in catch_ystd_error(ystd.fit, TABLE, "e ~ a * b", trials="n", reference={"a": "q"}).detail
    )
    assert (
        "Set reference to 'u' for 'b'."
        in catch_ystd_error(ystd.fit, TABLE, "e ~ a * b", trials="n", reference={"b": "w"}).detail
    )


@pytest.mark.parametrize("link", LINKS)
def test_firth_mean_probability_equals_event_rate(link):
    frame = simulate_observations(n=1500).assign(y=lambda df: (df.index % 80 == 0) * 1)
    result = ystd.fit(
        frame, "y ~ factor(school) + treat", link=link, predict={"at": {"treat": None}}, include="diagnostics"
    )
    bins = result.diagnostics.binned_residuals
    event_rate = frame.y.mean()
    assert (
        result.model.estimator,
        np.average(get_field_values(bins, "predicted"), weights=get_field_values(bins, "n")),
    ) == (
        "firth",
        approx(event_rate),
    )
    assert get_field_values(result.predictions, "estimate").mean() == approx(event_rate, rel=0.1)


def test_separation_warning_reports_sd_without_separated_rows():
    frame = simulate_observations(n=3000).assign(y=lambda df: df.y * (df.site != "c"))
    result, unseparated_result = (
        ystd.fit(frame, "y ~ treat + site"),
        ystd.fit(frame.query("site != 'c'"), "y ~ treat + site"),
    )
    assert f"and {unseparated_result.sd_ystar:.3g} without the separated rows" in get_warning_message(
        result, "separation"
    )


def test_influential_rows_warning_reports_winsorized_sd():
    frame = simulate_observations()
    frame.loc[frame.nlargest(5, "x").index, ["x", "y"]] = 25, 1
    result = ystd.fit(frame, "y ~ x")
    winsorized_eta = (
        frame.x.clip(*np.quantile(frame.x, [0.02, 0.98], method="inverted_cdf")) * get_coefficient(result, "x").estimate
    )
    assert f"would be {np.sqrt(winsorized_eta.var() + LOGISTIC_VARIANCE):.3g}," in get_warning_message(
        result, "influential_rows"
    )
    assert "influential_rows" not in get_warning_codes(
        ystd.fit(simulate_observations().assign(y=lambda df: df.x + df.z / 9 > 0), "y ~ x")
    )


def test_overdispersion_warning_reports_pearson_dispersion():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"t": np.arange(40) % 2, "n": 80, "e": rng.binomial(80, rng.beta(8, 8, 40))})
    reference = fit_reference_glm(table.assign(f=table.n - table.e), "e + f ~ t")
    assert f"{reference.pearson_chi2 / 38:.3g} times" in get_warning_message(
        ystd.fit(table, "e ~ t", trials="n"), "overdispersion"
    )
    assert get_warning_codes(ystd.fit(table, "e ~ t", trials="n", cluster=".row")) == set()
    assert get_warning_codes(ystd.fit(table.assign(e=rng.binomial(80, 0.5, 40)), "e ~ t", trials="n")) == set()


def test_report_includes_normal_scale_only_for_rare_outcome():
    rare, frequent = (
        ystd.fit({"t": [0, 1], "e": [event_count, event_count + 30], "n": [2000] * 2}, "e ~ t", trials="n")
        for event_count in (40, 400)
    )
    assert ["If it is normal" in ystd.render(result, "markdown") for result in (rare, frequent)] == [True, False]


def test_segment_risk_difference_is_null_with_empty_cell():
    frame = (
        simulate_observations(n=2000)
        .assign(old=lambda df: df.age > 40)
        .query("not (old and treat == 1 and site == 'c')")
    )
    young, old = ystd.segments(frame, "y ~ treat * site", "old", term="treat").effects
    assert (young.risk_difference is None, old.risk_difference is None, old.estimate is None) == (False, True, False)
