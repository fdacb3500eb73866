"""The result of `segments`."""

from typing import Literal

from ystd.schemas.base import Link, Result, StandardErrors
from ystd.schemas.common import Caveat, Coefficient, Effect, HeterogeneityTest
from ystd.schemas.fit import Grouping


class SegmentEffect(Effect):
    """One segment's effect."""

    estimator: Literal["ml", "firth"] | None = None
    p_adjusted: float | None = None
    y_std_common: float | None = None
    """b divided by the common model's SD(Y*). Assumes one residual variance in all segments, so compare `y_std`."""
    risk_difference: float | None = None
    """The difference in probability; for a continuous term, the average slope."""
    risk_difference_conf_low: float | None = None
    risk_difference_conf_high: float | None = None
    risk_ratio: float | None = None
    risk_ratio_conf_low: float | None = None
    risk_ratio_conf_high: float | None = None
    df: float | None = None
    """Degrees of freedom of the t distribution for the p-value and intervals; null if the normal is used."""
    fmi: float | None = None
    """With imputations, the fraction of missing information."""


class SegmentsResult(Result):
    """One effect per segment, and the effect that they have in common."""

    formula: str
    link: Link
    event: str | None
    levels: list[str] | None = None
    """An ordinal outcome's levels, lowest first."""
    reference: dict[str, str]
    term: str
    by: list[str]
    adjust: Literal["holm", "bh", "none"]
    standard_errors: StandardErrors
    grouping: Grouping
    imputations: int | None = None
    variance_by: list[str] | None
    conf_level: float
    effects: list[SegmentEffect]
    common: Coefficient | None = None
    """The term's row from one fit in which segments have their own intercepts, and large ones their own slopes."""
    common_sd_ystar: float | None = None
    common_estimator: Literal["ml", "firth"] | None = None
    heterogeneity: HeterogeneityTest | None = None
    """The tests of equal effects across segments. Null if the segments are too small for either test."""
    warnings: list[Caveat]
    intervals: Literal["wald", "profile"] | None = None
    """The requested interval method. Null means `profile` for Firth's estimates and `wald` otherwise."""
