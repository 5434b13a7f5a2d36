"""Solves a system with the factors, and checks the answer against the original matrix."""

import hashlib

import numpy as np
from matrix import Matrix

LARGEST_RESIDUAL = 16.0


def check(matrix: Matrix) -> tuple[float, str]:
    """The scaled residual, and a digest of the pivots and the solution."""
    whole = np.random.default_rng([matrix.seed, 1]).integers(1, 10, matrix.n).astype(float)
    b, norm = _times(matrix, whole)
    x = matrix.solve(b)
    error = np.abs(_times(matrix, x)[0] - b).max()
    scale = np.finfo(float).eps * matrix.n * (norm * np.abs(x).max() + np.abs(b).max())
    # The last bits of x differ between kinds of CPU. It should be whole numbers, so rounding
    # removes them with no entry near the edge between two roundings.
    rounded = np.concatenate([*matrix.orders, x.round(4)]).astype("<f8")
    return float(error / scale), hashlib.sha256(rounded.tobytes()).hexdigest()[:16]


def _times(matrix: Matrix, vector: np.ndarray) -> tuple[np.ndarray, float]:
    """A @ vector, and A's largest sum of a row. A was overwritten, so it is made again."""
    sums = np.zeros((2, matrix.n))
    for k in matrix.mine:
        block = matrix.original(k)
        sums += block @ vector[matrix.span(k)], np.abs(block).sum(axis=1)
    product, rows = matrix.ranks.add_up(sums)
    return product, rows.max()
