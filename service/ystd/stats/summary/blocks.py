"""Block-diagonal matrices. In a coefficient table, most predictors form a 1 × 1 block."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ystd.stats.arrays import Floats, Ints


class DiagonalBlock(NamedTuple):
    """One square block of a `BlockDiagonalMatrix`."""

    indexes: Ints
    """The block's row indexes in the full matrix, shape (m,). They need not be adjacent."""
    matrix: Floats
    """The block's elements, shape (m, m)."""


class BlockDiagonalMatrix(NamedTuple):
    """A matrix that is diagonal except within `blocks`."""

    diagonal: Floats
    """The full diagonal, including the elements within `blocks`."""
    blocks: Sequence[DiagonalBlock]

    def __matmul__(self, vector: Floats) -> Floats:
        product = self.diagonal * vector
        for indexes, matrix in self.blocks:
            product[indexes] = matrix @ vector[indexes]
        return product

    def get_submatrix(self, indexes: Ints) -> Floats:
        """Return the square submatrix at `indexes`, which must all belong to one block."""
        block = next(block for block in self.blocks if indexes[0] in block.indexes)
        block_indexes = (indexes[:, None] == block.indexes).argmax(1)
        return block.matrix[block_indexes[:, None], block_indexes]


def invert_covariance(covariance: Floats) -> Floats | None:
    """Return the inverse of `covariance`, or None if it is not numerically positive definite."""
    sd = np.sqrt(covariance.diagonal())
    scale = sd * sd[:, None]
    try:
        whitener = np.linalg.inv(np.linalg.cholesky(covariance / scale))
    except np.linalg.LinAlgError:
        return None
    inverse = whitener.T @ whitener
    return inverse / scale if inverse.max(initial=0) < 1e13 else None
