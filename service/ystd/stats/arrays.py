"""Array type aliases, and operations on square matrices with an optional leading batch axis."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]


def get_diagonal(matrix: Floats) -> Floats:
    """Return a view (..., n) of the diagonal of `matrix` (..., n, n), writable if `matrix` is."""
    view = matrix.diagonal(0, -2, -1)
    view.setflags(write=matrix.flags.writeable)
    return view


def add_ridge(matrix: Floats) -> Floats:
    """Return a copy of `matrix` with its diagonal increased by a relative 1e-14 plus 1e-200.

    This prevents one singular sample from raising `LinAlgError` for the whole batch.
    """
    regularized = matrix.copy()
    diagonal_entries = get_diagonal(regularized)
    diagonal_entries += diagonal_entries * 1e-14 + 1e-200
    return regularized


def invert_matrix(matrix: Floats) -> Floats:
    """Return the inverse of `matrix` (..., n, n), after `add_ridge`."""
    return np.linalg.inv(add_ridge(matrix))
