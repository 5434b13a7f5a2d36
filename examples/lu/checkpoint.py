"""The whole state in one file: a line of JSON, each iteration's order of rows, then the blocks.

Runrig saves only rank 0's file, and gives it to every rank of the next attempt.
"""

import json
import os

import numpy as np
from matrix import Matrix


def save(matrix: Matrix, path: str) -> None:
    """Every rank calls this, and none returns until the file is in place."""
    if matrix.ranks.rank == 0:
        _write(matrix, path)
    else:
        for k in matrix.mine:
            matrix.ranks.send(0, np.ascontiguousarray(matrix.block(k)))
    matrix.ranks.meet()


def _write(matrix: Matrix, path: str) -> None:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(f"{path}.part", "wb") as file:
        head = {"format": 1, "of": _name(matrix), "iterations": len(matrix.orders)}
        file.write(json.dumps(head).encode() + b"\n")
        file.writelines(matrix.orders)
        for k in range(matrix.blocks):  # one at a time, as the whole may not fit in one node
            block = np.empty((matrix.n, matrix.width(k)))
            if k in matrix.mine:
                block[:] = matrix.block(k)
            else:
                matrix.ranks.receive(matrix.owner(k), block)
            file.write(block)
    os.replace(f"{path}.part", path)


def restore(matrix: Matrix, path: str) -> None:
    """Each rank reads its own blocks, so there may be more or fewer ranks than wrote it."""
    with open(path, "rb") as file:
        try:
            head = json.loads(file.readline(1000))
            version, name, done = head["format"], head["of"], range(head["iterations"])
        except (ValueError, KeyError, TypeError):
            version = None
        if version != 1:
            raise ValueError(f"{path} is not a checkpoint of this program")
        if name != _name(matrix):
            raise ValueError(f"{path} is a checkpoint for {name}, not {_name(matrix)}")
        matrix.orders = [np.fromfile(file, np.int64, matrix.n - k * matrix.nb) for k in done]
        start = file.tell()
        if os.path.getsize(path) != start + 8 * matrix.n**2:
            raise ValueError(f"{path} is not a whole checkpoint")
        for k in matrix.mine:
            block = matrix.block(k)
            file.seek(start + 8 * matrix.n * k * matrix.nb)
            block[:] = np.fromfile(file, float, block.size).reshape(block.shape)


def _name(matrix: Matrix) -> str:
    return f"n={matrix.n} nb={matrix.nb} seed={matrix.seed}"
