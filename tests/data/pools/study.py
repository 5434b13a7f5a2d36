"""A study of 200 calls, which stand still halfway until there is a file named `go`."""

import os
import time
from dataclasses import dataclass

import runrig

EXPONENT = 2


@dataclass
class Trial:
    number: int
    score: int


def trial(number):
    with open("started", "a") as file:
        file.write(f"{number}\n")
    while number >= 100 and not os.path.exists("go"):
        time.sleep(0.02)
    return Trial(number, number**EXPONENT)


with runrig.Executor(2, key=os.getcwd()[-60:]) as pool:
    futures = [pool.submit(trial, number) for number in range(50)]
    mapped = pool.map(trial, range(50, 200))
    trials = [*(each.result() for each in futures), *mapped]
assert trials == [Trial(number, number**EXPONENT) for number in range(200)]
print(len(trials), sum(each.score for each in trials))
