"""Calls whose cost is in their arguments and results, as Runrig, Ray and Dask all run them."""

import time

import numpy

_random = numpy.random.default_rng()


def there_and_back(run, count, size):
    """`run` calls a function on each argument, with one `submit` each, and returns the values.

    No array was ever sent before, so no cache helps. With no `size`, the calls are no-ops.
    """
    given = [_random.random(size // 8) for _ in range(count)] if size else list(range(count))
    # A lambda travels as a script's function does, and no worker need import this module.
    function = (lambda array: array + 1) if size else (lambda number: number)
    began = time.perf_counter()
    values = run(function, given)
    took = time.perf_counter() - began
    for argument, value in zip(given, values, strict=True):
        assert numpy.array_equal(value, function(argument))
    return took


def by_futures(submit):
    def run(function, given):
        return [future.result() for future in [submit(function, each) for each in given]]

    return run
