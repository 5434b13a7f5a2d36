"""Reads a TOML file's tables, and refuses a bad value with its file, line and cause."""

import bisect
import dataclasses
import difflib
import itertools
import math
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from runrig_shared import limits
from runrig_shared.errors import BadInput
from runrig_shared.units import format_size, parse_size, parse_time

T = TypeVar("T")
D = TypeVar("D")

NAME = re.compile(limits.NAME_PATTERN)
LARGEST = 2**32 - 1

_fields: Callable[[Any], Iterable[dataclasses.Field[Any]]] = dataclasses.fields


class Table:
    def __init__(self, text: str, source: str, path: tuple[str, ...], values: dict[str, Any]):
        self._text, self.source, self._path, self.values = text, source, path, values

    @classmethod
    def load(cls, text: str, source: str) -> "Table":
        try:
            return cls(text, source, (), tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            # tomllib tells of a repeated key only in its message, and obscurely.
            hint = " A name or key may appear only once." if "Cannot" in str(error) else ""
            raise BadInput(f"{source} is not valid TOML: {error}.{hint}") from None
        except (RecursionError, ValueError):
            raise BadInput(f"{source} holds a value too deep or too long to read") from None

    @property
    def name(self) -> str:
        return self._path[-1]

    def refuse(self, key: str | None, cause: str) -> BadInput:
        path = (*self._path, key) if key is not None and key in self.values else self._path
        line = f", line {_line_of(self._text, path)}" if self._text else ""
        return BadInput(f"{self.source}{line}: {cause}")

    def only(self, known: Collection[str]) -> "Table":
        """Refuse any key that is not `known`."""
        for key in self.values:
            if key not in known:
                where = ".".join(self._path)
                raise self.refuse(key, f"unknown key {key} in [{where}]{suggest(key, known)}")
        return self

    def table(self, key: str) -> "Table":
        path, values = (*self._path, key), self.values.get(key, {})
        if not isinstance(values, dict):
            raise self.refuse(key, f"{key} must be a table: write [{'.'.join(path)}]")
        return Table(self._text, self.source, path, values)

    def tables(self, most: int) -> Iterator["Table"]:
        """The tables under this one, each named by its key."""
        if len(self.values) > most:
            raise self.refuse(None, f"[{self.name}] is past the limit of {most:,} entries")
        for key in self.values:
            if not NAME.fullmatch(key):
                raise self.refuse(key, bad_name(key))
            yield self.table(key)

    def get(self, key: str, parse: Callable[[Any], T], default: D) -> T | D:
        try:
            return parse(self.values[key]) if key in self.values else default
        except BadInput as error:
            raise self.refuse(key, f"{key}: {error}") from None

    def parse_given(self, parsers: Mapping[str, Callable[[Any], Any]]) -> dict[str, Any]:
        return {k: self.get(k, parse, None) for k, parse in parsers.items() if k in self.values}

    def read(self, settings: type[T]) -> T:
        """Fill in a dataclass whose fields are each a `setting`, and refuse any other key."""
        return settings(**self.only(parsers(settings)).parse_given(parsers(settings)))

    def check_defined(self, key: str, kind: str, known: Collection[str]) -> None:
        """Refuse a key that names a pool or a class that there is not."""
        if (found := self.get(key, name, "")) and found not in known:
            raise self.refuse(key, f"the {kind} {found} is not defined{suggest(found, known)}")


def setting(parse: Callable[[Any], Any], default: object = None, unset: object = None) -> Any:
    """A key's parser, and its default as a file would spell it. With no default it is `unset`."""
    return dataclasses.field(default=unset, metadata={"parse": parse, "written": default})


def by_name(table: Table, parse: Callable[[Any], T]) -> dict[str, T]:
    """Read a table whose keys are names that its writer chose."""
    for key in table.values:
        if not NAME.fullmatch(key):
            raise table.refuse(key, bad_name(key))
    return table.parse_given(dict.fromkeys(table.values, parse))


def parsers(settings: type) -> dict[str, Callable[[Any], Any]]:
    return {field.name: field.metadata["parse"] for field in _fields(settings) if field.metadata}


def defaults(settings: type) -> dict[str, Any]:
    pairs = ((field.name, field.metadata["written"]) for field in _fields(settings))
    return {key: default for key, default in pairs if default is not None}


def suggest(name: str, known: Collection[str]) -> str:
    spelled = {each.lower(): each for each in known}
    if close := difflib.get_close_matches(name.lower(), spelled, n=1):
        return f": did you mean {spelled[close[0]]}?"
    more = ", and more" if len(known) > 20 else ""
    return f": the known ones are {', '.join(list(known)[:20])}{more}" if known else ""


def bad_name(text: str) -> str:
    return f"{text[:80]!r} is not a name: use {limits.NAME_RULE}"


def name(value: object) -> str:
    if not isinstance(value, str) or not NAME.fullmatch(value):
        raise BadInput(bad_name(str(value)))
    return value


def texts(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(each, str) and each for each in value):
        raise BadInput('it must be a list, such as ["one", "two"]')
    return tuple(value)


def names(value: object) -> tuple[str, ...]:
    return tuple(map(name, texts(value)))


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise BadInput(f"{value!r} is not true or false, written without quotes")
    return value


def whole_between(least: int, most: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        if type(value) is not int or not least <= value <= most:
            raise BadInput(f"{value!r} is not a whole number from {least:,} to {most:,}")
        return value

    return parse


def number_between(least: float, most: float) -> Callable[[object], float]:
    def parse(value: Any) -> float:
        if type(value) not in (int, float) or not least <= value <= most:
            raise BadInput(f"{value!r} is not a number from {least:,} to {most:,}")
        return float(value)

    return parse


whole, number = whole_between(0, LARGEST), number_between(0, LARGEST)
cpu_count = whole_between(1, limits.MAX_CPUS)


def size(value: object) -> int:
    return parse_size(str(value))


def memory(value: object) -> int:
    if (found := size(value)) < limits.MIN_MEMORY:
        raise BadInput(f"it must be {format_size(limits.MIN_MEMORY)} or more")
    return found


def regex(value: object) -> re.Pattern[str]:
    if not isinstance(value, str) or not value:
        raise BadInput("it must be a regular expression, in quotes, and not empty")
    try:
        return re.compile(value)
    except (re.error, OverflowError, RecursionError) as error:
        raise BadInput(f"{value!r} is malformed: {error}") from None


def one_of(*choices: T) -> Callable[[object], T]:
    def parse(value: object) -> T:
        for choice in choices:
            if value == choice:
                return choice
        raise BadInput(f"{value!r} is unknown{suggest(str(value), list(map(str, choices)))}")

    return parse


def time_from(least: str, most: float = math.inf) -> Callable[[object], float]:
    def parse(value: object) -> float:
        if (seconds := parse_time(str(value))) < parse_time(least):
            raise BadInput(f"{value!r} is too short: the least is {least}")
        if seconds > most:
            raise BadInput(f"{value!r} is too long: the most is {most:g}s")
        return seconds

    return parse


def ancestry(tables: Mapping[str, Table], kind: str) -> dict[str, tuple[str, ...]]:
    """Each table's name, then those of its `parent`, and so on up."""
    lines = {}
    for start, table in tables.items():
        line = [start]
        while parent := table.get("parent", name, ""):
            if parent not in tables:
                raise table.refuse(
                    "parent",
                    f"the {kind} {line[-1]} names the parent {parent}, which is not defined"
                    + suggest(parent, tables),
                )
            if parent in line:
                cycle = " > ".join([parent, *reversed(line[line.index(parent) :])])  # parents first
                raise table.refuse("parent", f"there is a {kind} cycle: {cycle}")
            line.append(parent)
            table = tables[parent]
        lines[start] = tuple(line)
    return lines


def _line_of(text: str, path: tuple[str, ...]) -> int:
    """tomllib keeps no positions, so find the shortest start of the file that has the key."""
    lines = text.split("\n")

    def has(count: int) -> bool:
        # A value may span lines. Closing a list gets past any number of them at once.
        ends = range(count, min(count + 200, len(lines)) + 1)
        for end, closer in itertools.product(ends, ("\n", "\n]")):
            try:
                found: Any = tomllib.loads("\n".join(lines[:end]) + closer)
            except tomllib.TOMLDecodeError:
                continue
            for key in path:
                if not isinstance(found, dict) or key not in found:
                    return False
                found = found[key]
            break
        return True

    return 1 + bisect.bisect_left(range(1, len(lines)), True, key=has)
