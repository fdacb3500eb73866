"""Marginal effects, predictions and diagnostics, against direct computation with numerical gradients."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_fprime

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

FORMULA = "y ~ treat + x + site + I(x^2) + log(age) + I(sqrt(age) / (3 + z^2)) + treat:x + x:site"


class ReferenceModel:
    """An independent implementation of `FORMULA`, evaluated at ystd's parameter estimates."""

    def __init__(self, link, options):
        self.frame = frame = simulate_observations(4, 1500)
        self.distribution = {"logit": stats.logistic, "probit": stats.norm}[link]
        self.has_unequal_variance = "variance_by" in options
        self.options = options | {"link": link}
        self.result = self.fit_model(include=["marginal_effects"])
        rows = [*self.result.coefficients, *(self.result.variance_coefficients or ())]
        self.theta = get_field_values(rows, "estimate")
        self.weights = (
            (frame.weight / frame.weight.mean()).values if "sampling_weight" in options else np.ones(len(frame))
        )
        p = self.distribution.cdf(self.compute_scaled_predictor(self.theta, frame))
        jacobian = approx_fprime(
            self.theta, lambda theta: self.distribution.cdf(self.compute_scaled_predictor(theta, frame)), centered=True
        )
        self.scores = jacobian * (self.weights * (frame.y.values - p) / (p * (1 - p)))[:, None]
        self.covariance = np.linalg.inv(jacobian.T * (self.weights / (p * (1 - p))) @ jacobian)
        self.critical_value = stats.norm.ppf(0.975)
        if "cluster" in options:
            cluster_influence = pd.DataFrame(self.scores).groupby(frame.school).sum().values @ self.covariance
            self.covariance = cluster_influence.T @ cluster_influence * 30 / 29
            self.critical_value = stats.t.ppf(0.975, 29)

    def fit_model(self, **extra_options):
        return ystd.fit(self.frame, FORMULA, **self.options, **extra_options)

    def compute_eta(self, theta, frame):
        is_site_b = frame.site == "b"
        is_site_c = frame.site == "c"
        columns = [
            frame.x * 0 + 1,
            frame.treat,
            frame.x,
            is_site_b,
            is_site_c,
            frame.x**2,
            np.log(frame.age),
            np.sqrt(frame.age) / (3 + frame.z**2),
            frame.treat * frame.x,
        ]
        return np.column_stack([*columns, frame.x * is_site_b, frame.x * is_site_c]) @ theta[:11]

    def compute_scaled_predictor(self, theta, frame):
        return self.compute_eta(theta, frame) / (
            np.exp(theta[11] * frame.treat.values) if self.has_unequal_variance else 1
        )

    def compute_mean_risk(self, theta, **settings):
        return np.average(
            self.distribution.cdf(self.compute_scaled_predictor(theta, self.frame.assign(**settings))),
            weights=self.weights,
        )

    def apply_delta_method(self, function):
        gradient = approx_fprime(self.theta, function, epsilon=1e-4, centered=True).ravel()
        return function(self.theta), np.sqrt(gradient @ self.covariance @ gradient)


FIT_OPTIONS = [
    {},
    {"cluster": "school", "sampling_weight": "weight", "cluster_method": "cr1"},
    {"variance_by": "treat"},
    {"variance_by": "treat", "cluster": "school", "cluster_method": "cr1"},
]


@pytest.fixture(scope="module", params=[(link, options) for link in LINKS for options in FIT_OPTIONS], ids=str)
def reference_model(request):
    return ReferenceModel(*request.param)


def test_estimate_solves_score_equations(reference_model):
    assert reference_model.scores.sum(0) == approx(0, abs=1e-4)
    assert get_field_values(reference_model.result.coefficients, "std_error") == approx(
        np.sqrt(reference_model.covariance.diagonal()[:11]), rel=1e-5
    )


