"""Tests that true null hypotheses are rejected in about 5% of samples.

The designs come from `benchmarks/calibration.py`, which measures the rates with more replications.
"""

import sys
from functools import partial

import pytest

from server_fixture import ROOT

sys.path.append(str(ROOT / "benchmarks"))
from calibration import DEFAULT_DESIGNS, DESIGNS, measure_rejection_rate

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("design", "min_rate"),
    [
        ("`cluster`: 40 schools in pairs, with pair dummies", 0.02),
        ("`cluster`: 3 treated schools of 40", 0.02),
        ("`cluster`: joint test of a factor of 16 schools", 0.01),
        ("random intercept: 20 schools", 0.02),
        ("`heterogeneity`: 100 segments of 4", 0),
    ],
)
def test_null_rejection_rate_is_near_nominal(design, min_rate):
    rejection_rate, failure_count = measure_rejection_rate(DESIGNS[design], 400)
    assert (min_rate <= rejection_rate <= 0.08, failure_count) == (True, 0)


@pytest.mark.parametrize(
    "design",
    [
        "`heterogeneity`: unequal slopes, 2 segments of 2,000",
        "`heterogeneity`: unequal thresholds, 2 segments of 1,500",
        "`y_std_p_value`: unequal b, 2 segments of 2,000",
        "Firth: 50 against 50,000 at a rate of 0.04%",
        "counts: 40 schools",
        "`sampling_weight`: 4 treated clusters of 40",
        "`y_std_confounding`: the covariate's SD doubles in a small arm",
    ],
)
def test_default_controls_type_i_error_and_has_power(design):
    simulate_p_value, effect = DEFAULT_DESIGNS[design]
    type_i_error_rate, failure_count = measure_rejection_rate(partial(simulate_p_value, effect=0), 300)
    assert (type_i_error_rate <= 0.085, failure_count) == (True, 0)
    assert measure_rejection_rate(partial(simulate_p_value, effect=effect), 60)[0] > 0.4
