"""Files on a task's node that stand in for its stdin, stdout and stderr."""

import re

from runrig_shared.errors import BadInput

STREAMS = ("stdin", "stdout", "stderr")
LONGEST = 4096

_FIELD = re.compile(r"\{\{|\}\}|\{(job|index|attempt|node|rank)(?::0([1-9]|1[0-9]))?\}")


def check_path(path: str) -> str:
    if not 0 < len(path) <= LONGEST:
        raise BadInput(f"give a path of up to {LONGEST:,} characters")
    if re.search("[{}]", _FIELD.sub("", path)):
        raise BadInput(
            f"in {path}, only {{job}}, {{index}}, {{attempt}}, {{node}} and {{rank}} "
            "are filled in. Write {{ for a brace"
        )
    return path


def names_in(path: str) -> set[str]:
    return {found[1] for found in _FIELD.finditer(path) if found[1]}


def fill(path: str, **values: object) -> str:
    return _FIELD.sub(
        lambda found: str(values[found[1]]).zfill(int(found[2] or 0)) if found[1] else found[0][0],
        path,
    )