def test_marginal_effects_match_delta_method(reference_model):
    rows = {(row.variable, row.contrast): row for row in reference_model.result.marginal_effects}
    assert list(rows) == [
        ("treat", "1 - 0"),
        ("x", "dY/dX"),
        ("site", "b - a"),
        ("site", "c - a"),
        ("age", "dY/dX"),
        ("z", "dY/dX"),
    ]
    for name in ("x", "age", "z"):
        up, down = ({name: reference_model.frame[name] + step} for step in (1e-4, -1e-4))
        expected = reference_model.apply_delta_method(
            lambda theta, up=up, down=down: (
                (reference_model.compute_mean_risk(theta, **up) - reference_model.compute_mean_risk(theta, **down))
                / 2e-4
            )
        )
        assert (rows[name, "dY/dX"].estimate, rows[name, "dY/dX"].std_error) == approx(expected, rel=1e-4)
    for name, level, baseline in (("treat", 1, 0), ("site", "c", "a")):
        row = rows[name, f"{level} - {baseline}"]
        level = {name: level}
        baseline = {name: baseline}
        expected = reference_model.apply_delta_method(
            lambda theta, level=level, baseline=baseline: (
                reference_model.compute_mean_risk(theta, **level) - reference_model.compute_mean_risk(theta, **baseline)
            )
        )
        assert (row.estimate, row.std_error) == approx(expected, rel=1e-5)
        log_ratio, se = reference_model.apply_delta_method(
            lambda theta, level=level, baseline=baseline: np.log(
                reference_model.compute_mean_risk(theta, **level) / reference_model.compute_mean_risk(theta, **baseline)
            )
        )
        assert (row.risk_ratio, row.risk_ratio_conf_low) == approx(
            np.exp([log_ratio, log_ratio - reference_model.critical_value * se]), rel=1e-5
        )
        assert row.s_value == approx(-np.log2(row.p_value))


def test_averaged_predictions_and_contrasts_match_delta_method(reference_model):
    result = reference_model.fit_model(predict={"at": {"treat": [0, 1], "x": [-1, 0.5]}})
    points = [{"treat": t, "x": x} for t in (0, 1) for x in (-1, 0.5)]
    assert [row.at for row in result.predictions] == points
    last_prediction = result.predictions[-1]
    contrast = result.prediction_contrasts[-1]
    assert (last_prediction.estimate, last_prediction.std_error) == approx(
        reference_model.apply_delta_method(lambda t: reference_model.compute_mean_risk(t, **points[-1])), rel=1e-5
    )
    scaled_predictor, se = reference_model.apply_delta_method(
        lambda t: reference_model.distribution.ppf(reference_model.compute_mean_risk(t, **points[-1]))
    )
    assert last_prediction.conf_low == approx(
        reference_model.distribution.cdf(scaled_predictor - reference_model.critical_value * se), rel=1e-5
    )

    def compute_risks(theta):
        return np.array([reference_model.compute_mean_risk(theta, **points[i]) for i in (0, -1)])

    assert (contrast.at, contrast.versus) == (points[-1], points[0])
    assert (contrast.difference, contrast.difference_se) == approx(
        reference_model.apply_delta_method(lambda t: np.diff(compute_risks(t))[0]), rel=1e-5
    )
    ratio = reference_model.apply_delta_method(lambda t: np.exp(np.diff(stats.logistic.ppf(compute_risks(t))))[0])
    assert (contrast.odds_ratio, contrast.odds_ratio_se) == approx(ratio, rel=1e-5)


