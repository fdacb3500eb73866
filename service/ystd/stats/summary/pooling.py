"""Random-effects meta-analysis of study effect sizes."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special
lazy from statsmodels.stats.meta_analysis import combine_effects

from ystd.stats.arrays import Floats


class RandomEffectsMean(NamedTuple):
    """The pooled effect and heterogeneity statistics of k studies. The field names are keys of the result."""

    k: int
    estimate: float
    std_error: float
    conf_low: float
    conf_high: float
    p_value: float
    tau2: float
    q: float
    q_p_value: float
    i2: float
    prediction_low: float
    prediction_high: float


def fit_random_effects(effects: Floats, variances: Floats, level: float) -> tuple[RandomEffectsMean, Floats]:
    """Return the random-effects mean of two or more studies, and the study weights, which sum to 1.

    τ² is Paule and Mandel's estimate. The standard error is Knapp and Hartung's, with a t distribution on k − 1 degrees
    of freedom.
    """
    df = len(effects) - 1
    # statsmodels computes Q as a difference of sums, which is accurate only for effects centred near 0.
    centre = np.average(effects, weights=1 / variances)
    # It also resets τ² to 0 if a step passes the root, which rounding can do unless the tolerance grows with k.
    fit = combine_effects(effects - centre, variances, method_re="pm", atol=1e-6 * df, maxiter=1000)
    # If the studies agree closely by chance, Knapp and Hartung's variance is near 0, so the conventional variance is
    # its lower bound.
    variance, q = max(fit.var_hksj_re, fit.var_eff_w_re), max(float(fit.q), 0.0)
    mean = float(centre + fit.mean_effect_re)
    std_error = math.sqrt(variance)
    critical_value = -float(special.stdtrit(df, (1 - level) / 2))
    prediction_margin = critical_value * math.sqrt(fit.tau2 + variance)
    return RandomEffectsMean(
        k=len(effects),
        estimate=mean,
        std_error=std_error,
        conf_low=mean - critical_value * std_error,
        conf_high=mean + critical_value * std_error,
        p_value=2 * float(special.stdtr(df, -abs(mean) / std_error)),
        tau2=float(fit.tau2),
        q=q,
        q_p_value=float(special.chdtrc(df, q)),
        i2=1 - df / q if q > df else 0.0,
        prediction_low=mean - prediction_margin,
        prediction_high=mean + prediction_margin,
    ), fit.weights_rel_re
