"""The arithmetic that one rank does alone. Nearly all of it is in products of matrices."""

import numpy as np

LEAF = 16  # columns below which halving costs more calls than it saves
TILE = 1024


def factor(panel: np.ndarray) -> np.ndarray:
    """Overwrites a tall matrix with its L and U. Row i of those stands for row order[i] of it.

    It is fastest in Fortran's order, where each column is in one piece.
    """
    order = np.arange(len(panel))
    _factor_halves(panel, order, 0, panel.shape[1])
    return order


def _factor_halves(panel: np.ndarray, order: np.ndarray, first: int, end: int) -> None:
    if end - first <= LEAF:
        _factor_columns(panel, order, first, end)
        return
    half = (first + end) // 2
    left, right = slice(first, half), slice(half, end)
    _factor_halves(panel, order, first, half)
    solve_lower(panel[left, left], panel[left, right])
    panel[half:, right] -= np.matmul(panel[half:, left], panel[left, right], order="F")
    _factor_halves(panel, order, half, end)


def _factor_columns(panel: np.ndarray, order: np.ndarray, first: int, end: int) -> None:
    """Crout's order of work, which writes each column once."""
    for j in range(first, end):
        column = panel[j:, j]
        column -= panel[j:, first:j] @ panel[first:j, j]
        pivot = j + np.abs(column).argmax()
        panel[j], panel[pivot] = panel[pivot], panel[j].copy()
        order[j], order[pivot] = order[pivot], order[j]
        column[1:] *= 1 / column[0]
        panel[j, j + 1 : end] -= panel[j, first:j] @ panel[first:j, j + 1 : end]


def solve_lower(square: np.ndarray, right: np.ndarray) -> None:
    """Overwrites `right` with L^-1 right, where L is ones, and `square` below its diagonal."""
    size = len(square)
    if size <= 2 * LEAF:  # numpy has no triangular solver, and its inverse is the quickest way
        right[:] = np.linalg.inv(np.tril(square, -1) + np.eye(size)) @ right
        return
    half = size // 2
    solve_lower(square[:half, :half], right[:half])
    right[half:] -= square[half:, :half] @ right[:half]
    solve_lower(square[half:, half:], right[half:])


def subtract_product(target: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """target -= left @ right, by tiles, so that the product never leaves the cache."""
    room = np.empty(TILE * TILE)
    for row in range(0, target.shape[0], TILE):
        for column in range(0, target.shape[1], TILE):
            tile = target[row : row + TILE, column : column + TILE]
            product = room[: tile.size].reshape(tile.shape)
            tile -= np.matmul(left[row : row + TILE], right[:, column : column + TILE], out=product)


def reorder(rows: np.ndarray, order: np.ndarray) -> None:
    """rows[:] = rows[order], touching only those that move."""
    moved = np.flatnonzero(order != np.arange(len(order)))
    rows[moved] = rows[order[moved]]


def copy(target: np.ndarray, source: np.ndarray) -> None:
    """Between C's order and Fortran's, a few rows at a time are far faster than all at once."""
    for row in range(0, len(source), 128):
        target[row : row + 128] = source[row : row + 128]
