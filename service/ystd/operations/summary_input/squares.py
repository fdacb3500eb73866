"""Checks of whether a term's mean and variance are consistent with its being a power of another term."""

import math

from ystd.operations.summary_input.coefficient_rows import CoefficientRow
from ystd.operations.summary_input.row_errors import compute_max_rounding_error

# Relative tolerance for means: descriptive statistics often cover slightly more observations than the model does.
MEAN_TOLERANCE = 0.05
SQUARE_SCALES = (1, 0.1, 0.01, 0.001, 0.0001)


def infer_square_scale(square: CoefficientRow, base: CoefficientRow) -> float | None:
    """Return the power of ten c for which the moments of `square` match c·x², where x is `base`.

    Only the mean of `square` determines c. Return 1 if a required moment is missing. Return None if no scale matches
    or, when `square` has no mean, if its variance is far too small for x².
    """
    if base.mean is None or base.variance is None:
        return 1
    if square.mean is not None:
        return next(
            (scale for scale in SQUARE_SCALES if _matches_square_mean(square.mean, base.mean, base.variance, scale)),
            None,
        )
    # Heavy tails can make a square's SD many times its value under normality, but it is rarely much smaller.
    return None if square.variance and square.variance < _compute_square_variance(base) / 64 else 1


def is_power(row: CoefficientRow, base: CoefficientRow, power: int) -> bool | None:
    """Return whether `row` is `base` raised to `power` (2 or 3), or None if their moments are inconclusive."""
    if row.raw.proportion or base.raw.proportion:
        return False
    if row.mean is None or base.mean is None or base.variance is None:
        return None
    if power == 3:
        # E[x³] = μ³ + 3μσ² + skewness·σ³.
        expected = base.mean**3 + 3 * base.mean * base.variance
        sd_cubed = base.variance**1.5
        deviation = abs(row.mean - expected) - MEAN_TOLERANCE * abs(expected)
        return True if deviation < 3 * sd_cubed < abs(expected) else None
    if (scale := infer_square_scale(row, base)) is None:
        # The square of the centred variable is neither an independent predictor nor x², so it is inconclusive.
        return None if _matches_square_mean(row.mean, 0, base.variance, 1) else False
    # An unrelated predictor may match the mean by chance, but is unlikely to match the variance too.
    if row.variance is None:
        return True
    return (
        True
        if 0.2 < row.variance / (scale * scale * _compute_square_variance(base)) < (100 if scale == 1 else 5)
        else None
    )


def _matches_square_mean(reported_mean: float, mean: float, variance: float, scale: float) -> bool:
    """Return whether `reported_mean` equals scale·E[x²] within tolerance. E[x²] = μ² + σ² for any distribution."""
    sd = math.sqrt(variance)
    expected = mean * mean + variance
    rounding_error = 2 * abs(mean) * compute_max_rounding_error(mean) + 2 * sd * compute_max_rounding_error(sd)
    return abs(reported_mean - scale * expected) <= scale * (MEAN_TOLERANCE * expected + rounding_error) + min(
        compute_max_rounding_error(reported_mean), reported_mean / 4
    )


def _compute_square_variance(base: CoefficientRow) -> float:
    """Return Var(x²) for a normal variable x with the mean and variance of `base`."""
    mean = base.mean or 0
    variance = base.variance or 0
    return 4 * mean * mean * variance + 2 * variance * variance
