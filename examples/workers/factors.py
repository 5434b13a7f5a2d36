#!/usr/bin/env python3
"""A worker that sieves once, and then answers each number with its prime factors."""

import json
import math
import sys

LIMIT = 1_000_000

least = list(range(LIMIT + 1))  # each number's least prime factor
for number in range(math.isqrt(LIMIT), 1, -1):
    multiples = range(number * number, LIMIT + 1, number)
    least[multiples.start :: number] = [number] * len(multiples)


def factors(number):
    if not 1 <= number <= LIMIT:
        raise ValueError(f"{number} is not between 1 and {LIMIT}")
    return [least[number], *factors(number // least[number])] if number > 1 else []


print(json.dumps({"ready": True}), flush=True)
for line in sys.stdin:
    asked = json.loads(line)
    index, item = asked["index"], asked["item"]
    try:
        answer = {"result": factors(index if item is None else int(item))}
    except ValueError as error:
        answer = {"error": str(error)}
    print(json.dumps({"index": index, **answer}), flush=True)
