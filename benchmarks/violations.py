"""How often the monitor raises a false alarm, or misses a slow rank, on seeded timings."""

import sys
from itertools import product

from tests.support.timings import LU, found, timings


def alarms(model, ranks, sigma, seeds, spiked):
    spikes = (range(seed % 7, 40, 11) if spiked else () for seed in seeds)
    runs = (timings(model, s, ranks, sigma, spikes=at) for s, at in zip(seeds, spikes, strict=True))
    return sum(bool(found(model, run)) for run in runs)


def misses(model, ranks, sigma, seeds, times):
    """Half the runs slow down as early as the model can tell."""
    missed = 0
    for seed in seeds:
        since, slow = (6 * (model == "learned"), 12)[seed % 2], seed // 2 % ranks
        seen = found(model, timings(model, seed, ranks, sigma, slow, times, since, count=since + 5))
        missed += not seen or seen[0][:2] != ("rank", (slow,))
    return missed


def main(count=1000):
    print(f"Of {count} runs each: noise, model, ranks; alarms, with spikes; misses at 4x, at 3x")
    for sigma, model, ranks in product((0.2, 0.3), ("fixed:1s", "learned", LU), (1, 2, 4)):
        case = model, ranks, sigma, range(count)
        counts = alarms(*case, False), alarms(*case, True), misses(*case, 4), misses(*case, 3)
        print(f"{sigma:.0%}  {model:<18}{ranks}", *(f"{each:5}" for each in counts), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
