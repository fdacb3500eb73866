"""`standardize` on summary statistics, compared with closed forms and simulated moments."""

import numpy as np
import pytest
from pytest import approx
from scipy.linalg import block_diag
from scipy.optimize import approx_fprime

import ystd
from samples import (
    LOGISTIC_VARIANCE,
    assert_results_match,
    catch_ystd_error,
    get_coefficient,
    get_field_values,
    get_warning_codes,
)

TWO_PREDICTORS = [
    {"term": "treat", "estimate": 1.01, "variance": 0.25},
    {"term": "x2", "estimate": 2.01, "variance": 1},
]


def build_coefficient_rows(*rows):
    return [{"term": name, "estimate": b} | fields for name, b, fields in rows]


def test_sd_ystar_and_bounds_match_published_formula():
    result = ystd.standardize([{"term": "_cons", "estimate": -3, "std_error": 1}, *TWO_PREDICTORS])
    assert (result.sigma2_f, result.sd_ystar, result.sd_ystar_se) == (approx(4.295125), approx(2.75408662), None)
    sd_bounds = np.sqrt(np.array([2.01 - 0.505, 2.01 + 0.505]) ** 2 + LOGISTIC_VARIANCE)
    assert (result.sd_ystar_min, result.sd_ystar_max) == approx(sd_bounds)
    treat = get_coefficient(result, "treat")
    assert (treat.y_std, treat.y_std_min, treat.y_std_se) == (approx(0.36672775), approx(1.01 / sd_bounds[1]), None)
    assert (result.coefficients[0].y_std, result.coefficients[0].p_value) == (None, approx(0.0026998, rel=1e-4))


def test_perfect_correlation_attains_upper_sd_bound():
    result = ystd.standardize(TWO_PREDICTORS, correlation=[[1, 1], [1, 1]], n=100)
    assert result.sd_ystar == approx(ystd.standardize(TWO_PREDICTORS).sd_ystar_max)
    assert (result.variance_method, result.sd_ystar_min, result.sd_ystar_se) == ("covariance", None, None)


def test_standard_error_combines_coefficient_and_variance_uncertainty():
    result = ystd.standardize(
        build_coefficient_rows(("x", 2, {"sd": 1, "std_error": 0.1})), n=51, random_effect_variances=0.5
    )
    assert result.sigma2_f_se == approx(np.sqrt(0.4**2 + 2 * 16 / 50))
    total_variance = 4.5 + LOGISTIC_VARIANCE
    assert get_coefficient(result, "x").y_std_se == approx(
        np.hypot(0.1 * (total_variance - 4), np.sqrt(2 * 16 / 50)) / total_variance**1.5
    )


@pytest.mark.parametrize(
    "uncertainty",
    [
        {"std_error": 0.25},
        {"conf_low": np.log(2) - 0.489991, "conf_high": np.log(2) + 0.489991},
        {"odds_ratio_conf_low": 1.225264, "odds_ratio_conf_high": 3.264603},
        {"statistic": 2.772589},
        {"p_value": 0.005561236},
    ],
)
def test_standard_error_is_derived_from_each_uncertainty_format(uncertainty):
    (row,) = ystd.standardize(
        [{"term": "t", "odds_ratio": 2, "proportion": 0.5} | uncertainty], conf_level=0.8
    ).coefficients
    assert (row.estimate, row.std_error) == approx((np.log(2), 0.25), rel=1e-5)


def test_derived_term_moments_match_simulation():
    rng = np.random.default_rng(0)
    n = 1_000_000
    age = rng.normal(40, 10, n)
    year = rng.normal(2010, 3, n)
    t = rng.random(n) < 0.3
    race = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    table = [
        ("age", 0.3, {"mean": 40, "sd": 10}, age),
        ("year", 0.1, {"mean": 2010, "sd": 3}, year),
        ("t", -100, {"proportion": 0.3}, t),
        ("race[b:1]", 1, {"proportion": 0.3}, race == 1),
        ("race[c]", -1, {"proportion": 0.2}, race == 2),
        ("I(age^2)", -0.004, {"sd": 1}, age**2),
        ("I(age ** 3)", 1e-5, {}, age**3),
        ("year:t", 0.05, {}, t * year),
        ("t:race[c]", 2, {}, t * (race == 2)),
        ("race[b:1]:I(age^2)", 0.001, {}, (race == 1) * age**2),
    ]
    result = ystd.standardize(build_coefficient_rows(*(row[:3] for row in table)))
    assert result.sigma2_f == approx(np.var(sum(row[1] * row[3] for row in table)), rel=0.005)
    assert get_field_values(result.coefficients, "sd_x") == approx([row[3].std() for row in table], rel=0.005)
    assert get_warning_codes(result) == {"conditional_effect"}
    assert result.sd_ystar_min < result.sd_ystar < result.sd_ystar_max


