"""The lines that pass between a runner and a worker. See docs/reference/workers.md."""

import json
import re
from collections.abc import Iterator, Sequence
from json.encoder import encode_basestring
from typing import NamedTuple, NoReturn

from runrig_shared import limits
from runrig_shared.job.template import Item
from runrig_shared.units import format_size

QUOTED = 200
USE_STDERR = "stdout is for answers only, so print anything else to stderr"

_USUAL = re.compile(rb'\{"index": ?(\d{1,18}), ?"(?:result": ?|bytes": ?(\d{1,9})\}\Z)')
# A digest, perhaps with a size, or else a call's job and task.
BLOB = re.compile(r"[0-9a-f]{64}(?:-[0-9]{1,10})?|[0-9]{1,18}\.[0-9]{1,18}")


class Fault(Exception):
    """A worker broke the protocol. The text says what it did, as in "printed ..."."""


class Answer(NamedTuple):
    stdout: bytes = b""  # It is spelled as the worker did, so that no number is rounded.
    error: str | None = None
    size: int | None = None  # This many raw bytes follow.
    blob: str | None = None  # The worker needs this blob before it can answer.
    installing: bool | None = None  # It has begun to install a package, or has finished.


class _NotJson(ValueError):
    pass


def _refuse(constant: str) -> NoReturn:
    raise _NotJson(constant)


_DECODER = json.JSONDecoder(parse_constant=_refuse)


def request(index: int, item: Item, columns: Sequence[str]) -> bytes:
    if item is None:
        text = "null"
    elif isinstance(item, str):
        text = encode_basestring(item)
    else:
        cells = zip(map(encode_basestring, columns), map(encode_basestring, item), strict=True)
        text = "{" + ",".join(map(":".join, cells)) + "}"
    # A byte that was not UTF-8 is a lone surrogate, and Python's escape for that is also JSON's.
    return f'{{"index":{index},"item":{text}}}\n'.encode(errors="backslashreplace")


def blob_header(size: int, error: str) -> bytes:
    header = {"error": error} if error else {"bytes": size}
    return json.dumps(header, separators=(",", ":")).encode() + b"\n"


def quote(line: bytes) -> str:
    text = line[: 4 * QUOTED].decode(errors="replace").strip()
    return repr(text[:QUOTED]) + "..." * (len(text) > QUOTED)


def check_ready(line: bytes) -> None:
    try:
        parsed = json.loads(line)
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict) or parsed.get("ready") is not True:
        raise Fault(f'printed {quote(line)} in place of {{"ready": true}}: {USE_STDERR}')


def parse(line: bytes, index: int, function: bool) -> Answer:
    """Parse a stripped line. Only a function's worker may send or ask for bytes."""
    try:
        if (usual := _USUAL.match(line)) and usual[1] == b"%d" % index:
            if usual[2] is None and line.endswith(b"}"):
                text = (result := line[usual.end() : -1].strip(b" ")).decode()
                if _is_one_value(text):
                    return Answer(result.replace(b"\r", b" ") + b"\n")
            elif usual[2] and function and b"%d" % (size := int(usual[2])) == usual[2]:
                return Answer(b"", None, size)
        parsed = _DECODER.decode(text := line.decode())
        return _to_answer(line, text, parsed, index, function)
    except UnicodeDecodeError:
        raise Fault(f"printed a line that is not UTF-8, {quote(line)}") from None
    except RecursionError:
        raise Fault("printed a line that is nested too deeply to be read") from None
    except _NotJson as constant:
        raise Fault(f"answered with {constant}, which is not JSON: use null or a string") from None
    except ValueError as error:
        hint = error if line.startswith(b'{"') else USE_STDERR
        raise Fault(f"printed a line that is not JSON, {quote(line)}: {hint}") from None


def _is_one_value(text: str) -> bool:
    try:
        return _DECODER.raw_decode(text)[1] == len(text)
    except ValueError:
        return False


def _to_answer(line: bytes, text: str, parsed: object, index: int, function: bool) -> Answer:
    if not isinstance(parsed, dict):
        raise Fault(f"printed {quote(line)}, which is no answer: {USE_STDERR}")
    if type(parsed.get("index")) is not int or parsed["index"] != index:
        raise Fault(f'answered {quote(line)}, where the answer must have "index": {index}')
    error, size, blob = parsed.get("error"), parsed.get("bytes"), parsed.get("parcel")
    if error is not None and not isinstance(error, str):
        error = dict(_members(text))["error"]
    if function and type(size) is int and size >= 0:
        if size > limits.MAX_OUTPUT:
            most = format_size(limits.MAX_OUTPUT)
            raise Fault(f"answered with {format_size(size)}, past the limit of {most}")
        return Answer(error=error, size=size)
    if function and isinstance(blob, str) and BLOB.fullmatch(blob):
        return Answer(blob=blob)
    if function and isinstance(installing := parsed.get("installing"), bool):
        return Answer(installing=installing)
    if error is not None:
        return Answer(error=error)
    if "result" not in parsed:
        raise Fault(f'answered {quote(line)}, which has neither "result" nor "error"')
    return Answer(dict(_members(text))["result"].replace("\r", " ").encode() + b"\n")


def _members(text: str) -> Iterator[tuple[str, str]]:
    """Yield the names in a valid object, each with the text of its value."""
    start = _skip(text, 1)
    while text[start] != "}":
        name, end = _DECODER.raw_decode(text, start)
        _, end = _DECODER.raw_decode(text, start := _skip(text, end))
        yield name, text[start:end]
        start = _skip(text, end)


def _skip(text: str, at: int) -> int:
    while text[at] in " \t\r:,":
        at += 1
    return at
