"""The result of `compare`."""

from ystd.schemas.base import Result
from ystd.schemas.common import Caveat, ChiSquareTest
from ystd.schemas.fit import FitResult


class NestedTest(ChiSquareTest):
    reduced: int
    """The reduced model's zero-based index in `models`."""
    full: int


class Change(Result):
    """The change in one coefficient between two consecutive models, and its decomposition."""

    term: str
    reduced: int
    full: int
    estimate_reduced: float
    estimate_full: float
    rescaling: float | None = None
    """The part of the change that only reflects the new scale. Null if the models are not nested."""
    confounding: float | None = None
    """The full model's coefficient minus the reduced model's, both on the full model's scale."""
    confounding_se: float | None = None
    confounding_p_value: float | None = None
    y_std_reduced: float
    y_std_full: float
    y_std_change: float
    """The change in y_std. It occurs even without confounding, as an omitted predictor alters the residual's shape."""
    y_std_change_se: float | None
    y_std_confounding: float | None = None
    """`confounding` divided by the full model's SD(Y*). Unlike `y_std_change`, it is 0 in a randomized trial.

    Null if the models are not nested, or if an added interaction or square changes the coefficient's meaning.
    """
    y_std_confounding_se: float | None = None
    y_std_confounding_conf_low: float | None = None
    y_std_confounding_conf_high: float | None = None


class CompareResult(Result):
    """Several models on the same rows, and why their coefficients differ."""

    models: list[FitResult]
    tests: list[NestedTest]
    changes: list[Change]
    warnings: list[Caveat]
