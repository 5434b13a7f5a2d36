"""SQLite before 3.32 takes at most 999 variables in a statement. A list of ids may have more."""

import sqlite3
from itertools import chain
from typing import Any

LOWEST_LIMIT = 999


def within_limit(
    _connection: object, cursor: Any, statement: str, values: Any, _context: object, many: bool
) -> tuple[str, Any]:
    """Write the values into a statement that has too many. It is SQLAlchemy's hook for that."""
    if many or len(values) <= LOWEST_LIMIT:
        return statement, values
    if len(values) <= cursor.connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER):
        return statement, values
    pieces = zip(statement.split("?"), [*map(_literal, values), ""], strict=True)
    return "".join(chain.from_iterable(pieces)), ()


def _literal(value: object) -> str:
    """Text goes in hexadecimal, so that nothing in it can be taken for SQL."""
    if value is None:
        return "NULL"
    if isinstance(value, str):
        return f"CAST(x'{value.encode().hex()}' AS TEXT)"
    if isinstance(value, bytes | memoryview):
        return f"x'{value.hex()}'"
    if isinstance(value, int | float):
        return f"({value + 0!r})"  # Adding makes a plain number of a flag or an enum.
    raise TypeError(f"SQLite cannot store a {type(value).__name__}")
