"""Effects and warnings are computed from only the relevant arms, rows and imputations."""

import math

import numpy as np
import pandas as pd
import pytest

import ystd
from samples import catch_ystd_error, get_warning_codes, simulate_observations


@pytest.mark.parametrize("reference", [[], [{"term": "arm[control]", "estimate": 0, "proportion": 1 / 3}]])
def test_coefficient_table_smd_uses_sd_within_all_arms(reference):
    arms = {"arm[a]": 1, "arm[b]": 2}
    coefficient_rows = [
        {"term": term, "estimate": b, "std_error": 0.2, "proportion": 1 / 3} for term, b in arms.items()
    ]
    coefficient_rows += [{"term": "x", "estimate": 0.5, "std_error": 0.1, "sd": 2}, *reference]
    studies = [{"label": term, "term": term, "coefficients": coefficient_rows} for term in arms]
    within_sd = math.sqrt(1 + math.pi**2 / 3)
    assert [effect.smd for effect in ystd.studies(studies).effects] == pytest.approx([1 / within_sd, 2 / within_sd])


def test_risk_difference_stays_adjusted_when_only_a_covariate_separates():
    data = {"t": [0] * 4 + [1] * 4, "x": [1, 2, 3, 7, 4, 8, 9, 10], "y": [0, 0, 0, 1, 0, 1, 1, 1], "g": ["a"] * 8}
    (effect,) = ystd.segments(data, "y ~ t + x", "g").effects
    adjusted = ystd.fit(data, "y ~ t + x", include="marginal_effects").marginal_effects[0]
    assert effect.risk_difference == pytest.approx(adjusted.estimate)


def test_segment_risk_difference_is_independent_of_other_segment_size():
    rng = np.random.default_rng(1)

    def simulate_segment(name, n, dose_count):
        dose = rng.integers(dose_count, size=n)
        x = rng.normal(size=n)
        return pd.DataFrame({"g": name, "dose": dose, "x": x, "y": 2 * dose - 1 + x + rng.logistic(size=n) > 0})

    fixed_segment = simulate_segment("a", 3000, 2)
    small, large = (
        ystd.segments(pd.concat([fixed_segment, simulate_segment("b", n, 3)]), "y ~ dose + x", "g").effects[0]
        for n in (100, 3000)
    )
    assert (small.risk_difference, small.risk_ratio) == (pytest.approx(large.risk_difference), None)


def test_few_discordant_pairs_trigger_few_events_warning():
    y = [1, 1] * 100 + [0, 0] * 100 + [0, 1] * 3 + [1, 0]
    result = ystd.fit({"y": y, "t": [0, 1] * 204, "pair": np.repeat(range(204), 2)}, "y ~ t", absorb="pair")
    assert "4 times in groups whose" in next(
        warning.message for warning in result.warnings if warning.code == "few_events"
    )


def stack_imputations(*imputations):
    return pd.concat([imputation.assign(**{".imp": number}) for number, imputation in enumerate(imputations, 1)])


def test_missing_rows_are_counted_for_one_imputation():
    frame = simulate_observations(n=300)
    frame = frame.assign(y=frame.y.where(frame.index >= 10))
    result = ystd.fit(stack_imputations(*[frame] * 5), "y ~ x")
    assert "rows_dropped" in get_warning_codes(result)
    assert any(warning.message.endswith("value: 10. Missing by column: 'y' 10.") for warning in result.warnings)


def test_sensitivity_rejects_separation_in_any_imputation():
    frame = simulate_observations(n=300)
    data = stack_imputations(frame, frame.assign(x=frame.y * 10 + frame.x))
    error = catch_ystd_error(ystd.fit, data, "y ~ treat + x", sensitivity={"variable": "treat", "sd_ratios": [2]})
    assert error.code == "separation"
