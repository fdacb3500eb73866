"""The covariance of terms that are products of independent variables, such as squares and interactions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ystd.stats.arrays import Floats, Ints


@dataclass(frozen=True)
class FactorVariable:
    """A categorical variable. Basis function 0 is the constant 1, and basis function i is the dummy of level i."""

    proportions: Sequence[float]
    """The proportions of levels 1 and above, which excludes the reference level."""

    def compute_moments(self, max_index: int) -> tuple[Floats, Floats]:
        """Return the means and covariance matrix of all basis functions, regardless of `max_index`.

        The dummies of two levels with proportions p and q have covariance −p·q.
        """
        means = np.array([0.0, *self.proportions])
        covariance = np.diag(means) - np.outer(means, means)
        means[0] = 1
        return means, covariance


@dataclass(frozen=True)
class ContinuousVariable:
    """A continuous variable x, whose basis function i is xⁱ."""

    mean: float
    variance: float

    def compute_moments(self, max_index: int) -> tuple[Floats, Floats]:
        """Return the means and covariance matrix of the powers 0 to `max_index` of x, assuming that x is normal."""
        means = np.ones(max_index + 1)
        for power in range(1, max_index + 1):
            means[power] = self.mean * means[power - 1] + (power - 1) * self.variance * means[max(power - 2, 0)]
        # Expanding each power in Hermite polynomials avoids E[xy] − E[x]E[y], which suffers catastrophic cancellation
        # for variables such as calendar years.
        covariance = np.zeros((max_index + 1, max_index + 1))
        for order in range(1, max_index + 1):
            loading = np.array(
                [math.comb(power, order) * means[max(power - order, 0)] for power in range(max_index + 1)]
            )
            covariance += math.factorial(order) * np.float64(self.variance) ** order * np.outer(loading, loading)
        return means, covariance


class ProductTerms(NamedTuple):
    """Model terms that are products of basis functions of variables.

    Term j is `constants[j]` times the product, over variables v, of basis function `function_indexes[v, j]` of v.
    """

    variables: Sequence[FactorVariable | ContinuousVariable]
    function_indexes: Ints
    """The index of each variable's basis function in each term, shape (variables, terms)."""
    constants: Floats

    def compute_covariance(self) -> Floats:
        """Return the covariance (terms, terms) of the terms, assuming that the variables are independent."""
        term_count = len(self.constants)
        covariance = np.zeros((term_count, term_count))
        means = self.constants
        for variable, indexes in zip(self.variables, self.function_indexes, strict=True):
            all_means, all_covariances = variable.compute_moments(indexes.max())
            variable_covariance = all_covariances[indexes[:, None], indexes]
            variable_means = all_means[indexes]
            covariance = (
                covariance * (variable_covariance + np.outer(variable_means, variable_means))
                + np.outer(means, means) * variable_covariance
            )
            means = means * variable_means
        return covariance