@pytest.mark.parametrize(
    "square",
    [
        "I(age^2)",
        "age^2",
        "Age²",
        "c.age#c.age",
        "age * age",
        "age × age",
        "I(age*age)",
        "I(age^2.0)",
        "np.power(age, 2)",
    ],
)
def test_square_notations_are_equivalent(square):
    assert ystd.standardize(
        build_coefficient_rows(("age", 0.3, {"mean": 40, "sd": 10}), (square, -0.004, {}))
    ).sigma2_f == approx(0.36)


def test_explicit_reference_level_does_not_change_result():
    levels = build_coefficient_rows(("b", -1, {"proportion": 0.3}), ("c", -2, {"proportion": 0.5}))
    levels = [level | {"factor": "class", "std_error": 0.2} for level in levels]
    without_reference = ystd.standardize(levels)
    with_reference = ystd.standardize([{"term": "a", "factor": "class", "odds_ratio": 1, "proportion": 0.2}, *levels])
    assert without_reference.sigma2_f == approx(0.61)
    assert_results_match(get_coefficient(with_reference, "c"), get_coefficient(without_reference, "c"))


def test_rounded_odds_ratio_triggers_warning():
    zero_width_row = {
        "term": "balance",
        "odds_ratio": 1.01,
        "odds_ratio_conf_low": 1.01,
        "odds_ratio_conf_high": 1.01,
        "sd": 0.1,
    }
    assert (get_warning_codes(result := ystd.standardize([zero_width_row])), result.coefficients[0].y_std_se) == (
        {"rounding"},
        None,
    )
    assert get_warning_codes(ystd.standardize([{"term": "balance", "odds_ratio": 1.01, "sd": 484}])) == {"rounding"}
    assert get_warning_codes(
        ystd.standardize([{"term": "balance", "odds_ratio": 1.01042, "sd": 484}], event_rate=0.1)
    ) == {"unbalanced_outcome"}


@pytest.mark.parametrize(
    ("coefficients", "options", "expected_message"),
    [
        (build_coefficient_rows(("x", 1, {})), {}, "variance, sd or proportion"),
        (build_coefficient_rows(("x", 1, {"sd": 1, "variance": 1})), {}, "only one"),
        (build_coefficient_rows(("x", 1, {"sd": -1})), {}, "greater than 0"),
        (build_coefficient_rows(("x", float("nan"), {"sd": 1})), {}, "/coefficients/0/estimate"),
        (build_coefficient_rows(("x", True, {"sd": 1})), {}, "/coefficients/0/estimate"),
        (build_coefficient_rows(("x", 1e50, {"sd": 1e50})), {}, "too large"),
        (build_coefficient_rows(("x", 0.7, {"sd": 1, "conf_low": 1.2, "conf_high": 3.3})), {}, "odds_ratio_conf_low"),
        (build_coefficient_rows(("x", 1, {"sd": 1}), ("I(x^2)", 1, {"sd": 5})), {}, "mean"),
        (
            build_coefficient_rows(("g[a]", 1, {"proportion": 0.7}), ("g[b]", 1, {"proportion": 0.7})),
            {},
            "add up to 1.4",
        ),
        (build_coefficient_rows(("g[a]", 1, {"sd": 0.4}), ("g[b]", 1, {"sd": 0.4})), {}, "proportion"),
        ([{"term": "x", "odds_ratio": 2, "sd": 1}], {"link": "probit"}, "no odds ratios"),
        ([{"term": "x", "odds_ratio": 2.5, "sd": 1, "conf_low": 0.8, "conf_high": 7.8}], {}, "odds_ratio_conf_low"),
        (build_coefficient_rows(("x", 2.5, {"sd": 1, "conf_low": 0.8, "conf_high": 7.8})), {}, "odds_ratio_conf_low"),
        (build_coefficient_rows(("x", 1, {"sd": 1, "p_value": 0.0})), {}, "rounded to 0 gives no standard error"),
        (
            build_coefficient_rows(("x", 1, {"sd": 1, "mean": 45}), ("I((x - 45)^2)", 1, {"sd": 5})),
            {},
            "not understood",
        ),
        (TWO_PREDICTORS + TWO_PREDICTORS, {}, "twice"),
        (TWO_PREDICTORS, {"covariance": [[1]]}, "2 × 2"),
        (TWO_PREDICTORS, {"correlation": [[1, 0.5], [0, 1]]}, "symmetric"),
        (TWO_PREDICTORS, {"covariance": [[1, 3], [3, 1]]}, "semi-definite"),
        (TWO_PREDICTORS, {"lnk": "probit"}, "/lnk"),
    ],
)
def test_standardize_rejects_invalid_request(coefficients, options, expected_message):
    error = catch_ystd_error(ystd.standardize, coefficients, **options)
    assert (error.code, expected_message in error.detail) == ("invalid_request", True)


