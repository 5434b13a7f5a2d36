"""Parses options as getopt_long does, and drops none without a notice."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from runrig_slurm import messages
from runrig_slurm.messages import Failure

VERSION = "22.05.8"  # The version of Slurm that these commands follow.

Given = dict[str, str]  # Options' values, by long name. A flag's is empty.


class Option(NamedTuple):
    name: str
    letter: str
    takes: str  # "=" for a value, "?" for an optional one, or "" for none.


def _options(text: str) -> Iterator[Option]:
    """Parse declarations such as `time,t=`."""
    for word in text.split():
        name, _, letter = word.rstrip("=?").partition(",")
        yield Option(name, letter, word[-1] if word[-1] in "=?" else "")


class Parser:
    """An option in `lists` may be repeated. `refused` has the unsupported ones, by advice."""

    def __init__(
        self,
        usage: str,
        known: str,
        harmless: str = "",
        refused: Mapping[str, str] | None = None,
        lists: Iterable[str] = (),
        aliases: Mapping[str, str] | None = None,
        status: int = 1,
        variables: str = "",
    ) -> None:
        self._usage, self._known, self._lists, self.status = usage, known, set(lists), status
        self._variables = variables
        self._harmless = {each.name for each in _options(harmless)}
        self._aliases, refused = aliases or {}, refused or {}
        self._refused = {o.name: advice for advice, text in refused.items() for o in _options(text)}
        every = " ".join(("version,V help usage", known, harmless, *refused.values()))
        self._by_name = {each.name: each for each in _options(every)}
        self._by_letter = {each.letter: each for each in self._by_name.values() if each.letter}

    def parse(
        self, words: list[str], anywhere: bool = False, causes: messages.Causes | None = None
    ) -> tuple[Given, list[str]]:
        """Return the options and the other words. Unless `anywhere`, options must come first.

        With `causes`, a word that cannot be read goes there, and the rest are still read.
        """
        given: Given = {}
        left, others = iter(words), []
        for word in left:
            if word == "--":
                break
            if word.startswith("-") and word != "-":
                with causes or contextlib.nullcontext():
                    found = [self._long(word, left)] if word[1] == "-" else self._short(word, left)
                    for option, value in found:
                        self._store(given, option, value)
            else:
                others.append(word)
                if not anywhere:
                    break
        return given, [*others, *left]

    def from_environment(self, variables: str) -> Given:
        """Read those in a list such as `SBATCH_{GRES TIMELIMIT=time}`. A later one overrides."""
        given: Given = {}
        for variable, option in named_variables(variables).items():
            if (text := os.environ.get(variable)) is None:
                continue
            takes = self._by_name[option].takes
            if takes == "=" or (takes and text not in ("0", "1")):
                given[option] = text
            elif text.lower() in ("", "yes") or (text.isdecimal() and int(text)):
                given[option] = ""
        return given

    def check(self, given: Given, causes: messages.Causes) -> None:
        for name in (name for name in given if name in self._refused):
            causes.add(messages.unsupported(f"--{name}", self._refused[name], self.status))

    def without_harmless(self, given: Given) -> Given:
        if ignored := [f"--{name}" for name in given if name in self._harmless]:
            messages.say(f"ignoring {', '.join(ignored)}, which Runrig does not have")
        return {name: value for name, value in given.items() if name not in self._harmless}

    def read(self, words: list[str]) -> tuple[Given, list[str]]:
        """Parse and check a command line. An alias is replaced by the option's usual name."""
        (typed, others), causes = self.parse(words, anywhere=True), messages.Causes()
        given = {self._aliases.get(name, name): text for name, text in typed.items()}
        inherited = self.from_environment(self._variables)
        if given.keys() & {"format", "Format", "long"}:  # Any of these replaces the others.
            inherited = {k: text for k, text in inherited.items() if k.lower() != "format"}
        self.check(given := inherited | given, causes)
        causes.attempt(None, check_cluster, given)
        causes.check()
        return self.without_harmless(given), others

    def _store(self, given: Given, option: Option, value: str) -> None:
        if option.name == "version":
            print(f"slurm {VERSION} (Runrig)")
            sys.exit()
        if option.name in ("help", "usage"):
            print(f"Usage: {messages.program} {self._usage}\n\nRunrig takes these options:")
            for name, letter, takes in _options(self._known):
                short = f"-{letter}," if letter else ""
                print(f"  {short:3} --{name}{'=VALUE' if takes == '=' else ''}")
            sys.exit()
        had = given.pop(option.name, None)  # The order then says which came last.
        given[option.name] = f"{had},{value}" if had and option.name in self._lists else value

    def _long(self, word: str, left: Iterator[str]) -> tuple[Option, str]:
        name, equals, value = word[2:].partition("=")
        alike = [each for each in self._by_name.values() if each.name.startswith(name)]
        if (option := self._by_name.get(name) or (alike[0] if len(alike) == 1 else None)) is None:
            raise self._usage_error(
                f"option '{word}' is ambiguous" if alike else f"unrecognized option '{word}'"
            )
        if equals and not option.takes:
            raise self._usage_error(f"option '--{option.name}' doesn't allow an argument")
        if option.takes == "=" and not equals:
            value = self._next(left, f"option '--{option.name}' requires an argument")
        return option, value

    def _short(self, word: str, left: Iterator[str]) -> Iterator[tuple[Option, str]]:
        for place, letter in enumerate(word[1:], 2):
            if (option := self._by_letter.get(letter)) is None:
                raise self._usage_error(f"invalid option -- '{letter}'")
            if not option.takes:
                yield option, ""
                continue
            missing = f"option requires an argument -- '{letter}'"
            yield option, word[place:] or ("" if option.takes == "?" else self._next(left, missing))
            return

    def _next(self, left: Iterator[str], missing: str) -> str:
        if (value := next(left, None)) is None:
            raise self._usage_error(missing)
        return value

    def _usage_error(self, cause: str) -> Failure:
        name = messages.program
        text = f'{name}: {messages.plain(cause)}\nTry "{name} --help" for more information'
        return Failure(text, self.status)


def named_variables(text: str) -> dict[str, str]:
    """Give each variable's option, which by default is its own name without the prefix."""
    found = {}
    for prefix, words in re.findall(r"(\w+){([^}]*)}", text):
        for name, _, option in (word.partition("=") for word in words.split()):
            found[prefix + name] = option or name.lower().replace("_", "-")
    return found


def check_cluster(given: Given) -> None:
    if others := set(given.get("clusters", "all").split(",")) - {"all", "runrig", "-1"}:
        raise messages.error(f"--clusters={min(others)}: there is only one, which is runrig")


def listed(given: Given, name: str) -> list[str]:
    return [word for word in given.get(name, "").split(",") if word]
