"""Parsing of published coefficient rows: uncertainty formats, term names and rejection of typos."""

import numpy as np
import pytest
from pytest import approx

import ystd
from samples import catch_ystd_error, get_warning_codes, simulate_observations

AGE = {"term": "age", "estimate": 0.3, "mean": 40, "sd": 10}
TREAT = {"term": "treat", "estimate": 0.5, "proportion": 0.4, "std_error": 0.2}


def build_odds_ratio_fields(odds_ratio, conf_low, conf_high):
    return {"odds_ratio": odds_ratio, "odds_ratio_conf_low": conf_low, "odds_ratio_conf_high": conf_high}


def build_table_with_age(name, estimate=-0.004, **fields):
    return [AGE, {"term": name, "estimate": estimate} | fields]


@pytest.mark.parametrize(
    ("coefficient_row", "field", "expected_message"),
    [
        (build_odds_ratio_fields(2, 1.45, 27.6), "odds_ratio_conf_high", "is asymmetric"),
        (build_odds_ratio_fields(2, 0.145, 2.76), "odds_ratio_conf_low", "is asymmetric"),
        ({"estimate": -0.5, "conf_low": -7.0, "conf_high": -0.3}, "conf_low", "is asymmetric"),
        (build_odds_ratio_fields(2.1, 3.04, 1.45), "odds_ratio_conf_low", "swapped"),
        ({"estimate": 0.5, "conf_low": 0.9, "conf_high": 0.1}, "conf_low", "swapped"),
        ({"estimate": 0.5, "conf_low": -0.9, "conf_high": -0.1}, "estimate", "not inside its interval"),
        (build_odds_ratio_fields(0.21, 1.45, 3.04), "odds_ratio", "not inside its interval"),
        ({"estimate": 2.1, "odds_ratio_conf_low": 1.45, "odds_ratio_conf_high": 3.04}, "estimate", "go in odds_ratio"),
        ({"odds_ratio": 2.1, "conf_low": 1.45, "conf_high": 3.04}, "conf_low", "an odds ratio's interval"),
        ({"estimate": 0.5, "conf_low": 0.1}, "conf_high", "both limits"),
        ({"odds_ratio": 3, "std_error": 0.51, "statistic": 6.46}, "std_error", "the odds ratio's own"),
        (build_odds_ratio_fields(3, 2.15, 4.19) | {"std_error": 0.51}, "std_error", "the odds ratio's own"),
        ({"estimate": 0.62, "std_error": 0.21, "statistic": 8.72}, "statistic", "square root"),
        ({"estimate": 0.62, "std_error": 0.21, "p_value": 0.3}, "p_value", "disagrees"),
        (build_odds_ratio_fields(2.1, 1.45, 3.04) | {"p_value": 0.2}, "p_value", "disagrees"),
        (
            build_odds_ratio_fields(2.1, 1.45, 3.04) | {"conf_low": -0.3, "conf_high": 1.8},
            "odds_ratio_conf_low",
            "disagrees",
        ),
        ({}, "estimate", "exactly one"),
        ({"estimate": 1, "sd": 0.4}, "proportion", "only one"),
        ({"estimate": 1, "product_of": ["treat", "age"]}, "product_of", "'age', which is not another predictor"),
        ({"estimate": 1, "product_of": ["treat"]}, "product_of", "two terms"),
    ],
)
def test_inconsistent_row_error_points_to_field(coefficient_row, field, expected_message):
    error = catch_ystd_error(ystd.standardize, [TREAT, {"term": "smoker", "proportion": 0.3} | coefficient_row])
    assert (error.errors[0][0], error.detail[:9]) == (f"/coefficients/1/{field}", "'smoker':")
    assert expected_message in error.detail


