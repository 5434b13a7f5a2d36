#!/usr/bin/env python3
"""Prints how many primes there are in one block of numbers, on one CPU: primes.py BLOCK."""

import math
import sys

BLOCK = 200_000


def is_prime(number):
    if number < 4:
        return number > 1
    return number % 2 == 1 and all(number % d for d in range(3, math.isqrt(number) + 1, 2))


if __name__ == "__main__":
    first = int(sys.argv[1]) * BLOCK
    print(sum(map(is_prime, range(first, first + BLOCK))))
