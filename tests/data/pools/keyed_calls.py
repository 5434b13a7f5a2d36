"""Prints the key of each of many calls, whose pickles differ from one process to the next."""

import abc
import collections
import contextlib
import dataclasses
import datetime
import decimal
import enum
import functools
import logging
import pathlib
import re
import typing

import attrs
import numpy as np
import pandas as pd
import pydantic

from tests.support.call_keys import Keys

T = typing.TypeVar("T")
WORDS = {"peat", "rig", "run", "croft", "loch", "glen"}
MISSING = object()
log = logging.getLogger("study")
shared = [1.5]
MODEL, OPTIMIZER = {"weights": shared}, {"parameters": shared}
LARGE = np.arange(20_000.0)
Pair = collections.namedtuple("Pair", "left right")


class Soil(enum.Enum):
    PEAT = enum.auto()
    CLAY = enum.auto()
    SAND = enum.auto()


class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): ...

    @abc.abstractmethod
    def edge(self): ...


@dataclasses.dataclass(frozen=True)
class Plot(typing.Generic[T]):
    name: str
    tags: frozenset = frozenset(WORDS)
    soil: Soil = Soil.PEAT

    @functools.cached_property
    def title(self):
        return self.name.title()


class Settings(pydantic.BaseModel):
    rate: float = 0.5


@attrs.frozen
class Site:
    name: str


class Place:
    def __init__(self, name):
        self.name, self.near = name, set()


class Tags(set):
    pass


@contextlib.contextmanager
def timed():
    yield


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def uses_much(word, default=MISSING, *, shape=Shape):
    class Inner:
        size = 3

    with timed():
        log.info(word)
    return word in {"a", "b", "c", "d"} | WORDS, fibonacci(9), MODEL, OPTIMIZER, LARGE, Inner


def closure(scale):
    return lambda x: np.linalg.norm(x) * scale


places = [Place(word) for word in sorted(WORDS)]
for place in places:
    place.near.update(places)
CALLS = {
    "globals": (uses_much, "peat"),
    "closure": (closure(2), [3, 4]),
    "partial": (functools.partial(uses_much, default=Soil.CLAY), "rig"),
    "method": (Plot("north").__repr__,),
    "sets": (len, WORDS, {frozenset(WORDS - {word}) for word in WORDS}, set(Soil), Tags(WORDS)),
    "instances": (len, {Plot(word) for word in WORDS}, Pair(1, WORDS), Settings(), Site("a")),
    "graph": (len, set(places)),
    "library": (len, re.compile("a+"), pathlib.Path("a"), decimal.Decimal(1), datetime.date.max),
    "arrays": (np.sum, np.eye(3)[::2], np.array([WORDS]), np.random.default_rng(1), np.float32(2)),
    "table": (pd.DataFrame.describe, pd.DataFrame({"a": sorted(WORDS), "b": range(6)})),
}
keys = Keys(closure(1), (WORDS,))
for name, call in CALLS.items():
    print(name, keys(*call).hex())
