"""Effect sizes that can be compared, from logistic and probit regressions."""

from ystd.errors import YstdError

# Lazy, so that the command can set its thread counts before NumPy is imported.
lazy from ystd.api import compare, experiment, fit, render, segments, simulate, standardize, studies

__version__ = "0.3.0"
__all__ = ["YstdError", "compare", "experiment", "fit", "render", "segments", "simulate", "standardize", "studies"]
