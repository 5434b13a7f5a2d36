"""The formats that a client and its workers send each other.

An item is a list of words separated by spaces: a context, a name, and the pickled arguments. The
name is `:` and the function's, quoted as in a URL, and only the dashboard reads it. The others are
base64, or `@` and a blob's name, which is its digest, `-` and its size. Then `&` names blobs that
the pickles refer to, for the node to fetch ahead. The orchestrator adds a word for each of the
call's parents: `=` and its answer in base64, or `#` and the name of a blob that holds it.

An answer is as `answers.py` says. What the call prints goes to its task's stderr.

Records are pickled as plain tuples, so that no class is needed to load them.
"""

import re
import struct
from typing import NamedTuple

FORMAT = 2
HEAD = struct.Struct("<BI")  # The format, and the size of the pickle.
NAME, BLOB, AHEAD, VALUE, STORED_VALUE = ":", "@", "&", "=", "#"
LOG_RECORD = b"[runrig log record] "  # On stderr, the rest of such a line is JSON.
WARNING = b"[runrig warning] "  # So is the rest of this one.
RECORD = re.compile(rb'(%s|%s)(\[".*\}\])\n' % (re.escape(LOG_RECORD), re.escape(WARNING)))
PROTOCOL = 5
PLAIN = frozenset({int, float, bool, str, bytes, type(None)})  # These need no cloudpickle.

Piece = bytes | str  # The bytes themselves, or the name of a blob that holds them.

# A definition's key is a namespace and a global's name, or else CLASS or LINES and a name.
Key = tuple[str, str]
CLASS, LINES = "<class>", "<lines>"
NAMESPACE, MODULE = "<namespace>", "<module>"  # Pickles can refer to these too.
PARENT = "<parent>"  # With a position among the futures in a call's arguments.


class Definition(NamedTuple):
    """A global, a class, or the source lines of a file."""

    version: str  # If there is no piece, this says why it could not be pickled.
    piece: Piece | None
    uses: tuple[Key, ...]
    position: int | None  # Globals that share an object are pickled together, in one list.


class Module(NamedTuple):
    file: str  # On the client.
    is_package: bool
    source: bytes


class Context(NamedTuple):
    """What all calls of one function have in common."""

    function: Piece
    definitions: dict[Key, Definition]
    modules: Piece
    generation: int  # It goes up whenever the modules change.
    chunked: bool
    inherited: frozenset[Key]  # These are loaded only if a parent's value refers to them.


class Start(NamedTuple):
    """What a worker needs before its first call. It is a JSON file among the job's inputs."""

    format: int
    env: dict[str, str | None]  # The variables that the shell or Python may have changed.
    path: list[str]
    argv: list[str]
    script: str | None
    settings: str  # This, the registrations and the initializer are items.
    registrations: list[str]
    initializer: str | None
    calls_per_process: int | None
    max_answer_bytes: int
