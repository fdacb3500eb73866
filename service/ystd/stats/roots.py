"""Vectorized root finding for independent equations in one unknown."""

from collections.abc import Callable

import numpy as np

from ystd.limits import check_deadline
from ystd.stats.arrays import Floats


def find_increasing_root(
    function: Callable[[Floats], tuple[Floats, Floats]], start: Floats, tolerance: float
) -> Floats:
    """Find the root of each increasing function by Newton's method, safeguarded by bisection.

    `function` returns the values and the slopes. The final step, which is within `tolerance`, is still applied. After
    100 iterations, the current iterate is returned.
    """
    x = start
    low = np.full(start.shape, -np.inf)
    high = np.full(start.shape, np.inf)
    max_step = 2.0
    for _ in range(100):
        check_deadline()
        value, slope = function(x)
        step = np.clip(-value / (slope + 1e-300), -max_step, max_step)
        if not np.abs(step).max() > tolerance:
            return x + step
        low, high = np.where(value < 0, x, low), np.where(value > 0, x, high)
        is_bracketed = ((x + step > low) & (x + step < high)) | (np.abs(step) <= tolerance)
        x = np.where(is_bracketed, x + step, (low + high) / 2)
        max_step = 1.5 * max_step
    return x
