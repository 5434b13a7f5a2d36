"""Fetches the blobs that a worker's calls take, many to a request and ahead of the calls.

A blob is a file that the client uploaded, or the value of an earlier call.
"""

import asyncio
import logging
import os
from collections import OrderedDict
from collections.abc import Callable, Container, Generator, Iterable
from itertools import islice
from typing import NamedTuple

from runrig_agent.runner.worker.protocol import BLOB
from runrig_agent.staging.inputs import Unavailable, named
from runrig_agent.staging.storage.cache import Unsealed
from runrig_agent.staging.storage.disk import NoSpace
from runrig_agent.staging.storage.stores import Stores
from runrig_agent.system.threads import end
from runrig_shared import limits
from runrig_shared.errors import Refused
from runrig_shared.files.private_files import private
from runrig_shared.job.template import Item
from runrig_shared.net.transfer import BLOCK, PART, Transfer
from runrig_shared.net.values import Address

AHEAD_BYTES = 256 << 20
AT_ONCE = 8 << 20  # The first of these blobs waits for the last.
REMEMBERED = 2 * limits.MAX_PARENTS

_MARKS = ("@", "&", "#")  # A word of an item that begins with one of these names a blob.

log = logging.getLogger("runrig.agent")


class _File(NamedTuple):
    name: str  # In the cache.
    size: int
    address: Address | None = None  # If it is a call's value.


