"""Runs scripts on another machine. They go by stdin, so nothing in them is in a command line."""

import contextlib
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from importlib import resources

from runrig_shared.errors import BadInput
from runrig_shared.net.http import Unreachable

_SSH_FAILED = 255


class Host:
    def __init__(self, target: str, ssh: Sequence[str]) -> None:
        self.target, self._ssh = target, ssh

    def run(self, function: str, *arguments: str, **variables: str) -> str:
        """Call a function of `node.sh`, and give the last line that it printed."""
        script = resources.files(__package__).joinpath("node.sh").read_text()
        script += "".join(f"{name}={shlex.quote(text)}\n" for name, text in variables.items())
        script += f"{shlex.join([function, *arguments])} < /dev/null\n"
        return ["", *self._call("sh", script.encode()).splitlines()][-1]

    def send(self, data: bytes, path: str) -> None:
        self._call(f"cat > {shlex.quote(path)}", data)

    def _call(self, command: str, data: bytes) -> str:
        done = subprocess.run([*self._ssh, command], input=data, capture_output=True)
        said = "\n".join(done.stderr.decode(errors="replace").strip().splitlines()[-15:])
        if done.returncode == _SSH_FAILED:
            raise Unreachable(f"cannot log in to {self.target}: {said}")
        if done.returncode:
            raise BadInput(f"on {self.target}: {said}")
        return done.stdout.decode(errors="replace")


def command(target: str, config: str | None, *options: str) -> list[str]:
    return ["ssh", *(("-F", config) if config else ()), "-T", *options, "--", target]


@contextlib.contextmanager
def connected(target: str, config: str | None) -> Iterator[Host]:
    """All its calls share one connection, so a password is asked for once."""
    with tempfile.TemporaryDirectory(prefix="runrig-", dir="/tmp") as short:
        shared = (f"-oControlPath={short}/ssh", "-oControlMaster=auto", "-oControlPersist=60")
        try:
            yield Host(target, command(target, config, *shared, "-oConnectTimeout=30"))
        finally:
            subprocess.run(command(target, config, *shared, "-Oexit"), capture_output=True)
