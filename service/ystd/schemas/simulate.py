"""The request and result of `simulate`."""

from typing import Annotated, Literal

from pydantic import Field

from ystd.schemas.base import CoerceToInt, OneOrMany, Request, Result

Method = Literal["treat_only", "adjusted", "unequal_variance", "d_logit"]
SampleSize = Annotated[int, Field(strict=True, ge=10, le=10**9), CoerceToInt]
Logits = Annotated[float, Field(strict=True, ge=-50, le=50)]
SdExcess = Annotated[float, Field(strict=True, gt=-1, le=50)]
ConditionListLength = Field(min_length=1, max_length=100)


class SimulateRequest(Request):
    """Lists of conditions, crossed. Y* = b1·treat + b2·x2 + (1 + het·treat)·logistic error, and y = Y* > cutpoint."""

    n: Annotated[list[SampleSize], ConditionListLength, OneOrMany] = [500]  # noqa: RUF012
    """Sample sizes."""
    b1: Annotated[list[Logits], ConditionListLength, OneOrMany] = [0.5]  # noqa: RUF012
    """Effects of the treatment."""
    b2: Annotated[list[Logits], ConditionListLength, OneOrMany] = [1.0]  # noqa: RUF012
    """Effects of the covariate."""
    cutpoint: Annotated[list[Logits], ConditionListLength, OneOrMany] = [0.0]  # noqa: RUF012
    """Thresholds at which the latent outcome is dichotomized."""
    het: Annotated[list[SdExcess], ConditionListLength, OneOrMany] = [0.0]  # noqa: RUF012
    """Relative increases in the treated group's residual SD: 1 doubles it."""
    replications: Annotated[int, Field(strict=True, ge=1, le=10**9), CoerceToInt] = 100
    """Samples per condition."""
    seed: Annotated[int, Field(strict=True, ge=0, lt=2**63), CoerceToInt] = 0
    """The random seed. The same seed gives the same result."""


class Performance(Result):
    """One method's performance, over the samples that it could fit."""

    method: Method
    cutpoint: float
    het: float
    bias: float | None
    """The mean of estimate − d."""
    bias_se: float | None
    rmse: float | None
    coverage: float | None
    """The proportion of 95% intervals that contain the population's d."""
    failures: int


class ConditionPerformance(Performance):
    n: int
    b1: float
    b2: float
    logit_bias: float | None
    """The mean of b − b1."""


class SimulateResult(Result):
    """Bias, RMSE and coverage of each method."""

    replications: int
    seed: int
    conditions: list[ConditionPerformance]
    summary: list[Performance]
