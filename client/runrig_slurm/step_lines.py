"""Finds the srun commands in a shell script, so that it does not queue only to fail at one."""

import re
import shlex
from collections.abc import Iterator

_SHELL = re.compile(r"#![^\n]*\b(?:ba|da|k|z)?sh\b")
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-?\s*['\"\\]?([A-Za-z_]\w*)")
_BEFORE_A_COMMAND = {"time", "exec", "if", "then", "else", "do", "while", "until", "!", "{"}


def find(script: str) -> Iterator[tuple[int, list[str]]]:
    """Give each one's line and its words. Only a line that can be read by itself is looked at."""
    if not _SHELL.match(script) or "srun" not in script:
        return
    lines, unfinished = enumerate(script.split("\n"), 1), ""
    for number, line in lines:
        while line.endswith("\\"):
            line = line[:-1] + next(lines, (0, ""))[1]
        try:
            words = _split(unfinished + line)
        except ValueError:  # A quotation goes on, and what is in it is not a command.
            unfinished = "'" if _is_open(unfinished + line, "'") else '"'
            continue
        unfinished = ""
        yield from ((number, each) for each in _commands(words))
        if any(word.startswith("<<") for word in words) and (end := _HERE_DOCUMENT.search(line)):
            next((None for _, text in lines if text.strip() == end[1]), None)


def _split(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    return list(lexer)


def _is_open(line: str, quote: str) -> bool:
    try:
        _split(f"{line} {quote}")
    except ValueError:
        return False
    return True


def _commands(words: list[str]) -> Iterator[list[str]]:
    command = list[str]()
    for word in (*words, ";"):
        if word and not word.strip(";&|()<>"):
            if command[:1] == ["srun"]:
                yield command[1:]
            command = [word] if word[0] in "<>" else []
        elif command or not (word in _BEFORE_A_COMMAND or re.match(r"\w+=", word)):
            command.append(word)
