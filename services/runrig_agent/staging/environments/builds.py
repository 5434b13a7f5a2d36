"""Lays out the folder in which an environment is built, and reads what its tasks then need."""

import importlib.util
import os
import re
import shlex
import shutil
import ssl
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from importlib import resources
from pathlib import Path

from runrig_agent.runner.process.launch import Account
from runrig_agent.system import proxies
from runrig_shared import conda
from runrig_shared.errors import BadInput
from runrig_shared.files import environment
from runrig_shared.files.manifest import Entry
from runrig_shared.files.trees import Root

PROJECT = b"project/"  # The build's copy of the project goes here in its slot.

# Of a job's variables, these steer an installer or a compiler. A change to others builds nothing.
_STEERING = re.compile(r"(UV|PIP|CONDA|MAMBA|CMAKE)_.*|PATH|CC|CXX|(C|CXX|CPP|LD)FLAGS")
_MOST_VARIABLE_BYTES = 256 << 10
_OF_A_SHELL = {"PATH", "PWD", "OLDPWD", "HOME", "SHLVL", "_"}


def steering(env: Mapping[str, str]) -> list[tuple[str, str]]:
    """List what decides a build besides the project: some variables, and the node's Pythons."""
    pythons = (os.path.realpath("/usr/bin/python3"), sys.base_prefix)
    return [pythons, *sorted(each for each in env.items() if _STEERING.fullmatch(each[0]))]


def find_installers(sources: Sequence[str], tools: Path, for_executor: bool) -> list[str]:
    """This blocks. If micromamba is needed and the node has none, it is installed in `tools`."""
    from uv import find_uv_bin

    try:
        found = [find_uv_bin()]
    except FileNotFoundError:
        raise BadInput("its node has lost the program uv: install Runrig there again") from None
    needs_conda = set(sources).intersection(environment.CONDA)
    # An Executor's Python may have to come from conda-forge.
    if (needs_conda or for_executor) and (micromamba := shutil.which("micromamba")):
        return [*found, micromamba]
    if not needs_conda:
        return found
    if importlib.util.find_spec("rattler") is None:
        raise BadInput(
            f"its node cannot install from {sources[0]}: put micromamba on its agent's PATH, or "
            f"run `{sys.executable} -m pip install py-rattler` there"
        )
    conda.install("micromamba", tools / "micromamba")
    return [*found, str(tools / "micromamba/bin/micromamba")]


def lay_out(
    folder: str, cache: str, installers: Iterable[str], sent: Iterable[Entry], account: Account
) -> None:
    """Fill a folder that is still the agent's, and then give it to the account. This blocks.

    All that the build needs is copied, since the account may be unable to read the agent's files.
    """
    top = Path(folder)
    (top / "bin").mkdir()
    for program in installers:
        shutil.copyfile(program, copy := top / "bin" / os.path.basename(program))
        copy.chmod(0o700)
    for name in ("build.sh", "add_packages.sh", "local_packages.py", "task_hook.py"):
        (top / name).write_bytes(resources.files(__package__).joinpath(name).read_bytes())
    (top / "sent").write_bytes(b"\0".join(each.path for each in sent))
    node = proxies.variables(with_passwords=False)
    if authorities := ssl.get_default_verify_paths().cafile:
        node["SSL_CERT_FILE"] = str(shutil.copyfile(authorities, top / "authorities.pem"))
    lines = [f"cache={shlex.quote(cache)}", f"agents_python={shlex.quote(sys.base_prefix)}/bin"]
    lines += (f'[ "${{{k}+set}}" ] || export {k}={shlex.quote(v)}' for k, v in node.items())
    (top / "node.sh").write_bytes(os.fsencode("\n".join(lines) + "\n"))
    for path in (*top.rglob("*"), top):
        account.give(str(path))


def command(folder: str, sources: Sequence[str]) -> tuple[str, ...]:
    return "/bin/sh", f"{folder}/build.sh", folder, *sources


def installed(folder: Root) -> str:
    """Describe an environment, in text that changes when a package is installed or removed."""
    pythons = (name for name in _times(folder, b"env/lib") if name.startswith(b"python"))
    places = (b"env/conda-meta", *(b"env/lib/%s/site-packages" % name for name in pythons))
    records = (each for place in places for each in _times(folder, place).items())
    return repr([folder.path, *(e for e in records if e[0].endswith((b"-info", b".json")))])


def _times(root: Root, path: bytes) -> dict[bytes, int]:
    """Give the time of each name in a folder, or nothing if there is no such folder."""
    with suppress(OSError), root.above(path) as (above, last), closing(above.enter(last)) as folder:
        return {name: each.st_mtime_ns for name in folder.names() if (each := folder.status(name))}
    return {}


def variables(folder: Root, sources: Sequence[str]) -> dict[str, str]:
    """Give what a task needs to use the environment. Its PATH goes before the task's own."""
    top = os.fsdecode(folder.path)
    found = {"PATH": f"{top}/env/bin:{top}/bin"}
    # With these, `uv run` uses the environment as it is, and does not make one in the slot.
    found |= {"UV_PROJECT_ENVIRONMENT": f"{top}/env", "UV_NO_SYNC": "1"}
    found["UV_SYSTEM_CERTS"] = "1"  # A setup's uv must trust the same package index as a build's.
    if not set(sources).intersection(environment.CONDA):
        return found | {"VIRTUAL_ENV": f"{top}/env"}
    with folder.open(b"activated") as file:
        lines = os.fsdecode(file.read(_MOST_VARIABLE_BYTES)).split("\0")[:-1]
    pairs = (line.partition("=") for line in lines)
    return {name: text for name, _, text in pairs if name and name not in _OF_A_SHELL} | found
