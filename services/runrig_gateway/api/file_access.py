"""Decides what the sender of a request may do with files."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence

from fastapi import HTTPException

from runrig_gateway.auth.accounts import User
from runrig_gateway.context import Call, Gateway
from runrig_gateway.files import manifests
from runrig_gateway.files.marks import TaskUser, as_uploader
from runrig_gateway.files.store import absent
from runrig_gateway.untrusted.holdings import Amount, Held, most_entries
from runrig_shared.errors import OVER_CAP, BadInput, Refused
from runrig_shared.events.values import LargeFiles
from runrig_shared.units import format_size


async def claim_inputs(call: Call, manifest: str) -> LargeFiles:
    """Check that the user has a manifest's files, and hold them until this request has ended."""
    store = call.gateway.files
    claimed = store.holds.submitting(call.user.name)
    return await asyncio.to_thread(manifests.check, store, manifest, call.user, claimed)


class Access:
    """The rights of a user, or of a trusted node if `user` is None."""

    is_direct = True  # whether it may have signed URLs

    def __init__(self, gateway: Gateway, user: User | None) -> None:
        self.gateway, self.user = gateway, user
        self.reads_all = user is None or user.admin

    def must_be_node(self, to: str) -> None:
        if not self.reads_all:
            raise Refused("forbidden", f"only a node or an administrator may {to}")

    async def must_read(self, digests: Sequence[str]) -> None:
        """Nothing is checked here, as the store itself knows which files are a user's."""

    async def uploader(self, name: str | None) -> User:
        if self.user and name in (None, self.user.name):
            return TaskUser(*self.user) if name else self.user  # The cluster's own agent names one.
        self.must_be_node("upload for another user")
        if name is None:
            raise BadInput("a node uploads for a user: name one with `user`")
        return TaskUser(*self.gateway.accounts.user(name))

    def ask_about(self, digests: Sequence[str], uploader: User) -> None:
        if not isinstance(uploader, TaskUser):
            self.gateway.files.holds.ask(uploader.name, digests)

    @contextlib.asynccontextmanager
    async def uploading(self, sizes: Mapping[str, int], uploader: User) -> AsyncIterator[None]:
        """Keep files within their user's cap, and hold them for the submission that follows."""
        gateway = self.gateway
        if isinstance(uploader, TaskUser):
            async with gateway.quota.room_for(uploader, sizes):
                yield
            return
        with gateway.files.holds.uploading(uploader.name, sizes) as promise:
            try:
                async with gateway.quota.room_for(uploader, sizes):
                    yield
            except Refused as refusal:
                if refusal.cause == OVER_CAP:  # It has failed, and must not hinder a deletion.
                    promise.files.clear()
                raise

    async def add(self, files: Sequence[tuple[str, bytes]], uploader: User) -> None:
        async with self.uploading({digest: len(data) for digest, data in files}, uploader):
            await asyncio.to_thread(self.gateway.files.add, files, uploader)

    async def receive(
        self, digest: str, size: int, offset: int, body: AsyncIterator[bytes], uploader: User
    ) -> int | None:
        async with self.uploading({digest: size}, uploader):
            return await self.gateway.uploads.receive(digest, size, offset, body, uploader)

    async def receive_files(
        self, files: Sequence[tuple[str, int]], body: AsyncIterator[bytes], uploader: User
    ) -> None:
        async with self.uploading(dict(files), uploader):
            await self.gateway.uploads.receive_files(files, body, uploader)


class UntrustedAccess(Access):
    """An untrusted node's rights. The job's user gets its uploads once its result is checked."""

    is_direct = False  # The gateway counts what it sends.

    def __init__(self, gateway: Gateway, node: str) -> None:
        super().__init__(gateway, None)
        self._node, self.reads_all = node, False

    def must_be_node(self, to: str) -> None:
        self.gateway.abuse_limits.count(self._node, "not-held")
        raise Refused("forbidden", f"an untrusted node may not {to}")

    async def must_read(self, digests: Sequence[str]) -> None:
        not_needed, foreign = self.gateway.readable.not_needed, set(digests)
        async for held in self.gateway.holdings.cached_then_fresh(self._node):
            assert held.shown
            if not (foreign := await asyncio.to_thread(not_needed, held.shown.holdings, foreign)):
                return
        self.gateway.abuse_limits.count(self._node, "not-held")
        raise absent(min(foreign), None)  # the same whether or not it is there

    async def uploader(self, name: str | None) -> User:
        async for held in self.gateway.holdings.cached_then_fresh(self._node):
            if held.with_outputs:
                return as_uploader(self._node)
        self.gateway.abuse_limits.count(self._node, "upload")
        raise Refused("forbidden", "this node holds no task that has outputs")

    @contextlib.asynccontextmanager
    async def uploading(self, sizes: Mapping[str, int], uploader: User) -> AsyncIterator[None]:
        """Its uploads are nobody's yet, and a refusal would count against the node."""
        yield

    async def add(self, files: Sequence[tuple[str, bytes]], uploader: User) -> None:
        def new_sizes() -> list[int]:
            claim = self.gateway.files.claim
            return [len(data) for digest, data in files if claim(digest, uploader) is None]

        sizes = await asyncio.to_thread(new_sizes)
        amount = Amount(sum(sizes), len(sizes))
        held = await self._spend(amount, max(sizes, default=0))
        try:
            with self._counting_offences():
                await super().add(files, uploader)
        except OSError:
            held.give_back(amount)
            raise

    async def receive(
        self, digest: str, size: int, offset: int, body: AsyncIterator[bytes], uploader: User
    ) -> int | None:
        gateway = self.gateway
        if await asyncio.to_thread(gateway.files.claim, digest, uploader) is not None:
            return None
        begun = await asyncio.to_thread(gateway.uploads.received, digest, uploader)
        unsent = max(0, size - begun)
        held = await self._spend(Amount(unsent, int(not begun)), size)

        async def counted() -> AsyncIterator[bytes]:
            nonlocal unsent
            async for chunk in body:
                unsent = max(0, unsent - len(chunk))
                yield chunk

        try:
            with self._counting_offences():
                return await super().receive(digest, size, offset, counted(), uploader)
        except OSError:  # it will be tried again and again, until there is space
            held.give_back(Amount(0, int(not begun)))
            raise
        finally:
            held.give_back(Amount(unsent, 0))

    async def receive_files(
        self, files: Sequence[tuple[str, int]], body: AsyncIterator[bytes], uploader: User
    ) -> None:
        sizes = [size for _, size in files]
        held = await self._spend(amount := Amount(sum(sizes), len(sizes)), max(sizes))
        try:
            with self._counting_offences():
                await super().receive_files(files, body, uploader)
        except (OSError, Refused):  # none of them is kept
            held.give_back(amount)
            raise

    async def _spend(self, amount: Amount, largest: int) -> Held:
        async for held in self.gateway.holdings.cached_then_fresh(self._node):
            if held.spend(amount, largest):
                return held
        self.gateway.abuse_limits.count(self._node, "upload")
        most = f"{format_size(held.max_output)}, in {most_entries(held.max_output):,} files"
        raise HTTPException(413, f"a task's outputs on an untrusted node are limited to {most}")

    @contextlib.contextmanager
    def _counting_offences(self) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            if refusal.code != "unavailable":
                self.gateway.abuse_limits.count(self._node, "upload")
            raise