@pytest.mark.parametrize(
    "coefficient_row",
    [
        build_odds_ratio_fields(5, 1.3, 33),
        build_odds_ratio_fields(1.0, 1.0, 1.1),
        build_odds_ratio_fields(1.01, 1.0, 1.01) | {"p_value": 0.002},
        build_odds_ratio_fields(2.98, 2.52, 3.52) | {"p_value": 0.001},
        {"estimate": 0.002, "std_error": 0.0, "statistic": 7.1},
        {"estimate": 0, "std_error": 0.02, "statistic": 0.11, "p_value": 0.91},
        {"estimate": 0.01, "std_error": 0.4, "p_value": 1},
    ],
)
def test_rounded_values_are_accepted(coefficient_row):
    (row,) = ystd.standardize([{"term": "x", "sd": 1} | coefficient_row]).coefficients
    assert row.estimate == approx(
        np.log(coefficient_row["odds_ratio"]) if "odds_ratio" in coefficient_row else coefficient_row["estimate"]
    )


@pytest.mark.parametrize("intervals", ["wald", "profile"])
def test_fitted_rows_with_all_uncertainty_formats_are_accepted(intervals):
    for seed in range(20):
        rows = ystd.fit(
            simulate_observations(seed, 100), "y ~ treat + x + age + site", intervals=intervals
        ).coefficients[1:]
        table = [
            build_odds_ratio_fields(
                *(round(value, 2) for value in (row.odds_ratio, row.odds_ratio_conf_low, row.odds_ratio_conf_high))
            )
            | {"term": f"{row.term} ", "factor": row.term, "sd": row.sd_x, "std_error": round(row.std_error, 2)}
            | {"statistic": round(row.estimate / row.std_error, 2), "p_value": max(round(row.p_value, 3), 0.001)}
            for row in rows
        ]
        assert [row.std_error for row in ystd.standardize(table).coefficients] == [
            table_row["std_error"] for table_row in table
        ]


def test_covariance_inconsistent_with_standard_errors_is_rejected():
    table = [TREAT, AGE | {"std_error": 0.01}]
    assert ystd.standardize(table, coefficient_covariance=[[0.04, 0], [0, 0.0001]]).sd_ystar_se > 0
    error = catch_ystd_error(ystd.standardize, table, coefficient_covariance=[[0.0001, 0], [0, 0.04]])
    assert error.errors[0][0] == "/coefficients/0/std_error"


@pytest.mark.parametrize(
    "table",
    [
        *map(
            build_table_with_age,
            ["agesq", "AGE_SQ", "Age squared", "Age  (squared)", "age-sqr", "Square of age", "ageXage"],
        ),
        build_table_with_age("Age squared/100", -0.4),
        build_table_with_age("agesq", -0.4, mean=17, sd=8.1),
        build_table_with_age("age2", mean=1700, sd=812),
        build_table_with_age("age_2", -0.4, mean=17.0, sd=8.1),
        build_table_with_age("age2", product_of=["age", "age"]),
        build_table_with_age("curve", product_of=["Age", "Age"]),
        [AGE | {"term": "Age (years)"}, {"term": "Age squared", "estimate": -0.004}],
        [AGE | {"term": "Age, years"}, {"term": "Age2", "estimate": -0.004, "mean": 1700}],
    ],
)
def test_square_is_recognized_from_term_name(table):
    assert ystd.standardize(table).sigma2_f == approx(0.36)


@pytest.mark.parametrize(
    ("name", "notation"),
    [
        *((name, "treat:age") for name in ["treatXage", "treat_x_age", "Age X Treat", "treat by age", "agextreat"]),
        ("treatXagesq", "treat:I(age^2)"),
        ("agesq:treat", "treat:I(age^2)"),
        ("Age cubed", "I(age^3)"),
    ],
)
def test_product_name_matches_formula_notation(name, notation):
    actual, expected = (
        ystd.standardize([TREAT, *build_table_with_age("agesq"), {"term": term_name, "estimate": 1e-4}])
        for term_name in (name, notation)
    )
    assert (actual.sigma2_f, actual.coefficients[3].sd_x) == approx((expected.sigma2_f, expected.coefficients[3].sd_x))


