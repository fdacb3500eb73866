"""The simulation reproduces the published bias and uses the same estimators as `fit`."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from pytest import approx

import ystd
from samples import catch_ystd_error, get_coefficient
from ystd.stats.simulation import SimulationCondition, draw_samples, evaluate_methods


def test_simulation_estimators_match_fit():
    condition = SimulationCondition(n=200, b1=0.4, b2=2, cutpoint=1, het=1)
    samples = draw_samples(condition, 4, np.random.default_rng(0))
    errors = evaluate_methods(condition, samples)[..., 0]
    for i in range(4):
        frame = pd.DataFrame({"treat": samples.treat[i], "x2": samples.x2[i], "latent": samples.latent_outcome[i]})
        d = smf.ols("latent ~ treat + x2", frame).fit().params.treat / frame.latent.std()
        models = ("treat", None), ("treat + x2", None), ("treat + x2", "treat")
        rows = [
            get_coefficient(ystd.fit(frame, f"I(latent > 1) ~ {terms}", variance_by=by), "treat")
            for terms, by in models
        ]
        assert errors[:, i] + d == approx([*(row.y_std for row in rows), rows[1].d_logit], abs=1e-6)


def test_simulation_reproduces_published_bias_and_correction():
    result = ystd.simulate(n=500, b1=[0, 0.4], b2=[1, 3], cutpoint=[-1, 1], het=[0, 1], replications=100, seed=1)
    bias = {(row.method, row.cutpoint, row.het): row.bias for row in result.summary}
    assert (bias["adjusted", -1, 1], bias["adjusted", 1, 1], bias["adjusted", 1, 0]) == approx(
        (-0.13, 0.12, 0), abs=0.02
    )
    corrected = [row for row in result.summary if row.method == "unequal_variance"]
    assert all(abs(row.bias) < 0.02 and row.coverage > 0.92 for row in corrected)
    assert (len(result.conditions), len(corrected)) == (64, 4)


def test_seed_determines_results():
    baseline, same_seed, different_seed = (
        ystd.simulate(n=100, replications=5, seed=seed).conditions for seed in (1, 1, 2)
    )
    assert baseline == same_seed != different_seed


def test_unfittable_samples_count_as_failures():
    result = ystd.simulate(n=10, cutpoint=[50], replications=3)
    assert {(row.failures, row.bias) for row in result.summary} == {(3, None)}


def test_simulate_rejects_oversized_request():
    assert catch_ystd_error(ystd.simulate, n=10**6, replications=10**4).code == "too_large"
