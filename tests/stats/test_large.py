"""Tests with samples large enough to trigger subsampling, warm starts and block processing."""

import math
import time

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import ystd
from samples import simulate_observations
from ystd.stats.linalg.threads import map_parallel

ROW_COUNT = 90_000


def simulate_large_sample():
    rng = np.random.default_rng(5)
    frame = pd.DataFrame(rng.normal(size=(ROW_COUNT, 9)), columns=list("abcdefghi"))
    frame["trials"] = rng.integers(1, 4, ROW_COUNT)
    frame["y"] = rng.binomial(frame.trials, 1 / (1 + np.exp(1 - 0.5 * frame.a + 0.3 * frame.b)))
    return frame


def fit_reference_model(frame, terms):
    outcomes = np.c_[frame.y, frame.trials - frame.y]
    return sm.GLM(outcomes, sm.add_constant(frame[terms].to_numpy()), sm.families.Binomial()).fit(tol=1e-12)


@pytest.mark.parametrize("has_rare_dummy", [False, True], ids=["plain", "a dummy that the thinned rows lack"])
def test_large_fit_matches_statsmodels(has_rare_dummy):
    frame = simulate_large_sample()
    terms = list("abcdefghi")
    if has_rare_dummy:
        frame["i"] = frame.index.isin(range(20, 120)).astype(float)
    result = ystd.fit(frame, "y ~ .", trials="trials")
    expected = fit_reference_model(frame, terms)
    assert [row.estimate for row in result.coefficients] == pytest.approx(expected.params, abs=1e-9)
    assert [row.std_error for row in result.coefficients] == pytest.approx(expected.bse, rel=2e-6)
    variance = np.repeat(frame[terms].to_numpy() @ expected.params[1:], frame.trials).var(ddof=1)
    assert result.sd_ystar == pytest.approx(math.sqrt(variance + math.pi**2 / 3), rel=1e-9)


def test_batched_large_segments_match_statsmodels():
    frame = simulate_large_sample().assign(half=np.arange(ROW_COUNT) % 2)
    result = ystd.segments(frame, "y ~ a + b", "half", trials="trials")
    expected = [fit_reference_model(segment_rows, ["a", "b"]).params[1] for _, segment_rows in frame.groupby("half")]
    assert [row.estimate for row in result.effects] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("row", [0, 299_999])
def test_missing_code_is_detected_in_first_and_last_row(row):
    x = np.linspace(18, 80, 300_000)
    x[row] = 999
    with pytest.raises(ystd.YstdError, match="999 looks like a code"):
        ystd.fit({"y": np.arange(len(x)) % 2, "x": x}, "y ~ x")


def test_parallel_map_raises_first_error_in_input_order():
    def raise_error(item):
        time.sleep(0.05 * (item == 0))
        raise ValueError(item)

    with pytest.raises(ValueError, match="0"):
        map_parallel(raise_error, range(4))


def test_large_single_factor_fit_gives_level_log_odds():
    frame = simulate_observations(n=20_000).assign(school=lambda f: f.school % 13)
    rates = frame.groupby("school").y.mean().to_numpy()
    log_odds = np.log(rates / (1 - rates))
    estimates = [row.estimate for row in ystd.fit(frame, "y ~ factor(school)").coefficients]
    assert estimates == pytest.approx([log_odds[0], *(log_odds[1:] - log_odds[0])], abs=1e-8)