@pytest.mark.parametrize(
    "table",
    [
        build_table_with_age("age2", sd=812),
        build_table_with_age("age2", mean=100, sd=141),
        build_table_with_age("agesq", mean=100, sd=141),
        build_table_with_age("agesq", sd=8.1),
    ],
)
def test_ambiguous_square_is_rejected(table):
    error = catch_ystd_error(ystd.standardize, table)
    assert (error.errors[0][0], "product_of" in error.detail) == ("/coefficients/1/product_of", True)
    assert ystd.standardize(table, covariance=[[100, 8000], [8000, 660_000]]).sigma2_f == approx(0.36)


@pytest.mark.parametrize(
    "table",
    [
        build_table_with_age("age2", 0.1, mean=38, sd=10),
        build_table_with_age("age2", 0.1, sd=10, product_of=[]),
        build_table_with_age("age2", 2, proportion=0.5),
        build_table_with_age("age^2", 0.1, sd=10, product_of=[]),
        *(build_table_with_age(name, 0.1, sd=10) for name in ["wage2", "age12", "age3", "maxage", "sqft", "tax"]),
    ],
)
def test_non_product_names_are_ordinary_predictors(table):
    assert ystd.standardize(table).sigma2_f == approx(10)


@pytest.mark.parametrize(
    "names",
    [
        ("cut1", "cut2"),
        ("/cut1", "/cut2"),
        ("Cut point 1", "Cut point 2"),
        ("Below Basic|Basic", "Basic|Proficient"),
        ("1|2", "2|3"),
        ("[rating = 1]", "[rating = 2]"),
        ("Threshold 1", "Threshold [y = 2]"),
        ("Intercept 1", "Intercept 2"),
        ("Intercept Basic", "Intercept Proficient"),
        ("(Intercept):1", "Intercept[2]"),
        ("y>=2", "y>=3"),
    ],
)
def test_threshold_rows_do_not_affect_standardization(names):
    thresholds = [{"term": name, "estimate": b, "std_error": 0.1} for name, b in zip(names, (-1, 2), strict=True)]
    result, without_thresholds = (
        ystd.standardize([*thresholds, TREAT], event_rate=0.1, correlation=[[1]]),
        ystd.standardize([TREAT]),
    )
    assert result.coefficients[2].y_std_conf_low == approx(without_thresholds.coefficients[0].y_std_conf_low)
    assert [(row.role, row.y_std, row.d_logit, row.std_error) for row in result.coefficients[:2]] == [
        ("threshold", None, None, 0.1)
    ] * 2
    assert (result.sd_ystar_normal, result.coefficients[2].y_std_normal, get_warning_codes(result)) == (
        None,
        None,
        set(),
    )
    assert "an ordinal logistic regression" in ystd.render(result, "markdown")


def test_predictor_is_not_classified_as_threshold():
    assert ystd.standardize([{"term": "cut2", "estimate": 2, "proportion": 0.5}]).sigma2_f == 1
    assert ystd.standardize([{"term": "cut2", "estimate": 2}], covariance=[[0.25]]).sigma2_f == 1
    for name in ("(1|school)", "1 | school", "Intercept variance", "[sex=1]", "[sex = 1]", "age>=65"):
        error = catch_ystd_error(ystd.standardize, [{"term": "[y = 1]", "estimate": 0}, {"term": name, "estimate": 1}])
        assert error.errors[0][0] == "/coefficients/1/sd"


def test_percentage_passed_as_sd_triggers_implausible_warning():
    age = {"term": "age", "odds_ratio": 1.04, "sd": 11.2}
    (warning,) = ystd.standardize([age, {"term": "smoker", "odds_ratio": 2.1, "sd": 31}]).warnings
    assert (warning.code, "'smoker'" in warning.message) == ("implausible", True)
    assert (
        get_warning_codes(ystd.standardize([age, {"term": "smoker", "odds_ratio": 2.1, "proportion": 0.31}])) == set()
    )


def test_long_list_validation_stops_at_first_error():
    assert len(catch_ystd_error(ystd.standardize, [TREAT], covariance=[["a"] * 50] * 50).errors) == 1
    assert catch_ystd_error(ystd.standardize, [TREAT | {"sd": "a"}] * 5000).code == "too_large"
