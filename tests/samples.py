"""Synthetic data generators, result accessors and assertions that compare whole results."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import ystd

LINKS = ["logit", "probit"]
LOGISTIC_VARIANCE = np.pi**2 / 3


def simulate_observations(seed=0, n=600):
    """Simulate `n` rows with correlated predictors and a binary outcome `y`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "treat": rng.integers(0, 2, n),
            "x": rng.normal(size=n),
            "age": rng.uniform(20, 60, n),
            "site": rng.choice(["a", "b", "c"], n),
            "school": rng.integers(0, 30, n),
            "weight": rng.uniform(0.5, 3, n),
        }
    )
    frame["z"] = 0.5 * frame.treat + 0.3 * frame.x + rng.normal(size=n)
    latent = 0.6 * frame.treat + frame.x + 0.4 * frame.z + 0.02 * (frame.age - 40) + 0.5 * (frame.site == "b") - 0.5
    frame["y"] = (latent + rng.logistic(size=n) > 0).astype(int)
    return frame


def simulate_students(seed=0, n=600, sd=0.7):
    """Simulate `n` rows with school intercepts of SD `sd`, a binary outcome `y` and a four-level outcome `grade`."""
    frame = simulate_observations(seed, n)
    rng = np.random.default_rng(seed + 1000)
    school_effects = rng.normal(0, sd, 30)[frame.school]
    latent = 0.6 * frame.treat + frame.x + 0.5 * (frame.site == "b") + school_effects + rng.logistic(size=n)
    return frame.assign(y=(latent > 0.5).astype(int), grade=np.digitize(latent, [-1, 0.5, 2]) + 1)


def simulate_aggregated_data(seed=0, n=1500):
    """Return one sample in three layouts: individual rows, counts (`y` of `n`) and frequencies (`f`)."""
    rows = simulate_observations(seed, n)
    rows = rows.assign(x=rows.x.round(), age=rows.age.round(-1), school=rows.school % 22, z=rows.z > 0)
    rows["weight"] = 1 + rows.treat + rows.school % 3
    keys = ["treat", "x", "age", "site", "school", "z", "weight"]
    counts = rows.groupby(keys).y.agg(y="sum", n="size").reset_index()
    return rows, counts, rows.groupby([*keys, "y"]).size().rename("f").reset_index()


def fit_reference_glm(frame, formula, link="logit", weights=None, **options):
    family = sm.families.Binomial({"logit": sm.families.links.Logit, "probit": sm.families.links.Probit}[link]())
    return smf.glm(formula, frame, family=family, var_weights=weights).fit(tol=1e-13, maxiter=300, **options)


def get_coefficient(result, name):
    return next(row for row in result.coefficients if row.term == name)


def get_field_values(rows, field):
    return np.array([getattr(row, field) for row in rows], float)


def get_warning_codes(result):
    return {warning.code for warning in result.warnings}


def flatten_fields(value, path=""):
    if isinstance(value, dict):
        return {k: v for key, child in value.items() for k, v in flatten_fields(child, f"{path}.{key}").items()}
    if isinstance(value, list):
        return {k: v for i, child in enumerate(value) for k, v in flatten_fields(child, f"{path}[{i}]").items()}
    return {path: value}


def assert_results_match(actual_result, expected_result, rel=1e-6, ignore=(".event", ".message")):
    """Assert that all fields match, floats within `rel`, except those whose path ends with a suffix in `ignore`."""
    actual_fields, expected_fields = (
        flatten_fields(result.model_dump() if hasattr(result, "model_dump") else result)
        for result in (actual_result, expected_result)
    )
    actual_fields, expected_fields = (
        {k: v for k, v in result.items() if not k.endswith(ignore)} for result in (actual_fields, expected_fields)
    )
    expected = {
        k: pytest.approx(v, rel=rel, abs=1e-9) if isinstance(v, float) else v for k, v in expected_fields.items()
    }
    assert actual_fields == expected, [
        (key, value, expected_fields.get(key)) for key, value in actual_fields.items() if value != expected.get(key)
    ]


def assert_results_match_except_dates(actual_result, expected_result):
    """Assert that two results match except in `model.dates`, which lists the columns parsed as dates."""
    assert_results_match(
        *(result.model_dump(exclude={"model": {"dates"}}) for result in (actual_result, expected_result))
    )


def catch_ystd_error(function, *arguments, **options):
    with pytest.raises(ystd.YstdError) as exception_info:
        function(*arguments, **options)
    return exception_info.value
