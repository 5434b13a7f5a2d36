"""What `--setup` commands have made on this node, and what each of them read.

A setup's key covers what it may have learnt without opening a file: its command and variables, and
the names, kinds and modes of its inputs. Its name adds the content of the files that it opened. So
one key may have several folders, and a folder serves any job whose inputs give it the same name.

A shipped project's environment is kept here too, and so is each user's cache of packages. They
count as having read nothing. A name can also cover a `state`, such as the packages that an
environment had when it was made, so that a folder is not found once that has changed.
"""

import asyncio
import hashlib
import hmac
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from runrig_agent.ipc import journal
from runrig_agent.runner.process import slots
from runrig_agent.runner.process.launch import Account
from runrig_agent.staging.storage.kept_folders import KeptFolders
from runrig_shared.files.manifest import Entry
from runrig_shared.job.grant import Grant

MOST = 50
CANNOT_RUN = 126  # A shell gives the same status.
UNFINISHED = ".unfinished"
# A failure is forgotten when no task has met it for this long. So a job that was held, and whose
# cause was mended meanwhile, tries again.
FORGET_FAILURE = 60.0

Kept = tuple[str, str]  # The name of a folder, and its path.
State = Callable[[str], str]  # It is given a folder's path.


class SetupFailed(Exception):
    """The setup has already failed on this node, for another of the job's tasks."""

    def __init__(self, attempt: int, detail: str, exit_code: int = CANNOT_RUN) -> None:
        super().__init__(detail)
        self.attempt = attempt  # A retry has a higher number, and runs the setup again.
        self.exit_code = exit_code


def _digest(value: object) -> str:
    return hashlib.sha256(journal.packer().pack(value)).hexdigest()[:32]


def _name(key: str, entries: Iterable[Entry], read: Iterable[bytes], state: str) -> str:
    digests = {each.path: each.digest for each in entries}
    return f"{key}-{_digest([state, *((path, digests.get(path)) for path in read)])}"


class Setups:
    def __init__(self, work: Path, boot: str) -> None:
        self._boot = boot  # It is in every key, as a loss of power may leave a folder incomplete.
        self._salt = os.urandom(32)
        self.folders = KeptFolders(work / "setups.index", MOST)
        self._folder = work / "setups"
        self._folder.mkdir(mode=0o711, exist_ok=True)
        self._folder.chmod(0o711)
        self._read = work / "setups.read"  # It lists the paths that each setup read.
        self._read.mkdir(mode=0o700, exist_ok=True)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._failures: dict[tuple[int, str], tuple[float, SetupFailed]] = {}  # By job and key.

    async def tidy(self) -> None:
        for name in self.folders.names():
            if name.endswith(UNFINISHED) and not self.folders.in_use[name]:
                await self.folders.remove(name)
        await self.folders.expire()
        for path in self._read.iterdir():
            if not self.folders.has(path.name):
                path.unlink()
        since = time.monotonic() - FORGET_FAILURE
        self._failures = {job: met for job, met in self._failures.items() if met[0] > since}

    def hashed(self, secrets: Mapping[str, str]) -> dict[str, str]:
        """Hash secrets for a key. Keys are stored, so the salt is only in this agent's memory."""
        return {
            k: hmac.new(self._salt, v.encode(), "sha256").hexdigest() for k, v in secrets.items()
        }

    def key(
        self,
        grant: Grant,
        account: Account,
        entries: Iterable[Entry],
        env: Mapping[str, str],
        on: str,
    ) -> str:
        """`on` tells apart the environments that a setup may run in."""
        shape = sorted((e.path, e.kind, e.mode, e.target, e.size > 0) for e in entries)
        whose = (self._boot, grant.identity.user, account.uid)
        return _digest((*whose, grant.spec.files.setup, sorted(env.items()), shape, on))

    def lasting_key(self, grant: Grant, account: Account, *what: object) -> str:
        """Give a key that holds after a reboot, for a folder that is flushed to the disk."""
        return _digest((grant.identity.user, account.uid, *what))

    async def package_cache(self, grant: Grant, account: Account) -> Kept:
        """Find or make the folder for what a user's builds download. It is then in use."""
        async with self.lock(key := self.lasting_key(grant, account, self._boot)):
            if found := self.find(key, (), account):
                return found
            try:
                folder = await self.begin(key, account)
                return await self.keep(key, (), ()), folder
            finally:
                await self.end(key)

    def lock(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())

    def under(self, key: str, account: Account) -> Iterator[Kept]:
        """Yield the folders that have a key, beginning with the one that was used last."""
        for name in reversed([each for each in self.folders.names() if each.startswith(f"{key}-")]):
            if folder := self.folders.owned_folder(name, account.uid):
                yield name, folder

    def find(
        self, key: str, entries: Sequence[Entry], account: Account, state: State = lambda _: ""
    ) -> Kept | None:
        """Find a setup that read just what these inputs hold. Its folder is then in use."""
        for name, folder in self.under(key, account):
            with suppress(OSError):
                read = (self._read / name).read_bytes().split(b"\0")[:-1]
                if name == _name(key, entries, read, state(folder)):
                    self.use(name)
                    return name, folder
        return None

    def use(self, name: str) -> None:
        self.folders.touch(name)
        self.folders.in_use[name] += 1

    def release(self, name: str) -> None:
        self.folders.in_use -= Counter([name])
        if self.folders.has(name):
            self.folders.touch(name)

    async def begin(self, key: str, account: Account, give: bool = True) -> str:
        """Call this under the lock. The folder is made where it stays, as a venv cannot move."""
        await self.folders.remove(key + UNFINISHED)
        folder = slots.make(str(self._folder), f"setup-{key[:8]}", account, give)
        try:
            self.folders.add(key + UNFINISHED, folder)
        except OSError:
            slots.remove(folder)
            raise
        self.folders.in_use[key + UNFINISHED] += 1
        return folder

    async def keep(
        self, key: str, entries: Sequence[Entry], read: Sequence[bytes], state: str = ""
    ) -> str:
        """Keep the folder of a setup that succeeded, and return its name. It is then in use."""
        name = _name(key, entries, read, state)
        await self.folders.remove(name)  # Its folder was cleared away.
        (self._read / name).write_bytes(b"".join(path + b"\0" for path in read))
        self.folders.rename(key + UNFINISHED, name)
        self.folders.in_use[name] += 1
        return name

    async def end(self, key: str) -> None:
        """Remove the folder unless it was kept. The command's processes must be gone."""
        self.folders.in_use.pop(key + UNFINISHED, None)
        await self.folders.remove(key + UNFINISHED)

    def note_failure(self, job: int, key: str, failure: SetupFailed) -> None:
        self._failures[job, key] = (time.monotonic(), failure)

    def check_failure(self, job: int, key: str, attempt: int) -> None:
        """Raise `SetupFailed` if the setup has failed for this attempt number or a later one."""
        _, failure = self._failures.get((job, key), (0, None))
        if failure and attempt <= failure.attempt:
            self.note_failure(job, key, failure)
            raise failure.with_traceback(None)
