#!/usr/bin/env python3
"""Scores Python files by how much they surprise a language model of the standard library.

The model is an interpolated trigram model, which takes seconds to build. A file takes milliseconds.
With files as arguments it scores those and exits. With none, it is a worker.
"""

import argparse
import itertools
import json
import math
import re
import sys
import sysconfig
from collections import Counter

from list_sources import sources

TOKEN = re.compile(r"\w+|\S")
LEFT_OUT = ("site-packages", "dist-packages", "test", "tests", "idle_test")
WEIGHTS = (0.6, 0.3, 0.1)  # of trigrams, bigrams and single tokens


def tokens_of(path):
    with open(path, encoding="utf-8", errors="replace") as file:
        return ["", "", *map(sys.intern, TOKEN.findall(file.read()))]


def trigrams(tokens):
    return zip(tokens, tokens[1:], tokens[2:], strict=False)


class Model:
    def __init__(self, folder):
        self.ones, self.twos, self.threes = Counter(), Counter(), Counter()
        for path in sources(folder, LEFT_OUT):
            tokens = tokens_of(path)
            self.ones.update(tokens)
            self.twos.update(itertools.pairwise(tokens))
            self.threes.update(trigrams(tokens))
        self.total = self.ones.total() + len(self.ones) + 1  # one more of each, and of the unseen

    def score(self, path):
        tokens, bits = tokens_of(path), 0.0
        for (a, b, c), count in Counter(trigrams(tokens)).items():
            chance = (
                WEIGHTS[0] * self.threes.get((a, b, c), 0) / self.twos.get((a, b), 1)
                + WEIGHTS[1] * self.twos.get((b, c), 0) / self.ones.get(b, 1)
                + WEIGHTS[2] * (self.ones.get(c, 0) + 1) / self.total
            )
            bits -= count * math.log2(chance)
        size = len(tokens) - 2
        return {"bits_per_token": round(bits / max(1, size), 3), "tokens": size, "file": path}


def serve(model):
    print(json.dumps({"ready": True}), flush=True)
    for line in sys.stdin:
        asked = json.loads(line)
        try:
            answer = {"result": model.score(asked["item"])}
        except OSError as error:
            answer = {"error": str(error)}
        print(json.dumps({"index": asked["index"], **answer}), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--learn-from", metavar="FOLDER", default=sysconfig.get_path("stdlib"))
    given = parser.parse_args()
    model = Model(given.learn_from)
    print(f"learnt {len(model.threes):,} trigrams", file=sys.stderr)
    for path in given.files:
        print(json.dumps(model.score(path)))
    if not given.files:
        serve(model)
