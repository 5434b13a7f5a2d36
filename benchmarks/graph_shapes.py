"""The graphs that Runrig and Dask both run, each through its own `submit`."""

import time

import numpy

ARRAY = 10_000  # numbers, or 80K


def add(one, other):
    return one + other


def tree(submit, leaves, leaf=int):
    level = [submit(leaf, number) for number in range(leaves)]
    while len(level) > 1:
        level = [submit(add, *pair) for pair in zip(level[::2], level[1::2], strict=True)]
    return level[0]


def tree_of_arrays(submit, leaves):
    return tree(submit, leaves, lambda number: numpy.full(ARRAY, number))


def chain(submit, links):
    last = submit(int, 0)
    for number in range(1, links):
        last = submit(add, last, number)
    return last


def timed(submit, shape, size):
    build = {"tree": tree, "tree of arrays": tree_of_arrays, "chain": chain}[shape]
    began = time.perf_counter()
    total = build(submit, size).result()
    took = time.perf_counter() - began
    assert numpy.all(total == sum(range(size)))
    return took
