"""Formula grammar, R-compatible term coding and formula errors."""

import numpy as np
import pytest
from pytest import approx

import ystd
from samples import assert_results_match, catch_ystd_error, fit_reference_glm, get_field_values, simulate_observations

FRAME = simulate_observations().assign(arm=lambda f: np.where(f.treat, "b", "a"), flag=lambda f: f.z > 0)


def fit_term_names(formula, frame=FRAME, **options):
    return " ".join(row.term for row in ystd.fit(frame, formula, **options).coefficients[1:])


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("1", ""),
        ("1 + x + x + x:x", "x"),
        ("x:treat + treat + x", "treat x x:treat"),
        ("x * z * age - x:z:age", "x z age x:z x:age z:age"),
        ("(x + z):treat", "x:treat z:treat"),
        ("site * arm", "site[b] site[c] arm[b] site[b]:arm[b] site[c]:arm[b]"),
        ("site + site:x", "site[b] site[c] site[a]:x site[b]:x site[c]:x"),
        ("arm + site:arm", "arm[b] site[b]:arm[a] site[c]:arm[a] site[b]:arm[b] site[c]:arm[b]"),
        ("C(treat) + flag", "treat[1] flag"),
        (
            "I(age**2) + log10( age ) + sqrt(age+1) + I(-x*(z-1)/2)",
            "I(age^2) log10(age) sqrt(age + 1) I(-x * (z - 1)/2)",
        ),
        ("I(site == 'b') + I(x > 0 & z <= 1)", 'I(site == "b") I(x > 0 & z <= 1)'),
        (". - school - weight - arm - SITE", "treat x age z flag"),
        ("X + `Treat`", "X Treat"),
    ],
)
def test_formula_expands_to_expected_terms(terms, expected):
    assert fit_term_names(f"y ~ {terms}") == expected


def test_term_coding_matches_patsy():
    result = ystd.fit(FRAME, "y ~ site * arm + site:x + log2(age) + I(-z^2)")
    expected = fit_reference_glm(FRAME, "y ~ site * arm + site:x + np.log2(age) + I(-z**2)")
    assert sorted(get_field_values(result.coefficients, "estimate")) == approx(sorted(expected.params), rel=1e-6)


def test_power_operator_is_right_associative():
    power_sd, sqrt_sd = (ystd.fit(FRAME, f"y ~ I({power})").sd_ystar for power in ("age^2^-1", "sqrt(age)"))
    assert power_sd == approx(sqrt_sd)


def test_unicode_and_quoted_column_names_are_accepted():
    frame = FRAME.rename(columns={"x": "lose.wt.01", "z": "आयु", "age": "2nd_dose", "treat": "a-b c", "y": "größe"})
    assert fit_term_names("größe ~ lose.wt.01 + आयु + 2nd_dose + `a-b c`", frame) == "lose.wt.01 आयु 2nd_dose a-b c"


def test_dot_excludes_cluster_and_weight_columns():
    assert (
        fit_term_names("y ~ .", FRAME[["y", "x", "school", "weight"]], cluster="school", sampling_weight="weight")
        == "x"
    )


@pytest.mark.parametrize(
    ("formula", "expected_message"),
    [
        ("y", "outcome ~ terms"),
        ("~ x", "outcome ~ terms"),
        ("y ~", "ends"),
        ("y ~ x +", "ends"),
        ("y ~ (x", "')'"),
        ("y ~ x z", "backticks"),
        ("y ~ x + x^2", "I(x^2)"),
        ("y ~ (x + z)^2", "a * b"),
        ("y ~ x-z", "'z'"),
        ("y ~ 0 + x", "intercept"),
        ("y ~ x - 1", "intercept"),
        ("y ~ x + (x | school)", "cluster"),
        ("y ~ print(x)", "'print'"),
        ("y ~ I(__import__('os'))", "'__import__'"),
        ("cbind(y, z, x) ~ x", "counts("),
        ("y ~ y + x", "also a term"),
        ("y ~ I(2)", "no column"),
        ("y ~ I(0 < x < 1)", "chained"),
        ("y ~ I(site == 'q')", "no level"),
        ("y ~ log(factor(x))", "factor()"),
        ("y ~ " + "(" * 3000 + "x" + ")" * 3000, "nested"),
        ("y ~ I(" + "-" * 3000 + "x)", "operands"),
        ("y ~ I(" + "x+" * 3000 + "x)", "operands"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_formula_is_rejected(formula, expected_message):
    error = catch_ystd_error(ystd.fit, FRAME, formula)
    assert (error.code, expected_message in error.detail) == ("invalid_formula", True)


@pytest.mark.parametrize(
    ("formula", "code", "expected_message"),
    [
        ("y ~ agee", "unknown_column", "'age'"),
        ("y ~ log(x)", "invalid_data", "log(x + 1)"),
        ("y ~ I(1 / treat)", "invalid_data", "undefined"),
        ("y ~ I(age^400)", "invalid_data", "too large"),
        ("y ~ log(site)", "invalid_data", "contains text"),
        ("I(log(x) > 0) ~ z", "invalid_data", "undefined"),
    ],
)
def test_terms_incompatible_with_data_are_rejected(formula, code, expected_message):
    error = catch_ystd_error(ystd.fit, FRAME, formula)
    assert (error.code, expected_message in error.detail) == (code, True)


def test_random_formulas_fit_or_raise_ystd_error():
    rng = np.random.default_rng(0)
    small_frame = FRAME.head(80)
    operands = [
        "x",
        "site",
        "treat",
        ".",
        "1",
        "I(x^2)",
        "log(age)",
        "factor(treat)",
        "I(x > 0)",
        "(x + site)",
        "(",
        "`",
    ]
    result_codes = set()
    for _ in range(400):
        tokens = [rng.choice(list("++**:-") if i % 2 else operands) for i in range(2 * rng.integers(4) + 1)]
        try:
            assert ystd.fit(small_frame, "y ~ " + "".join(tokens), include="marginal_effects").sd_ystar > 1.8
            result_codes.add("ok")
        except ystd.YstdError as error:
            result_codes.add(error.code)
    assert {"ok", "invalid_formula"} <= result_codes


def test_case_variants_of_column_name_resolve_to_one_variable():
    assert_results_match(
        *(ystd.fit(FRAME, f"y ~ age + I({age}^2)", include="marginal_effects") for age in ("Age", "age")),
        ignore=(".formula",),
    )
    assert "also a term" in catch_ystd_error(ystd.fit, FRAME, "y ~ x + Y").detail
    assert fit_term_names("y ~ x + X", FRAME.assign(X=FRAME.z)) == "x X"
