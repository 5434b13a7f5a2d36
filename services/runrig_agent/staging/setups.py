"""What `--setup` commands have made on this node, by the key of all that went into each."""

import asyncio
import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from weakref import WeakValueDictionary

from runrig_agent.runner import slots
from runrig_agent.runner.launch import Account
from runrig_agent.staging.lasting import Lasting
from runrig_shared import manifest
from runrig_shared.manifest import Entry

MOST = 50
UNFINISHED = ".unfinished"

_WORD = re.compile(r"""[^\s;&|<>()'"`=:,]+""")


def named_in(command: str, entries: Iterable[Entry]) -> list[Entry]:
    """By their path, a folder's above them, a glob, or `.`. In doubt, it is named."""
    words = {re.sub(r"^(\$PWD/|\$\{PWD\}/|\./)+", "", word) for word in _WORD.findall(command)}
    if any(re.fullmatch(r"(\.|\$PWD|\$\{PWD\}|)/?(\[.*)?", word) for word in words if word != "/"):
        return list(entries)
    globs = [word.rstrip("/") for word in words if re.search(r"[*?[]", word)]
    unquoted = re.sub(r"""['"\\]""", "", command)
    known: dict[str, bool] = {}

    def is_named(path: str, whole: bool) -> bool:
        if path not in known:
            # The path of one file in a folder does not name the rest.
            alone = rf"(?<![\w.-]){re.escape(path)}(?![\w.-])" + r"(?!/[^\s;&|)])" * (not whole)
            known[path] = any(fnmatchcase(path, each) for each in globs) or any(
                path in text and re.search(alone, text) for text in (command, unquoted)
            )
        above = path.rpartition("/")[0]
        return known[path] or (bool(above) and is_named(above, False))

    return [each for each in entries if is_named(os.fsdecode(each.path), each.kind != "folder")]


class Setups:
    def __init__(self, work: Path, boot: str) -> None:
        self._boot = boot  # in every key: a loss of power may have left a folder incomplete
        self.lasting = Lasting(work / "setups.index", MOST)
        self._folder = work / "setups"
        self._folder.mkdir(mode=0o711, exist_ok=True)
        self._folder.chmod(0o711)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def clear_unfinished(self) -> None:
        for name in self.lasting.names():
            if name.endswith(UNFINISHED) and not self.lasting.in_use[name]:
                await self.lasting.remove(name)

    def key(self, user: str, account: Account, command: str, entries: Iterable[Entry]) -> str:
        parts = (self._boot, user, str(account.uid), command, "")
        digest = hashlib.sha256(b"\0".join(map(os.fsencode, parts)))
        digest.update(manifest.encode(named_in(command, entries)))
        return digest.hexdigest()[:32]

    def release(self, name: str) -> None:
        self.lasting.in_use -= Counter([name])
        if self.lasting.has(name):
            self.lasting.touch(name)

    def lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    def made(self, name: str, account: Account) -> str | None:
        """In /var/tmp it may have been cleared away, and its name taken by another account."""
        with suppress(OSError):
            if (folder := self.lasting.folder(name)) and os.lstat(folder).st_uid == account.uid:
                self.lasting.touch(name)
                return folder
        return None

    async def begin(self, name: str, account: Account) -> str:
        """Under the lock. The folder is made where it will stay, as a venv cannot be moved."""
        for old in (name, name + UNFINISHED):
            await self.lasting.remove(old)
        folder = slots.make(str(self._folder), f"setup-{name[:8]}", account)
        try:
            self.lasting.add(name + UNFINISHED, folder)
        except OSError:
            slots.remove(folder)
            raise
        self.lasting.in_use[name + UNFINISHED] += 1
        return folder

    async def end(self, name: str, succeeded: bool) -> None:
        """Call it when the command's processes are gone."""
        self.lasting.in_use.pop(name + UNFINISHED, None)
        if succeeded:
            self.lasting.rename(name + UNFINISHED, name)
        else:
            await self.lasting.remove(name + UNFINISHED)
