"""P-values adjusted for the number of tests."""

import numpy as np
lazy from statsmodels.stats.multitest import fdrcorrection

from ystd.stats.arrays import Floats


def adjust_p_values(p_values: Floats, method: str) -> Floats:
    """Adjust `p_values` by `method`: "holm", "bh" (Benjamini-Hochberg) or "none"."""
    if method == "none" or not len(p_values):
        return p_values
    if method == "bh":
        return fdrcorrection(p_values)[1]
    # statsmodels' Holm method forces a full garbage collection, which blocks every thread for longer than 250 fits
    # take.
    order = np.argsort(p_values)
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1))
    return np.minimum(adjusted, 1)