class Blobs:
    def __init__(self, user: str, stores: Stores) -> None:
        self._user, self._stores, self._cache = user, stores, stores.cache
        self._files: OrderedDict[str, _File | None] = OrderedDict()  # None until it is found.
        self._finding = asyncio.Lock()
        # Both are in the order that the worker should ask. The second are fetched, and have sizes.
        self._expected: OrderedDict[str, None] = OrderedDict()
        self._ahead: OrderedDict[str, int] = OrderedDict()
        self._room = min(AHEAD_BYTES, self._cache.bound // 8)
        self._fetching: asyncio.Task[None] | None = None
        self._held: list[str] = []

    def expect(self, items: Iterable[Item]) -> None:
        for item in items:
            for word in item.split(" ") if isinstance(item, str) else ():
                is_new = word.startswith(_MARKS) and (blob := word[1:]) not in self._files
                if is_new and len(self._expected) < REMEMBERED and BLOB.fullmatch(blob):
                    self._remember(blob, None)
                    self._expected[blob] = None
        self._go_on()

    async def get(self, blob: str) -> tuple[str, int]:
        """Fetch a blob, and hold it until `release`. Return its path and size."""
        job, _, task = blob.partition(".")
        what = f"the value of task {task} of job {job}" if task else f"the blob {blob[:12]}"
        with named(what):
            if (file := self._files.get(blob)) is None:
                await self._find([blob])
            if (file := file or self._files.get(blob)) is None:
                raise Refused("not-found", what)
            self._held = [file.name]
            self._cache.hold(self._held)
            for _ in range(3):
                await self._fetch([file])
                try:
                    path = self._cache.path(file.name, file.size)
                except Unsealed:
                    await self._cache.recheck({file.name: file.size})
                else:
                    self._pass(blob)
                    return path, file.size
        raise Unavailable(f"{what} keeps changing in the node's cache")

    def release(self) -> None:
        self._cache.release(self._held)
        self._held = []

    async def close(self) -> None:
        self._expected.clear()
        await end(self._fetching)

    def _pass(self, blob: str) -> None:
        """The worker has got this far, so it has no more use for what was to come before."""
        while self._ahead and (blob in self._ahead or blob in self._expected):
            self._room += self._ahead.popitem(last=False)[1]
        while blob in self._expected:
            self._expected.popitem(last=False)
        self._go_on()

    def _go_on(self) -> None:
        if self._expected and self._room > 0 and (not self._fetching or self._fetching.done()):
            self._fetching = asyncio.create_task(self._fetch_ahead())

    async def _fetch_ahead(self) -> None:
        try:
            while self._expected and self._room > 0:
                first = next(iter(self._expected))
                if self._files.get(first) is None:
                    await self._find(list(islice(self._expected, limits.MAX_VALUES)))
                files = self._next_run(first)
                names = [file.name for file in files]
                self._cache.hold(names)
                try:
                    await self._fetch(files)
                finally:
                    self._cache.release(names)
        except (Unavailable, Refused, NoSpace, OSError) as error:  # Its call will say so.
            log.debug("cannot fetch blobs ahead: %s", error)
            self._expected.clear()

    def _next_run(self, first: str) -> list[_File]:
        files, room = list[_File](), min(self._room, AT_ONCE)
        for blob in list(islice(self._expected, limits.MAX_VALUES)):
            file = self._files.get(blob)
            if blob != first and (file is None or file.size > room):
                break
            del self._expected[blob]
            if file and file.size <= self._room:  # A larger one waits until it is asked for.
                files.append(file)
                self._ahead[blob] = file.size
                self._room, room = self._room - file.size, room - file.size
        return files

    async def _find(self, blobs: list[str]) -> None:
        async with self._finding:
            calls: dict[str, Address] = {}
            files: dict[str, _File] = {}
            for blob in [each for each in blobs if self._files.get(each) is None]:
                digest, _, size = blob.partition("-")
                job, _, task = blob.partition(".")
                if task:
                    calls[blob] = int(job), int(task)
                elif size:
                    files[blob] = _File(digest, int(size))
                elif not await self._not_users([digest]):
                    files[blob] = await self._in_manifest(digest)
            foreign = await self._not_users([each.name for each in files.values()])
            for blob, file in files.items():
                self._remember(blob, None if file.name in foreign else file)
            if addresses := list(calls.values()):
                use = self._stores.gateway.use
                found = await use(lambda transfer: transfer.find_values(addresses), self._user)
                for (blob, address), value in zip(calls.items(), found, strict=True):
                    self._remember(blob, _File(*value, address) if value else None)

    async def _not_users(self, digests: list[str]) -> Container[str]:
        """A worker may name any digest, and both the node and its cache have other users' files."""
        if not digests:
            return ()
        return await self._stores.gateway.use(lambda each: each.missing(digests), self._user)

    async def _in_manifest(self, digest: str) -> _File:
        """A stored job's items may name a blob by a manifest of that one file."""
        entries, pages = await self._stores.manifests.whole(digest)
        if pages or [(each.path, each.kind) for each in entries] != [(b"parcel", "file")]:
            raise Unavailable(f"{digest[:12]} is no blob: that has one file, named `parcel`")
        return _File(entries[0].digest, entries[0].size)

    def _remember(self, blob: str, file: _File | None) -> None:
        self._files[blob] = file
        if len(self._files) > REMEMBERED:
            self._files.popitem(last=False)

    async def _fetch(self, files: list[_File]) -> None:
        addresses = {each.name: each.address for each in files if each.address}

        def download(
            transfer: Transfer, sizes: dict[str, int], place: Callable[[str], str]
        ) -> None:
            transfer.download({n: size for n, size in sizes.items() if n not in addresses}, place)
            names = {addresses[name]: name for name in sizes if name in addresses}

            def buffers(address: Address, size: int) -> Generator[memoryview, None, None]:
                if size != sizes[names[address]]:
                    raise Refused("conflict", "it has been replaced at the gateway")
                return _writing(place(names[address]), size)

            for _ in transfer.read_values(names, buffers):
                pass

        await self._cache.fetch({each.name: each.size for each in files}, download, self._user)


def _writing(path: str, size: int) -> Generator[memoryview, None, None]:
    """Yield buffers to be filled. The file has its name only once it is whole."""
    block = memoryview(bytearray(min(size, BLOCK)))
    with open(f"{path}{PART}", "wb", opener=private) as file:
        for start in range(0, size, BLOCK):
            yield block[: size - start]
            file.write(block[: size - start])
    os.replace(file.name, path)
