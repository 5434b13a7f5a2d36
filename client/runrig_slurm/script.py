"""Checks a batch script, reads its directives, and packs it into variables for its job."""

import os
import re
import shlex
from collections.abc import Iterator
from importlib import resources

from runrig_slurm import messages

LONGEST = 900 << 10  # A job's command and environment are limited to 1M.
PART = 25_000  # Characters in each variable, which can hold 128K.
NO_SHEBANG = (
    "This does not look like a batch script.  The first",
    "line must start with #! followed by the path to an interpreter.",
    "For instance: #!/bin/sh",
)


def read(path: str | None) -> str:
    try:
        with open(0 if path is None else path, "rb", closefd=path is not None) as file:
            data = file.read(LONGEST + 1)
    except OSError:
        raise messages.error(f"Unable to open file {path}") from None
    if len(data) > LONGEST:
        raise messages.error(f"The script is past Runrig's limit of {LONGEST >> 10}K.")
    if not data.strip():
        raise messages.error(
            "Batch script " + ("contains only whitespace!" if data else "is empty!")
        )
    if data.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
        raise messages.error("The script begins with a byte-order mark: save it as plain UTF-8.")
    if not re.match(rb"#![ \t]*\S", data):
        raise messages.error(*NO_SHEBANG)
    if b"\0" in data:
        raise messages.error("The script holds a NUL character.")
    if b"\r\n" in data:
        raise messages.error(
            "Batch script contains DOS line breaks (\\r\\n)",
            "instead of expected UNIX line breaks (\\n).",
        )
    if b"\r" in data.partition(b"\n")[0]:
        raise messages.error("The script's lines end in \\r, and must end in \\n.")
    return os.fsdecode(data)


def directives(script: str, only_ours: bool) -> Iterator[str]:
    """Yield the words of the #SBATCH lines that come before its first command."""
    began = False
    for number, line in enumerate(script.split("\n"), 1):
        if line.startswith("#SBATCH") and not began:
            try:
                yield from shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError:
                raise messages.error(f"line {number}: Unmatched quote in [{line}]") from None
        elif re.match(r"\s*#SBATCH\s+-", line):
            where = "after the first command" if began else "indented"
            messages.say(f"line {number} is {where}, so it is no directive, as in Slurm")
        elif line.startswith(("#PBS ", "#BSUB ")) and not (began or only_ours):
            cause = f"{line.split()[0]} is not supported by Runrig: --ignore-pbs passes over it"
            raise messages.error(f"line {number}: {cause}")
        began |= bool(line.strip()) and not line.lstrip().startswith("#")


def packed(script: str, before: list[str], arguments: list[str]) -> dict[str, str]:
    """Only the job's user can read its variables, and a sweep fills in nothing in them."""
    interpreter = script.partition("\n")[0][2:].strip().split(None, 1)  # The kernel splits it so.
    parts = (script[start : start + PART] for start in range(0, len(script), PART))
    return {
        "RUNRIG_SLURM_START": (resources.files(__package__) / "start.sh").read_text(),
        "RUNRIG_SLURM_COMMAND": " ".join(
            (shlex.join([*before, *interpreter]), '"$runrig_script"', shlex.join(arguments))
        ),
        **{f"RUNRIG_SLURM_SCRIPT_{number}": part for number, part in enumerate(parts)},
    }
