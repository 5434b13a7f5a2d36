"""Reads the submitter's surroundings, and checks a command there before it waits in a queue."""

import contextlib
import functools
import os
import re
import shutil
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile

from runrig.arguments import current_folder
from runrig_shared.errors import BadInput
from runrig_shared.job import same_folder
from runrig_shared.job.process import rank_variables, rlimits, secret_variables

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh"}
_INTERPRETER = re.compile(r"(python|pypy|perl|ruby|node|Rscript|julia|lua|php)[\d.]*")

# These are set afresh for each task, or hold the submitter's token, which only --env passes on.
_NEVER_INHERITED = re.compile(r"RUNRIG_(?!HOME$|URL$).*")
_CHANGING_UMASK = threading.Lock()


class Surroundings:
    """Caches what is read from this machine, so that many jobs pay for it once."""

    def __init__(self, pipeline_file: str = "") -> None:
        # Paths are relative to the file's folder, if there is a file.
        self.base = base = os.path.dirname(pipeline_file)
        # If the file were shipped, an edit to one stage would count as a change to every other.
        pattern = re.sub(r"[][*?\\ ]", r"\\\g<0>", os.path.basename(pipeline_file))
        self.not_shipped = (f"/{pattern}",) if pattern else ()
        self.environment = functools.cache(environment)
        self.origin_of = functools.cache(same_folder.origin_of)
        self.umask, self.rlimits = umask(), rlimits.soft_limits()
        self.folder = functools.cache(functools.partial(folder, base=base))
        self.check_program = functools.lru_cache(1000)(check_program)

    def path(self, given: str) -> str:
        """The name here of a file that an option names. `-` is stdin."""
        return given if given == "-" else os.path.join(self.base, given)


def folder(chdir: str | None, base: str = "") -> str:
    """Name the job's folder as the shell does, since other machines are likelier to agree."""
    if chdir and os.path.isabs(chdir):
        return chdir
    chdir = os.path.join(base, chdir or ".")
    if os.path.isabs(chdir):
        return os.path.normpath(chdir)
    here, named = current_folder(), os.environ.get("PWD", "")
    if os.path.isabs(named) and os.path.realpath(named) == here and ".." not in chdir:
        here = named
    return os.path.normpath(os.path.join(here, chdir))


def environment(inherit: bool, settings: Sequence[str]) -> dict[str, str]:
    env = {}
    if inherit:
        env = {k: v for k, v in _own_variables().items() if k and not _NEVER_INHERITED.fullmatch(k)}
        if names := os.environ.get(secret_variables.SECRET_NAMES):  # This is a task with secrets.
            own = {name: os.environ.get(name, "") for name in names.split(",")}
            env = secret_variables.without(env, own)
        if "RUNRIG_RANK" in os.environ:
            env = {name: text for name, text in env.items() if name not in rank_variables.NAMES}
        if env.get("OMP_NUM_THREADS") == os.environ.get("RUNRIG_THREADS"):
            env.pop("OMP_NUM_THREADS", None)  # Runrig set it for the submitting task.
    for setting in settings:
        name, has_value, value = setting.partition("=")
        if not name:
            raise BadInput(f"--env {setting!r} has no name: write NAME=VALUE, or NAME alone")
        if not has_value and name not in os.environ:
            raise BadInput(f"--env {name}: it is not set here, so write {name}=VALUE")
        env[name] = value if has_value else os.environ[name]
    return env


def _own_variables() -> dict[str, str]:
    """Under the C locale Python sets LC_CTYPE for itself (PEP 538), which is undone here."""
    env = dict(os.environ)
    if env.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8") and sys.flags.utf8_mode:
        with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as at_start:
            found = re.search(rb"(?:^|\0)LC_CTYPE=([^\0]*)", at_start.read())
            del env["LC_CTYPE"]
            env |= {"LC_CTYPE": os.fsdecode(found[1])} if found else {}
    return env


def umask() -> int:
    """Read the umask. Except on Linux that means changing it, which other threads would see."""
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as status:
        if found := re.search(rb"^Umask:\s*(\d+)$", status.read(), re.MULTILINE):
            return int(found[1], 8)
    with _CHANGING_UMASK:
        os.umask(mask := os.umask(0o077))
    return mask


def check_program(name: str, folder: str, path: str, may_appear: bool) -> None:
    """With `may_appear`, a missing program is let through: an earlier job may build it."""
    if "/" in name:
        program = os.path.join(folder, name)
    else:
        places = [os.path.join(folder, each) for each in path.split(":")]
        program = shutil.which(name, path=":".join(places)) or ""
    if os.path.exists(program):
        _check_program(name, program)
    elif not may_appear:
        raise BadInput(f"the program {name!r} was not found{_hint(name, folder)}")


