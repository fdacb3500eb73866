"""Intervals and p-values of coefficients and effect sizes, from the limits of a profile likelihood."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from ystd.stats.arrays import Bools, Floats
from ystd.stats.effects.standardization import EffectSize
from ystd.stats.inference.delta import Estimate, Inference, Uncertainty


class ProfileScale(NamedTuple):
    """The reference distribution of the root deviance: `std_error_ratio` times t. Arrays are (..., m).

    With clusters, weights, imputations or overdispersion, the ratio is the square root of the design effect (Rao and
    Scott 1984), as in the likelihood intervals of R's survey package.
    """

    std_error_ratio: Floats
    critical_value: Floats
    df: Floats
    """The degrees of freedom of t; infinite for the normal distribution."""

    @classmethod
    def from_level(cls, level: float, shape: tuple[int, ...]) -> Self:
        """Return the scale for independent observations."""
        return cls(np.ones(shape), np.full(shape, -special.ndtri((1 - level) / 2)), np.full(shape, np.inf))

    @classmethod
    def from_wald(cls, wald: Inference, model_std_error: Floats) -> Self:
        """Return the scale that `wald` implies. It never narrows the interval of independent observations."""
        ratio = np.maximum(wald.std_error / model_std_error, 1)
        df = np.inf if wald.df is None else wald.df
        return cls(ratio, np.broadcast_to(wald.critical_value, ratio.shape), np.broadcast_to(df, ratio.shape))


def build_profile_inference(
    wald: Inference, scale: ProfileScale, offsets: Floats, null_root: Floats, is_profiled: Bools
) -> Inference:
    """Return `wald` with the limits at `offsets` (2, ..., m) from the estimate and likelihood-ratio p-values."""
    low, high = np.where(is_profiled, wald.estimate + offsets, [wald.conf_low, wald.conf_high])
    p_value = np.where(is_profiled, 2 * special.stdtr(scale.df, -null_root / scale.std_error_ratio), wald.p_value)
    return replace(wald, conf_low=low, conf_high=high, p_value=p_value)


def apply_profile_limits(
    effect_size: EffectSize,
    inference: Inference,
    sds: Floats,
    coefficients: Estimate,
    variance: Estimate,
    uncertainty: Uncertainty,
    is_profiled: Bools,
) -> EffectSize:
    """Return `effect_size` with limits derived from b's profile limits, so that both exclude 0 or neither does.

    `sds` (2, ..., m) is the square root of `variance` at b's limits, which gives the ratios y₀ = b/SD there. The
    standard error of log SD given b, times the critical value, is an additional relative margin c. The two are added in
    quadrature (Zou and Donner 2008): log(limit/y) = ±√(log²(y₀/y) + c²) on the estimate's side of 0, and limit − y =
    ±√((y₀ − y)² + c²y₀²) on the opposite side.
    """
    covariance = uncertainty.compute_covariance(coefficients, variance)
    explained = np.square(covariance) / uncertainty.compute_covariance(coefficients, coefficients)
    unexplained = np.maximum(uncertainty.compute_covariance(variance, variance) - explained, 0)
    margin = inference.critical_value * np.sqrt(unexplained) / (2 * effect_size.sd**2)
    limits = []
    for side, b_limit, sd in zip((-1, 1), (inference.conf_low, inference.conf_high), sds, strict=True):
        ratio = b_limit / sd
        same_side = effect_size.value * np.exp(
            side * np.sign(effect_size.value) * np.hypot(np.log(ratio / effect_size.value), margin)
        )
        other_side = effect_size.value + side * np.hypot(ratio - effect_size.value, margin * ratio)
        limits.append(np.where(ratio * effect_size.value > 0, same_side, other_side))
    low, high = np.where(is_profiled, limits, [effect_size.conf_low, effect_size.conf_high])
    return replace(effect_size, conf_low=low, conf_high=high)
