"""Keys and values from another scheduler's file, read and refused as those of a TOML table are."""

import re

from runrig_shared.config.table import LARGEST, Table
from runrig_shared.errors import BadInput


def at_line(source: str, line: int, cause: str) -> BadInput:
    return BadInput(f"{source}, line {line}: {cause}")


def digits(value: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,20}", value) or int(value) > LARGEST:
        raise BadInput(f"{value[:80]!r} is not an integer from 0 to {LARGEST:,}")
    return int(value)


class FlatTable(Table):
    """Every value is text, and knows its line."""

    def __init__(self, source: str, line: int, kind: str, name: str) -> None:
        super().__init__("", source, (name,), {})
        self.line, self.kind = line, kind
        self._lines: dict[str | None, int] = {}

    def add(self, key: str, value: str, line: int) -> None:
        if not value:
            raise at_line(self.source, line, f"{key} has no value")
        if key in self.values:
            first = self._lines[key]
            cause = f"{key} is repeated in {self.kind} {self.name}, first on line {first}"
            raise at_line(self.source, line, cause)
        self.values[key], self._lines[key] = value, line

    def where(self, key: str | None = None) -> str:
        return f"{self.source}, line {self._lines.get(key, self.line)}"

    def refuse(self, key: str | None, cause: str) -> BadInput:
        return BadInput(f"{self.where(key)}: {cause}")