def test_predictions_at_means_match_delta_method(reference_model):
    row = reference_model.fit_model(predict={"at": {"treat": 1}, "others": "means"}).predictions[0]
    means = {
        name: np.average(reference_model.frame[name], weights=reference_model.weights) for name in ("x", "age", "z")
    }
    grid = pd.DataFrame({"site": ["a", "b", "c"], "treat": 1, **means})
    assert (row.estimate, row.std_error) == approx(
        reference_model.apply_delta_method(
            lambda theta: reference_model.distribution.cdf(reference_model.compute_scaled_predictor(theta, grid).mean())
        ),
        rel=1e-5,
    )


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("options", [FIT_OPTIONS[0], FIT_OPTIONS[2]], ids=str)
def test_y_std_standard_error_matches_numerical_gradient(link, options):
    direct = ReferenceModel(link, options)
    frame = direct.frame
    n = len(direct.frame)
    link_variance = LOGISTIC_VARIANCE if link == "logit" else 1

    def compute_variance_contributions(theta):
        eta = direct.compute_eta(theta, frame)
        residual_variance = link_variance * (
            np.exp(2 * theta[11] * frame.treat.values) if direct.has_unequal_variance else 1
        )
        return np.var(eta, ddof=1) + np.mean(residual_variance), (eta - eta.mean()) ** 2 + residual_variance

    y_std, se = direct.apply_delta_method(lambda theta: theta[2] / np.sqrt(compute_variance_contributions(theta)[0]))
    total_variance, row_contributions = compute_variance_contributions(direct.theta)
    row = get_coefficient(direct.result, "x")
    assert (row.y_std, row.y_std_se) == approx(
        (y_std, np.sqrt(se**2 + (y_std / 2 / total_variance) ** 2 * row_contributions.var() / n)), rel=1e-5
    )


def test_continuous_marginal_effects_match_statsmodels():
    frame = simulate_observations()
    expected = fit_reference_glm(frame, "y ~ x + z").get_margeff()
    actual = ystd.fit(frame, "y ~ x + z", include="marginal_effects").marginal_effects
    assert get_field_values(actual, "estimate") == approx(expected.margeff)
    assert get_field_values(actual, "std_error") == approx(expected.margeff_se, rel=1e-5)


def test_threshold_indicator_has_separate_marginal_effect():
    frame = simulate_observations().assign(old=lambda df: df.age > 40)
    indicator_effects, dummy_effects = (
        ystd.fit(frame, f"y ~ x * {predictor}", include="marginal_effects").marginal_effects
        for predictor in ("I(age > 40)", "old")
    )
    assert [(row.variable, row.contrast) for row in indicator_effects] == [("x", "dY/dX"), ("I(age > 40)", "1 - 0")]
    assert get_field_values(indicator_effects, "std_error") == approx(get_field_values(dummy_effects, "std_error"))


def test_prediction_grid_expands_defaults_and_rejects_invalid_values():
    frame = simulate_observations()
    rows = ystd.fit(frame, "y ~ site + log(age)", predict={"at": {"site": None, "AGE": None}}).predictions
    assert len(rows) == 75
    assert (rows[0].at, rows[-1].at) == ({"site": "a", "age": frame.age.min()}, {"site": "c", "age": frame.age.max()})
    for at, expected_message in (
        ({"site": ["q"]}, "'q'"),
        ({"z": [1]}, "'z'"),
        ({"age": ["old"]}, "'old'"),
        ({"age": [-1]}, "undefined"),
    ):
        error = catch_ystd_error(ystd.fit, frame, "y ~ site + log(age)", predict={"at": at})
        assert (error.code, expected_message in error.detail) == ("invalid_request", True)


@pytest.mark.parametrize("link", LINKS)
def test_diagnostics_match_direct_computation(link):
    frame = simulate_observations(n=400)
    formula = "y ~ treat + x + z"
    diagnostics = ystd.fit(frame, formula, link=link, include="diagnostics").diagnostics
    reference = fit_reference_glm(frame, formula, link)
    p = reference.fittedvalues.values
    y = frame.y.values
    assert diagnostics.auc == approx(stats.mannwhitneyu(p[y == 1], p[y == 0]).statistic / y.sum() / (1 - y).sum())
    covariance = reference.cov_params().values[1:, 1:]
    assert get_field_values(diagnostics.collinearity, "vif") == approx(
        np.linalg.inv(covariance).diagonal() * covariance.diagonal()
    )

    bins = np.argsort(p).reshape(20, 20)
    assert get_field_values(diagnostics.binned_residuals, "n") == approx(20)
    assert get_field_values(diagnostics.binned_residuals, "predicted") == approx(p[bins].mean(1))
    assert get_field_values(diagnostics.binned_residuals, "residual") == approx((y - p)[bins].mean(1), abs=1e-8)
    bound = 1.96 * np.sqrt((p * (1 - p))[bins].sum(1)) / 20
    assert get_field_values(diagnostics.binned_residuals, "bound") == approx(bound)
    assert [row.outside for row in diagnostics.binned_residuals] == list(abs((y - p)[bins].mean(1)) > bound)

    def compute_score_statistic(added_column):
        return reference.model.score_test(
            reference.params.values, exog_extra=np.asarray(added_column)[:, None], observed=False
        )[0].item()

    assert [(row.variable, row.statistic) for row in diagnostics.linearity] == [
        (variable, approx(compute_score_statistic(frame[variable] ** 2), rel=1e-5)) for variable in "xz"
    ]
    (row,) = diagnostics.equal_variance
    assert (row.variable, row.df) == ("treat", 1)
    assert row.statistic == approx(
        compute_score_statistic(frame.treat * (reference.model.exog @ reference.params)), rel=1e-5
    )