def check_in_folder(
    command: Sequence[str],
    folder: str,
    env: Mapping[str, str],
    may_appear: bool,
    check: Callable[[str, str, str, bool], None] = check_program,
) -> None:
    check(command[0], folder, env.get("PATH", os.defpath), may_appear)
    if os.path.basename(command[0]) in _SHELLS and (script := _script(command)):
        _check_line_ends(script, os.path.join(folder, script))


def check_in_slot(
    command: Sequence[str], as_input: Callable[[str], str | None], base: str = ""
) -> None:
    """`as_input` gives the file here that a task will find under a name, if there is one."""
    name = command[0]
    is_shell = os.path.basename(name) in _SHELLS
    script = (
        _script(command) if is_shell or _INTERPRETER.fullmatch(os.path.basename(name)) else None
    )
    for word in (name if "/" in name else None, script):
        is_here = word and not os.path.isabs(word) and os.path.isfile(os.path.join(base, word))
        if word and is_here and not as_input(word):
            outside = os.path.normpath(word).split(os.sep)[0] == ".."
            rename = f", and call it ./{os.path.basename(word)}" if outside else ""
            raise BadInput(
                f"{word} is a file here, and the task starts in a slot folder that lacks it: "
                f"add --input {word}{rename}"
            )
    if os.path.isabs(name) and os.path.isfile(name):
        _check_line_ends(name, name, needs_shebang=True)
    elif "/" in name and (program := as_input(name)):
        _check_program(name, program)
    elif os.path.isfile(as_input(name) or "") and not shutil.which(name):
        raise BadInput(f"{name} would be looked for on PATH: write ./{name} for the input")
    if is_shell and script and (path := as_input(script)):
        _check_line_ends(script, path)


def check_setup(command: str, as_input: Callable[[str], str | None], base: str = "") -> None:
    """Check a shell command for a slot folder, if it plainly begins with a script."""
    if (words := _plain_start(command)) and words[0] != "cd":
        check_in_slot(words, as_input, base)


def check_driver(command: str, folder: str, env: Mapping[str, str], may_appear: bool) -> None:
    """Check a driver for the submitter's folder. A name with no slash may be a shell builtin."""
    if (words := _plain_start(command)) and "/" in words[0]:
        check_in_folder(words, folder, env, may_appear)


def _plain_start(command: str) -> list[str]:
    return list(takewhile(re.compile(r"[\w./-]+").fullmatch, command.split()))


def _hint(name: str, folder: str) -> str:
    if " " in name.strip():
        return ". No shell is involved: give each argument apart, or use sh -c '...'"
    if "/" not in name and os.path.isfile(os.path.join(folder, name)):
        return f" on PATH: write ./{name} for the one in this folder"
    return ". If only the nodes have it, add --no-check"


def _script(command: Sequence[str]) -> str | None:
    for word in command[1:]:
        if not word.startswith("-"):
            return word
        if re.fullmatch(r"-[a-z]*[cm]", word):
            break
    return None


def _check_program(name: str, program: str) -> None:
    if os.path.isdir(program):
        raise BadInput(f"{name} is a folder, not a program")
    _check_line_ends(name, program, needs_shebang=True)
    if not os.access(program, os.X_OK):
        raise BadInput(f"{name} is not executable: run `chmod +x {name}`")
    start = _start_of(program)
    if start.startswith(b"\xef\xbb\xbf#!"):
        raise BadInput(f"{name} has a byte-order mark before its #! line: save it as plain UTF-8")
    if start and not start.startswith(b"#!") and b"\0" not in start:
        raise BadInput(f"{name} has no #! line: add one, such as #!/bin/sh")


def _check_line_ends(name: str, path: str, needs_shebang: bool = False) -> None:
    start = _start_of(path)
    first_line = start.partition(b"\n")[0]
    if first_line.endswith(b"\r") and (first_line.startswith(b"#!") or not needs_shebang):
        raise BadInput(
            f"{name} has Windows (CRLF) line ends, which break it on Linux: "
            f"convert it with `dos2unix {name}` or `sed -i 's/\\r$//' {name}`"
        )


def _start_of(path: str) -> bytes:
    if not os.path.isfile(path):  # Reading a pipe would consume what is in it.
        return b""
    try:
        with open(path, "rb") as file:
            return file.read(1024)
    except OSError:
        return b""
