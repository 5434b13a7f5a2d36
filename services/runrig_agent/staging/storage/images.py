"""The node's container runtime, and the images that it has pulled for jobs.

Podman and Docker keep all images in one store, which belongs to the agent's account. A task under
another account gets only what anybody can have: an image that its registry gives out with no
login, or one that the administrator has shared. Apptainer runs as the task's own account, and
unpacks an image for each user.
"""

import asyncio
import hashlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from runrig_agent.runner.containers import arguments
from runrig_agent.runner.messages import Image
from runrig_agent.runner.process import slots
from runrig_agent.runner.process.launch import Account
from runrig_agent.staging.storage.kept_folders import KeptFolders
from runrig_agent.system import proxies
from runrig_agent.system.threads import Halt, in_thread
from runrig_shared.job.grant import Grant
from runrig_shared.job.process import image_names
from runrig_shared.units import format_time, printable

RUNTIMES = ("podman", "docker", "apptainer")
MOST = 20  # This bounds the images that were pulled for jobs, and are not in use.
MOST_JOBS = 1000  # The node remembers which image this many jobs have had.
TIMEOUT = 3600.0
UNFINISHED = ".unfinished"

_UNPACK = ("--silent", "--nocolor", "build", "--sandbox", "--fix-perms", "--disable-cache")
_AGENTS_OWN = (
    *("PATH", "HOME", "TMPDIR", "XDG_", "DBUS_", "SSL_CERT_"),
    *("APPTAINER_", "CONTAINERS_", "DOCKER_", "REGISTRY_"),
)
# The runtimes look for logins in the folders that these name.
_LOGINS = ("HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "DOCKER_CONFIG")


class NoImage(Exception):
    pass


class Runtime(NamedTuple):
    name: str
    program: str
    rootless: bool


def find_runtime(choice: str) -> Runtime | None:
    """Find the runtime with that name, or for "auto" the first. None is run, as that is slow."""
    for name in RUNTIMES:
        if choice in (name, "auto") and (program := shutil.which(name)):
            if name != "docker":
                return Runtime(name, program, rootless=os.geteuid() != 0)
            # A daemon on another machine would not have the task's files.
            socket = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
            if os.access(socket, os.W_OK):
                return Runtime(name, program, rootless=os.stat(socket).st_uid != 0)
    return None


class Images(KeptFolders):
    """Each image has a folder. Apptainer's holds the image, and any other only marks it as ours."""

    def __init__(self, work: Path, runtime: Runtime | None) -> None:
        super().__init__(work / "images.index", MOST)
        self.runtime, self._folder = runtime, work / "images"
        self._folder.mkdir(exist_ok=True)
        self._folder.chmod(0o711)
        self._allocations = work / "allocations"
        self._no_logins = self._folder / "no-logins"
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._of_jobs: dict[int, tuple[str, Image]] = {}

    async def get(
        self, grant: Grant, account: Account, allocation: Path, pulling: Callable[[], None]
    ) -> Image:
        """Find the job's image, and keep it for as long as the allocation's folder lasts.

        All a job's tasks on this node get the same image, even if its tag moves.
        """
        reference = grant.spec.execution.image or ""
        if not self.runtime:
            raise NoImage("its node no longer has a container runtime")
        lock = self._locks.setdefault(reference, asyncio.Lock())
        if not (found := self._of_jobs.get(grant.job)):
            if lock.locked():
                pulling()
            fetch = self._unpack if self.runtime.name == "apptainer" else self._pull
            async with lock:
                found = self._of_jobs.get(grant.job) or await fetch(grant, account, pulling)
        name, image = self._of_jobs[grant.job] = found
        if len(self._of_jobs) > MOST_JOBS:
            del self._of_jobs[next(iter(self._of_jobs))]
        (allocation / "image").write_text(name)
        if self.has(name):
            self.touch(name)
        return image

    async def remove(self, name: str) -> None:
        self._of_jobs = {job: found for job, found in self._of_jobs.items() if found[0] != name}
        runtime, _, ident = name.partition("-")
        if self.has(name) and self.runtime and runtime == self.runtime.name != "apptainer":
            with suppress(NoImage):  # A runtime keeps an image that has been given another name.
                await self._run(["rmi", ident], _agents_environment())
        await super().remove(name)

    async def remove_container(self, runner: str) -> None:
        """Remove what the runtime still has of a dead runner's container."""
        if self.runtime and (argv := arguments.to_remove(*self.runtime[:2], runner)):
            with suppress(NoImage):
                await self._run(argv[1:], _agents_environment())

    def _oldest(self) -> str | None:
        if not self.names():
            return None
        used = {path.read_text() for path in self._allocations.glob("*/image")}
        return next((n for n in self.names() if n not in used and not self.in_use[n]), None)

    async def _pull(
        self, grant: Grant, account: Account, begin: Callable[[], None]
    ) -> tuple[str, Image]:
        assert self.runtime
        runtime, given = self.runtime, grant.spec.execution.image or ""
        reference = image_names.in_full(given)
        env = _agents_environment() | (self._without_logins() if account.is_foreign else {})
        # Podman also finds localhost/NAME by its short name, which is how users build one.
        ident = before = await self._look_up(reference if account.is_foreign else given, env)
        if reference.startswith(image_names.LOCAL):
            if account.is_foreign and not reference.startswith(image_names.SHARED):
                raise NoImage(
                    f"the image {given} is not shared: an administrator can let all users run it "
                    f"with `{runtime.name} tag {given} {image_names.SHARED}NAME` on the node"
                )
        elif account.is_foreign or not before:
            begin()
            source = f"docker://{reference}" if runtime.name == "podman" else reference
            hint = " with no login" if account.is_foreign else ""
            await self._run(
                ["pull", "--quiet", source], env, f"cannot pull the image {given}{hint}"
            )
            ident = await self._look_up(reference, env)
        if not ident:
            raise NoImage(f"the image {given} is not among {runtime.name}'s images on its node")
        name = f"{runtime.name}-{ident}"
        if ident != before and not self.has(name):
            (self._folder / name).mkdir(exist_ok=True)
            self.add(name, str(self._folder / name))
        return name, Image(runtime.name, runtime.program, ident, env, runtime.rootless)

    async def _look_up(self, reference: str, env: Mapping[str, str]) -> str:
        """List first, since `inspect` fails alike for a missing image and for a broken runtime."""
        try:
            ident = await self._run(["image", "inspect", "--format={{.Id}}", reference], env)
        except NoImage:
            await self._run(
                ["images", "--quiet"], env, "its node's container runtime does not work"
            )
            return ""
        return ident.removeprefix("sha256:")

    async def _unpack(
        self, grant: Grant, account: Account, begin: Callable[[], None]
    ) -> tuple[str, Image]:
        """Unpack it as a folder, which unlike a SIF file needs neither FUSE nor root to run."""
        assert self.runtime
        given = grant.spec.execution.image or ""
        reference = image_names.in_full(given)
        if reference.startswith(image_names.LOCAL):
            raise NoImage(f"its node has Apptainer, which can only pull {given} from a registry")
        whose = f"{grant.identity.user} {account.uid} {reference}"
        name = f"apptainer-{hashlib.sha256(whose.encode()).hexdigest()[:32]}"
        env = _agents_environment()
        if account.is_foreign:  # The account can read these.
            own = {"PATH": env.get("PATH", os.defpath), "HOME": account.home}
            env = proxies.variables(with_passwords=False) | own
        if not (folder := self.owned_folder(name, account.uid)):
            begin()
            for leftover in (name, name + UNFINISHED):
                await self.remove(leftover)
            folder = slots.make(str(self._folder), name, account)
            self.add(name + UNFINISHED, folder)
            self.in_use[name + UNFINISHED] += 1
            try:
                await self._run(
                    [*_UNPACK, f"{folder}/root", f"docker://{reference}"],
                    env | {"APPTAINER_TMPDIR": folder, "APPTAINER_CACHEDIR": folder},
                    f"cannot pull the image {given}",
                    account,
                )
                self.rename(name + UNFINISHED, name)
            finally:
                del self.in_use[name + UNFINISHED]
                await self.remove(name + UNFINISHED)
        return name, Image("apptainer", self.runtime.program, f"{folder}/root", env, rootless=True)

    def _without_logins(self) -> dict[str, str]:
        self._no_logins.mkdir(mode=0o700, exist_ok=True)
        (file := self._no_logins / "config.json").write_text('{"auths": {}}')
        return dict.fromkeys(_LOGINS, str(self._no_logins)) | {"REGISTRY_AUTH_FILE": str(file)}

    async def _run(
        self,
        words: Sequence[str],
        env: Mapping[str, str],
        failure: str = "",
        account: Account | None = None,
    ) -> str:
        """Run one of the runtime's commands. If it fails, raise `failure` with its last words."""
        assert self.runtime
        options: dict[str, Any] = {"env": env}
        if account and account.is_foreign:
            groups = os.getgrouplist(account.name, account.gid)
            options |= {"user": account.uid, "group": account.gid, "extra_groups": groups}
        try:
            return await in_thread(partial(_output_of, [self.runtime.program, *words], options))
        except (OSError, NoImage) as error:
            raise NoImage(f"{failure}: {error}") from None


def _output_of(argv: Sequence[str], options: Mapping[str, Any], halt: Halt) -> str:
    streams: dict[str, Any] = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    deadline = time.monotonic() + TIMEOUT
    with subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, cwd="/", start_new_session=True, **streams, **options
    ) as process:
        while not halt.is_set() and time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                out, err = (
                    data.decode(errors="replace").strip()
                    for data in process.communicate(timeout=0.1)
                )
                if process.returncode:
                    last = err.rpartition("\n")[2] or f"it exited with status {process.returncode}"
                    raise NoImage(printable(last))
                return str(out)
        os.killpg(process.pid, signal.SIGKILL)
    raise NoImage(f"it took over {format_time(TIMEOUT)}")


def _agents_environment() -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if name.startswith(_AGENTS_OWN)}
    return own | proxies.variables(with_passwords=True)
