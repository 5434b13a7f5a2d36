"""Matches paths against the patterns of one .gitignore file, or of anything in that syntax."""

import itertools
import re
from collections.abc import Iterable, Iterator

from runrig_shared.errors import BadInput


class Patterns:
    """pathspec translates each pattern, and they are joined into a few expressions here.

    Its own matcher tries them one by one, which for the usual 150 takes 0.1 ms for each file. It
    also lets a pattern match what is inside a folder, which a walk that skips folders must not.
    """

    def __init__(self, lines: Iterable[str], strict: bool = False) -> None:
        """Git passes over a pattern that is not valid. With `strict`, it is refused."""
        self._runs: list[tuple[bool, re.Pattern[str], re.Pattern[str]]] = []  # The last is first.
        for ignores, run in itertools.groupby(_translated(lines, strict), lambda each: each[0]):
            _, by_name, expressions = zip(*run, strict=True)
            of_names = itertools.compress(expressions, by_name)
            of_paths = itertools.compress(expressions, (not each for each in by_name))
            self._runs.insert(0, (ignores, _any_of(of_names), _any_of(of_paths)))

    def ignores(self, path: str, is_folder: bool) -> bool | None:
        """Give the verdict of the last pattern that matches, or None if none does."""
        name = path.rpartition("/")[2]
        if is_folder:
            name, path = name + "/", path + "/"
        for ignores, of_names, of_paths in self._runs:
            if of_names.fullmatch(name) or of_paths.fullmatch(path):
                return ignores
        return None


def _translated(lines: Iterable[str], strict: bool) -> Iterator[tuple[bool, bool, str]]:
    """Yield whether each pattern ignores, whether it is for names alone, and its expression."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern  # It is slow to import.

    for line in lines:
        text = line if line.endswith("\\ ") else line.rstrip()
        if not text or text.startswith("#"):
            continue
        by_name, pattern = _anchored(text.removeprefix("!"))
        try:
            expression, _ = GitIgnoreSpecPattern.pattern_to_regex(pattern)
            if expression:
                yield not text.startswith("!"), by_name, re.sub(r"\(\?P<\w+>", "(?:", expression)
        except ValueError:
            if strict:
                raise BadInput(f"{line!r} is not a pattern in the syntax of .gitignore") from None


def _anchored(pattern: str) -> tuple[bool, str]:
    """Rewrite a pattern so that it matches a whole name, or else a whole path, and no more."""
    body = pattern.removesuffix("/")
    end = pattern[len(body) :]
    if body.rpartition("/")[2] == "**":
        body += "/*"
    if "/" in (name := re.sub(r"^/?(\*\*/)+", "", body)):
        return False, "/" + body.removeprefix("/") + end
    return True, "/" + name + end


def _any_of(expressions: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(each.removeprefix("^") for each in expressions) or "(?!)", re.DOTALL)
