"""Files to and from the gateway: streamed, checked by hash, and resumed where they stopped."""

import hashlib
import io
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import msgpack

from runrig_shared import limits
from runrig_shared.errors import OVER_CAP, Refused
from runrig_shared.files import manifest
from runrig_shared.files.private_files import write_small
from runrig_shared.files.trees import Source
from runrig_shared.net import values
from runrig_shared.net.direct_transfer import DirectTransfer
from runrig_shared.net.http import Connection, Raw, Unreachable

T = TypeVar("T")

BLOCK = 1 << 20
PIECE = 64 << 20  # Bytes in one request. No more than this is wasted if an upload is refused.
SMALL = limits.SMALL_FILE  # Files up to this size travel in bundles.
PART = ".part"  # This ends the name of a download that is not whole yet.


class Changed(Refused):
    """A file no longer has the content that was hashed."""

    def __init__(self, source: Source) -> None:
        words = f"{source.name} changed while it was being uploaded: try again once it is at rest"
        super().__init__("conflict", words)


class Damaged(Refused):
    def __init__(self, digest: str) -> None:
        super().__init__("conflict", f"the file {digest[:16]} arrived damaged, twice")


class Checkpoint(NamedTuple):
    manifest: str
    attempt: int


class Transfer:
    """Not thread-safe. A lost connection is tried again until nothing has moved for `patience`
    seconds, and then `Unreachable` is raised; a later call goes on from there.

    A node, or an administrator, names the `user` whose files it uploads. `progress` is given each
    count of bytes that really moved, and 0 before each new try; it may raise, to stop a transfer.
    """

    def __init__(
        self,
        connection: Connection,
        user: str | None = None,
        patience: float = 0.0,
        progress: Callable[[int], None] = lambda count: None,
    ) -> None:
        self._connection, self._user = connection, user
        self._patience, self._progress = patience, progress
        self._stuck_since: float | None = None
        self._direct = DirectTransfer(connection.url, self._call, progress)

    def missing(self, digests: Iterable[str]) -> dict[str, int]:
        """The digests that the gateway lacks, each with the count of bytes that it has so far."""
        lacking: dict[str, int] = {}
        rest = iter(digests)
        while some := list(islice(rest, limits.MAX_DIGESTS)):
            answer = self._call("POST", "/files/missing", {"digests": some}, user=self._user)
            lacking.update(answer["missing"])
        return lacking

    def upload(self, sources: Iterable[Source], missing: dict[str, int] | None = None) -> None:
        """Store the files durably. Pass an earlier result of `missing` to save asking again."""
        by_digest = {source.digest: source for source in sources}
        lacking = self.missing(by_digest) if missing is None else missing
        sizes = {digest: by_digest[digest].size for digest in lacking}
        for digest in [each for each in sizes if sizes[each] >= limits.DIRECT_FILE]:
            if not lacking[digest]:  # What has begun at the gateway goes on there.
                if not self._direct.upload(by_digest[digest], self._user):
                    break
                del sizes[digest]
        for digests in _runs({digest: sizes[digest] for digest in sizes if not lacking[digest]}):
            if not self._upload_run([by_digest[digest] for digest in digests]):
                break
            for digest in digests:
                del sizes[digest]
        for digests in _bundles(sizes):
            files = [(digest, read_and_check(by_digest[digest])) for digest in digests]
            body = msgpack.packb(files)
            self._call("POST", "/files", Raw(len(body), [body]), user=self._user)
            self._progress(sum(len(data) for _, data in files))
        for digest, size in sizes.items():
            if size > SMALL:
                self._upload(by_digest[digest], lacking[digest])

    def download(self, sizes: dict[str, int], place: Callable[[str], str | Path]) -> None:
        """Put each file, given by digest and size, at `place(digest)`, once whole and checked.

        Until then it has PART after its name, so only one download may use a place at a time.
        """
        for digests in _bundles(sizes):
            for digest, data in self.read_small(digests):
                write_small(part := f"{(path := place(digest))}{PART}", data)
                os.replace(part, path)
                if data:
                    self._progress(len(data))
        large = {digest: size for digest, size in sizes.items() if size > SMALL}
        for digest in [each for each in large if large[each] >= limits.DIRECT_FILE]:
            if not self._download(digest, large.pop(digest), place(digest), direct=True):
                break
        new = {d: size for d, size in large.items() if not os.path.lexists(f"{place(d)}{PART}")}
        for digests in _runs(new):
            self._receive_run({digest: sizes[digest] for digest in digests}, place)
            for digest in digests:
                self._download(digest, large.pop(digest), place(digest))
        for digest, size in large.items():
            self._download(digest, size, place(digest))

    def read(self, digest: str) -> bytes:
        """Read one small file, such as a manifest or a page of one."""
        return next(self.read_small([digest]))[1]

    def read_small(self, digests: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Read files no larger than a manifest may be, in order, many to a request."""
        rest, damaged = list(digests), None
        while rest:
            asked = rest[: limits.BUNDLE_FILES]
            files = self._call("POST", "/files/read", {"digests": asked})["files"]
            for digest, data in zip(asked, files, strict=False):  # It sends as many as fit.
                if manifest.digest_of(data) != digest:
                    if damaged == digest:
                        raise Damaged(digest)
                    damaged = digest
                    break
                del rest[0]
                yield digest, data

    def put_checkpoint(self, job: int, task: int, checkpoint: Checkpoint) -> bool:
        """Record a checkpoint whose files are uploaded. False if a later attempt's is kept."""
        path = f"/checkpoints/{job}/{task}"
        return bool(self._call("PUT", path, checkpoint._asdict())["stored"])

    def get_checkpoint(self, job: int, task: int) -> Checkpoint | None:
        found = self._call("GET", f"/checkpoints/{job}/{task}")["checkpoint"]
        return Checkpoint(found["manifest"], found["attempt"]) if found else None

    def find_values(self, addresses: Sequence[values.Address]) -> list[tuple[str, int] | None]:
        """Return the name and size of each call's value, if it has one."""
        found = self._call("POST", "/files/values/find", {"tasks": addresses}, user=self._user)
        return [each and (each["name"], each["size"]) for each in found["values"]]

    def read_values(
        self,
        addresses: Iterable[values.Address],
        buffers: Callable[[values.Address, int], Generator[memoryview, None, None]],
    ) -> Generator[values.Address, None, None]:
        """Yield each address once its value has filled what `buffers` yields, given its size."""
        rest, head = deque(addresses), memoryview(bytearray(values.SIZE.size))
        empty, buffer, offset = None, None, 0
        with ExitStack() as stack:
            while asked := list(islice(rest, limits.MAX_VALUES)):
                path, query = "/files/values/read", {"offset": offset, "user": self._user}
                try:
                    with self._connection.filling("POST", path, {"tasks": asked}, **query) as fill:
                        for address in asked:
                            fill(head)
                            size = values.SIZE.unpack(head)[0]
                            empty = empty or stack.enter_context(closing(buffers(address, size)))
                            while buffer := buffer or next(empty, None):
                                fill(buffer)
                                self._progress(len(buffer))
                                offset += len(buffer)
                                buffer = self._stuck_since = None
                            stack.close()
                            empty, offset = None, 0
                            yield rest.popleft()
                except Unreachable as error:
                    self._pause_or_give_up(error)

    def put_values(self, node: str, job: int, stdouts: dict[tuple[int, int], Source]) -> None:
        """Store the stdout of a node's attempts durably, by task and attempt. It tries once."""
        tasks, attempts = zip(*stdouts, strict=True)
        sources = list(stdouts.values())
        query = {"tasks": tasks, "attempts": attempts, "sizes": [each.size for each in sources]}
        self._put_run(f"/files/values/{job}", sources, node=node, **query)

    def get_secrets(self, ident: str) -> dict[str, str]:
        return dict(self._call("GET", f"/secrets/{ident}")["secrets"])

    def _upload_run(self, sources: list[Source]) -> bool:
        """Return whether they were stored. If not, each is to be sent in a way that can resume."""
        digests, sizes = [each.digest for each in sources], [each.size for each in sources]
        try:
            self._put_run("/files/run", sources, digests=digests, sizes=sizes, user=self._user)
        except (Unreachable, Refused) as error:
            if isinstance(error, Refused) and error.cause == OVER_CAP:
                raise
            return False
        self._progress(sum(sizes))
        return True

    def _put_run(self, path: str, sources: Sequence[Source], **query: object) -> None:
        def blocks() -> Iterator[bytes]:
            for source in sources:
                with source.open() as file:
                    for block in _blocks(source, file, 0, source.size):
                        yield block
                        self._progress(0)

        size = sum(source.size for source in sources)
        self._connection.call("PUT", path, Raw(size, blocks()), **query)

    def _receive_run(self, sizes: dict[str, int], place: Callable[[str], str | Path]) -> None:
        """Only write the files' parts. `_download` checks them, and gets whatever is missing."""
        block = memoryview(bytearray(BLOCK))
        filling = self._connection.filling("GET", "/files/run", digests=list(sizes))
        with suppress(Unreachable, Refused), filling as fill:
            for digest, size in sizes.items():
                with _open_part(place(digest)) as file:
                    for start in range(0, size, BLOCK):
                        fill(piece := block[: size - start])
                        self._progress(file.write(piece))

    def _upload(self, source: Source, offset: int) -> None:
        path, damaged = f"/files/{source.digest}", False
        with source.open() as file:
            while True:
                start = offset = min(offset, source.size)
                length = min(PIECE, source.size - offset)
                body = Raw(length, self._counted(_blocks(source, file, offset, length)))
                where = {"size": source.size, "offset": offset, "user": self._user}
                try:
                    answer = self._connection.call("PUT", path, body, **where)
                except Unreachable as error:
                    self._pause_or_give_up(error)
                    since, lacking = self._stuck_since, self.missing([source.digest])
                    if not lacking:
                        return
                    if (offset := lacking[source.digest]) <= start:
                        self._stuck_since = since
                    continue
                except Refused as refusal:
                    if isinstance(refusal, Changed) or refusal.code != "conflict":
                        raise
                    if damaged:
                        raise Changed(source) from None
                    damaged, offset = True, 0  # The fault may lie in what an earlier try left.
                    continue
                self._stuck_since, offset = None, answer["received"]
                if answer["stored"]:
                    return

    def _counted(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            yield block
            self._progress(len(block))

    def _download(self, digest: str, size: int, path: str | Path, direct: bool = False) -> bool:
        """Return whether any of it came straight from an object store."""

        def take(blocks: Iterable[bytes]) -> None:
            for block in blocks:
                file.write(block)
                hasher.update(block)
                self._stuck_since = None
                self._progress(len(block))
                if file.tell() > size:
                    words = f"the file {digest[:16]} is larger than its manifest says"
                    raise Refused("invalid", words)

        def take_from_gateway(check: bool) -> None:
            if (offset := file.tell()) < size:
                query = {"offset": offset, "check": check or None}
                take(self._connection.stream(f"/files/{digest}", BLOCK, **query))

        with _open_part(path) as file:
            for again in (False, True):
                file.seek(0)
                hasher = hashlib.file_digest(file, "sha256")
                if direct and not again and (begun := file.tell()) < size:
                    take(self._direct.download(digest, begun))
                    direct = file.tell() > begun
                # The second time the gateway checks its own copy, and drops it if it is at fault.
                self._with_retries(partial(take_from_gateway, again))
                if whole := hasher.hexdigest() == digest:
                    break
                file.truncate(0)
        if not whole:
            os.unlink(file.name)
            raise Damaged(digest)
        os.replace(file.name, path)
        return direct

    def _call(self, method: str, path: str, body: object = None, **query: object) -> Any:
        return self._with_retries(partial(self._connection.call, method, path, body, **query))

    def _with_retries(self, action: Callable[[], T]) -> T:
        while True:
            try:
                answer = action()
            except Unreachable as error:
                self._pause_or_give_up(error)
            else:
                self._stuck_since = None
                return answer

    def _pause_or_give_up(self, error: Unreachable) -> None:
        now = time.monotonic()
        self._stuck_since = self._stuck_since or now
        if (waited := now - self._stuck_since) >= self._patience:
            self._stuck_since = None
            raise error
        self._progress(0)
        time.sleep(min(1.0, 0.05 + waited / 4))


def _blocks(source: Source, file: BinaryIO, offset: int, length: int) -> Iterator[bytes]:
    file.seek(offset)
    while length:
        if not (block := file.read(min(BLOCK, length))):
            raise Changed(source)
        length -= len(block)
        yield block


def _runs(sizes: dict[str, int]) -> Iterator[list[str]]:
    """Group the files of middling size, so that they share a request and its syncs."""
    runs, room = list[list[str]](), 0
    for digest, size in sizes.items():
        if SMALL < size <= limits.RUN_BYTES:
            if size > room or len(runs[-1]) == limits.RUN_FILES:
                runs.append([])
                room = limits.RUN_BYTES
            runs[-1].append(digest)
            room -= size
    return (run for run in runs if len(run) > 1)


def _bundles(sizes: dict[str, int]) -> Iterator[list[str]]:
    bundle: list[str] = []
    total = 0
    for digest, size in sizes.items():
        if size <= SMALL:
            bundle.append(digest)
            total += size
            if total >= limits.BUNDLE_BYTES or len(bundle) == limits.BUNDLE_FILES:
                yield bundle
                bundle, total = [], 0
    if bundle:
        yield bundle


def read_and_check(source: Source) -> bytes:
    with source.open() as file:
        data = file.read(source.size)
    if manifest.digest_of(data) != source.digest:
        raise Changed(source)
    return data


def _open_part(path: str | Path) -> io.BufferedRandom:
    def private(name: str, flags: int) -> int:
        return os.open(name, flags | getattr(os, "O_NOFOLLOW", 0), 0o600)

    return open(f"{path}{PART}", "a+b", opener=private)
