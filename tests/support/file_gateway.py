"""A gateway for the tests of files, which keeps them on its disk or in a real object store."""

import contextlib
import functools
import os
import secrets
from asyncio import to_thread
from pathlib import Path

from runrig_cluster.settings import LOOPBACK
from runrig_gateway.auth.enrolment import Invite, NodeLogin
from runrig_gateway.context import Options
from runrig_gateway.files import garbage_collection
from runrig_gateway.files.s3 import bucket, mover, records
from runrig_gateway.files.store import digests_in
from runrig_gateway.service import GatewayService
from runrig_shared import limits
from runrig_shared.events.census import NodesListed
from runrig_shared.events.gateway import ListNodes
from runrig_shared.files import manifest, trees
from runrig_shared.files.manifest import Entry
from runrig_shared.home import Login
from runrig_shared.net import signed_urls, tokens
from runrig_shared.net.direct_transfer import DirectTransfer
from runrig_shared.net.http import Connection
from runrig_shared.net.transfer import Transfer
from tests.support.net.wire import Wire
from tests.support.waiting import eventually, until

NODE = "n" * 40
PART = 5 << 20  # A store takes none smaller.


class Rig:
    """A gateway with an administrator, the users ann and bob, and a node.

    `wire` is before the gateway, and `bulk` before whatever large files travel to.
    """

    def __init__(self, gateway, wire, bulk, store, prefix, stack):
        self.bulk, self.store, self.prefix = bulk, store, prefix
        self.gateway, self.files, self.wire, self._stack = gateway, gateway.files, wire, stack
        self._tokens = {n: gateway.accounts.add_user(n, False, None, None) for n in ("ann", "bob")}
        self._tokens |= {"admin": "token", "node": NODE}
        login = NodeLogin(tokens.node_id(NODE), tokens.digest(NODE), "node", "admin")
        gateway.enrolment.add_node(login, Invite("", "admin", 1))

    def connection(self, who="ann"):
        connection = Connection(Login(self.wire.url, self._tokens[who]))
        return self._stack.enter_context(contextlib.closing(connection))

    def transfer(self, who="ann", **options):
        return Transfer(self.connection(who), **options)

    def upload(self, *files, who="ann", **options):
        sources = trees.Contents()
        digests = [sources.add(data) for data in files]
        self.transfer(who, **options).upload(sources.sources.values())
        return digests

    def tree(self, *files, who="ann", **options):
        """The digest of a manifest of these, all uploaded."""
        entries = [entry(b"%d" % place, data) for place, data in enumerate(files)]
        return self.upload(*files, manifest.encode(entries), who=who, **options)[-1]

    def path(self, digest):
        return Path(self.files.path(digest))

    def settle(self):
        """Wait until every file is where it will stay."""

        def is_settled():
            on_disk, kept = list(digests_in(self.files.content)), self.files.records
            with contextlib.suppress(FileNotFoundError):
                return all(
                    os.path.exists(kept.path(each.name))
                    and each.stat().st_size <= limits.SMALL_FILE
                    for each in on_disk
                ) and not any(kept.unwanted.glob("*"))

        if self.store:
            until(is_settled)

    def key(self, digest):
        self.settle()
        return f"{self.prefix}/{records.read(self.files.records.path(digest)).key}"

    def stored(self, digest):
        return self.store.read(self.key(digest)) if self.store else self.path(digest).read_bytes()

    def damage(self, digest, data):
        if self.store:
            self.store.write(self.key(digest), data)
            self.path(digest).unlink(missing_ok=True)
        else:
            self.path(digest).write_bytes(data)

    def copies(self, digest):
        if not self.store:
            return int(self.path(digest).exists())
        self.settle()
        return sum(digest in key for key in self.store.keys(self.prefix))

    def has(self, data):
        return bool(self.copies(manifest.digest_of(data)))

    def age(self, seconds=limits.KEEP_UNUSED_FILES + 600):
        self.settle()
        for path in self.files.folder.rglob("*"):
            os.utime(path, (path.stat().st_mtime - seconds,) * 2)


def entry(path, data):
    return Entry(path, "file", 0o644, len(data), manifest.digest_of(data))


@contextlib.asynccontextmanager
async def running_rig(harness, folder, monkeypatch, store=None):
    monkeypatch.setattr(garbage_collection, "FIRST_AFTER", 1e6)
    monkeypatch.setattr(signed_urls, "PART", PART)
    monkeypatch.setattr(mover, "EVERY", 0.02)
    monkeypatch.setattr(bucket, "TRY_AGAIN_AFTER", 0.02)
    monkeypatch.setattr(DirectTransfer, "_avoid_until", {})
    with contextlib.ExitStack() as stack:
        bulk, settings, prefix = None, None, secrets.token_hex(4)
        if store:
            bulk = stack.enter_context(Wire(store.url))
            variables = store.env | {"AWS_ENDPOINT_URL": bulk.url}
            settings = bucket.BucketSettings(f"s3://lab/{prefix}", variables)
        owner, stores = ("admin", tokens.digest("token")), (folder / "db", folder / "logs")
        options = Options("c", LOOPBACK, 0, "", *owner, *stores, None, bucket=settings)
        await harness.start(service := GatewayService(options, harness.bus))
        await eventually(lambda: service._server.started)
        _, port = service._server.servers[0].sockets[0].getsockname()
        wire = stack.enter_context(Wire(f"http://{LOOPBACK}:{port}"))
        rig = Rig(service._gateway, wire, bulk or wire, store, prefix, stack)
        rig.nodes, ask = (), service.runtime.ask

        async def ask_with_no_census(request, *rest, **options):
            if store and request == ListNodes():
                return NodesListed(ask=request.ask, nodes=rig.nodes)
            return await ask(request, *rest, **options)

        monkeypatch.setattr(service.runtime, "ask", ask_with_no_census)
        yield rig


def in_a_thread(test):
    """For a test that blocks, since the gateway needs the event loop."""

    @functools.wraps(test)
    async def run(**fixtures):
        await to_thread(test, **fixtures)

    return run
