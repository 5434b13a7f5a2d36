"""What the client and its workers send each other.

An item is words with spaces between: a context, then the pieces of the arguments' pickles. Each
word is base64, or `@` and a parcel's digest. An answer is HEAD, what was printed, and a pickle.
"""

import struct
from typing import NamedTuple

FORMAT = 1
HEAD = struct.Struct("<BI")  # the format, and the size of what was printed
PARCEL = "@"
PROTOCOL = 5
PLAIN = frozenset({int, float, bool, str, bytes, type(None)})  # the standard pickler will do

Piece = bytes | str  # the bytes themselves, or a parcel's digest

# What a definition is known by: a namespace and a global's name, or else one of these and a name.
Key = tuple[str, str]
CLASS, LINES = "<class>", "<lines>"

# A version, the pickle, and the keys that it uses. With no pickle, the version says why not.
Definition = tuple[str, Piece | None, tuple[Key, ...]]

Module = tuple[str, bool, bytes]  # its file on the client, whether it is a package, and its source


class Context(NamedTuple):
    """All that calls of one function have in common."""

    function: Piece
    definitions: dict[Key, Definition]
    sources: Piece
    generation: int  # of the sources. It only grows
    chunked: bool


class Start(NamedTuple):
    """Among the job's inputs, as JSON."""

    format: int
    folder: str | None
    path: list[str]
    argv: list[str]
    script: str | None
    initializer: str | None  # an item
    calls_per_process: int | None
    most: int  # bytes in an answer