def test_derived_terms_accept_constants_and_bare_factor_names():
    age = ("age", 0.3, {"mean": 40, "sd": 10})
    male = ("sex[male]", 1, {"proportion": 0.5})
    for square in (("I(age^2/100)", -0.4, {}), ("I(0.5 * age^2)", -0.008, {})):
        assert ystd.standardize(build_coefficient_rows(age, square)).sigma2_f == approx(0.36)
    bare_name_variance, level_name_variance = (
        ystd.standardize(build_coefficient_rows(age, male, (name, 0.1, {}))).sigma2_f
        for name in ("age:sex", "age:sex[male]")
    )
    assert bare_name_variance == level_name_variance


def test_asymmetric_interval_and_zero_variance_coefficient_are_accepted():
    (row,) = ystd.standardize(
        build_coefficient_rows(("x", 3.1, {"sd": 1, "conf_low": 0.9, "conf_high": 8.0}))
    ).coefficients
    assert row.std_error == approx(7.1 / 2 / 1.959964)
    rows = ystd.standardize(TWO_PREDICTORS, coefficient_covariance=[[0.04, 0], [0, 0]]).coefficients
    assert (rows[0].std_error, rows[1].y_std_se) == (approx(0.2), None)


def test_standard_errors_match_full_matrix_delta_method():
    rng = np.random.default_rng(0)
    predictor_covariance, coefficient_covariance = (np.cov(rng.normal(size=(4, 9))) for _ in range(2))
    b = rng.normal(size=4)
    coefficient_covariance = coefficient_covariance / 50
    n = 200
    table = [{"term": f"v{i}", "estimate": estimate} for i, estimate in enumerate(b)]
    result = ystd.standardize(
        [{"term": "const", "estimate": 1}, *table],
        covariance=predictor_covariance,
        coefficient_covariance=coefficient_covariance,
        n=n,
    )

    def compute_y_std(parameters):
        return parameters[:4] / np.sqrt(
            parameters[:4] @ predictor_covariance @ parameters[:4] + parameters[4] + LOGISTIC_VARIANCE
        )

    jacobian = approx_fprime(np.append(b, 0), compute_y_std)
    joint_covariance = block_diag(coefficient_covariance, 2 * (b @ predictor_covariance @ b) ** 2 / (n - 1))
    assert get_field_values(result.coefficients[1:], "y_std_se") == approx(
        np.diag(jacobian @ joint_covariance @ jacobian.T) ** 0.5, rel=1e-5
    )


def test_result_and_report_include_inputs():
    levels = ("g[a]", 1, {"proportion": 0.31}), ("g[b]", 1, {"proportion": 0.2})
    table = build_coefficient_rows(("age", 0.3, {"mean": 40, "sd": 10}), ("agesq", -0.004, {}), *levels)
    result = ystd.standardize(table, n=1200, event_rate=0.4)
    assert (result.n, result.event_rate) == (1200, 0.4)
    assert [(row.mean_x, row.factor, row.product_of) for row in result.coefficients[:3]] == [
        (40, None, None),
        (None, None, ["age", "age"]),
        (0.31, "g", None),
    ]
    report = ystd.render(result, "markdown")
    expected_phrases = [
        "| age | predictor | 40.000 | 10.000 |",
        "age × age",
        "level of g | 0.310 | 0.462",
        "1,200",
        "kurtosis",
    ]
    assert [phrase for phrase in expected_phrases if phrase not in report] == []


def test_result_round_trips_through_json():
    coefficient_rows = [
        {"term": "(Intercept)", "estimate": -1},
        {"term": "age", "estimate": 1, "std_error": 1, "sd": 2, "mean": 3},
        {"term": "I(age^2)", "estimate": 0},
        {"term": "site[a]", "odds_ratio": 2, "proportion": 0.2},
        {"term": "site[b]", "odds_ratio": 3, "proportion": 0.3},
    ]
    result = ystd.standardize(coefficient_rows, event_rate=0.3, n=500)
    parsed = type(result).model_validate_json(serialized := result.model_dump_json())
    assert (parsed, parsed.model_dump_json()) == (result, serialized)
