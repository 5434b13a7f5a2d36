"""Marks that let a function's stdout travel inside its task's stderr, in the order of printing.

UTF-8 never has these bytes, and each stands alone, so a stream can be cut anywhere.
"""

import re

TO_STDOUT, TO_STDERR = b"\xfe", b"\xff"

_BOTH = TO_STDOUT + TO_STDERR
_ESCAPES = bytes.maketrans(_BOTH, b"\xfd\xfd")  # It is not UTF-8 either, so it decodes the same.
_MARK = re.compile(b"([%s])" % _BOTH)


def mark(data: bytes, is_stdout: bool) -> bytes:
    data = data.translate(_ESCAPES)
    return TO_STDOUT + data + TO_STDERR if is_stdout else data


def split(data: bytes) -> list[bytes]:
    """Return the marks and the text between them, in order."""
    return [part for part in _MARK.split(data) if part]


def remove(data: bytes) -> bytes:
    return data.translate(None, _BOTH)