def test_redundant_score_test_has_null_p_value():
    diagnostics = ystd.fit(simulate_observations(), "y ~ treat * (x + I(x^2))", include="diagnostics").diagnostics
    assert (diagnostics.linearity[0].p_value, diagnostics.equal_variance[0].p_value) == (None, None)


def test_clustered_score_test_has_nominal_type_i_error():
    rng = np.random.default_rng(0)
    school = np.repeat(np.arange(40), 20)
    p_values = []
    for _ in range(300):
        x = rng.normal(size=40)[school]
        sample = {"x": x, "school": school, "y": 0.5 * x + rng.normal(size=40)[school] + rng.normal(size=800) > 0}
        diagnostics = ystd.fit(sample, "y ~ x", link="probit", cluster="school", include="diagnostics").diagnostics
        p_values.append(diagnostics.linearity[0].p_value)
    assert 0.01 <= np.mean(np.array(p_values) < 0.05) < 0.09


@pytest.mark.parametrize("ratio", [0.1, 0.5, 1, 2, 20])
def test_sensitivity_matches_closed_form(ratio):
    table = {"arm": ["a", "b"], "e": [30, 50], "n": [100, 100]}
    (row,) = ystd.fit(table, "e ~ arm", trials="n", sensitivity={"variable": "arm", "sd_ratios": ratio}).sensitivity

    def compute_y_std(logits):
        b = ratio * logits[1] - logits[0]
        return b / np.sqrt(b * b / 4 * 200 / 199 + LOGISTIC_VARIANCE * (1 + ratio**2) / 2)

    logits = stats.logistic.ppf([0.3, 0.5])
    assert (row.term, row.y_std) == ("arm[b]", approx(compute_y_std(logits)))
    expected_se = np.linalg.norm(optimize.approx_fprime(logits, compute_y_std) / np.sqrt([21, 25]))
    assert row.y_std_se == approx(expected_se, rel=0.03)


@pytest.mark.parametrize(
    ("formula", "options", "code"),
    [
        ("y ~ treat", {"variance_by": "treat"}, "not_identified"),
        ("y ~ treat * x", {"variance_by": "treat"}, "not_identified"),
        ("y ~ treat + x + copy", {"variance_by": "treat"}, "separation"),
        ("y ~ treat + copy", {"sensitivity": {"variable": "treat", "sd_ratios": 2}}, "separation"),
        ("y ~ treat + x", {"variance_by": "x"}, "invalid_request"),
        ("y ~ treat + x", {"variance_by": "treat", "estimator": "firth"}, "invalid_request"),
        ("y ~ treat + x", {"variance_by": "treat", "intervals": "profile"}, "invalid_request"),
        ("y ~ site + x", {"sensitivity": {"variable": "site", "sd_ratios": 2}}, "invalid_request"),
    ],
)
def test_unequal_variance_rejects_invalid_models(formula, options, code):
    assert (
        catch_ystd_error(
            ystd.fit, simulate_observations().assign(copy=lambda df: df.y * (df.age > 30)), formula, **options
        ).code
        == code
    )


def test_weak_predictor_triggers_weak_identification_warning():
    result = ystd.fit(simulate_observations(), "y ~ treat + age", variance_by="treat")
    assert "weakly_identified" in {warning.code for warning in result.warnings}
    assert (result.model.test.df, get_coefficient(result, "treat").odds_ratio) == (3, None)
