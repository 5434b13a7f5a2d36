"""A real agent and a real gateway, with a wire between. The test plays the orchestrator."""

import asyncio
import contextlib
import os
from types import SimpleNamespace

from runrig_agent.service import Agent, Offer, claim
from runrig_cluster.settings import LOOPBACK
from runrig_gateway.context import Options
from runrig_gateway.service import GatewayService
from runrig_shared.events.agent import NodeHeartbeat, Results, ResultsReported
from runrig_shared.events.orchestrator import Order, OrdersGiven
from runrig_shared.files import manifest, trees
from runrig_shared.home import Login
from runrig_shared.job.grant import Identity
from runrig_shared.net import tokens
from runrig_shared.net.http import Connection
from runrig_shared.net.transfer import Transfer
from tests.support.cluster import GATE
from tests.support.events import make_grant, room
from tests.support.folders import remove_kept_elsewhere
from tests.support.net.wire import Wire
from tests.support.waiting import eventually

ADMIN = Identity(user="admin", account="admin", as_root=True)
NOBODY = Identity(user="admin", account="nobody")
WAIT = GATE.replace("$0", "$HERE/$GO")  # for a file in the test's folder
OF_SETUPS = ("setting-up", "set-up")  # notices, which `Rig.results` leaves out


class Rig:
    def __init__(self, harness, folder, url, wire, gateway, untrusted=False):
        self.harness, self.folder, self.wire = harness, folder, wire
        self.files, self.accounts = gateway.files, gateway.accounts
        self.id = tokens.node_id(tokens.new_secret(), untrusted)
        self.work, self._url = folder / "work", url
        self.gateway_is_away = False
        self.turned_away = 0
        self.agent = self._running = None
        self.orders, self.offer = {}, {}

    async def start(self, exit_options=None, briefed=True, **offer):
        """With a snapshot of the orders so far."""
        await self.stop()
        self.harness.forget()
        offer = Offer(
            **{"millicpus": 8000, "memory": 8 << 30, "cgroups": False, **self.offer, **offer}
        )
        with claim(self.work):
            bus = self.harness.bus
            self.agent = Agent(
                self.id, "n1", self.work, offer, bus, self._login, exit_options=exit_options
            )
        self._running = asyncio.create_task(self.agent.run())
        await eventually(lambda: self.agent.runtime.ready.is_set() or self._running.done())
        if briefed:
            self.give(*self.orders.values(), snapshot=True)

    async def stop(self):
        if running := self._running:
            self._running = None
            self.agent.stop()
            await running

    async def close(self):
        self.gateway_is_away, self.orders = False, {}
        if self._running is None or self._running.done():
            await self.start()
        self.give(snapshot=True)
        await eventually(lambda: not os.listdir(self.work / "allocations"))
        await self.stop()

    def give(self, *orders, snapshot=False):
        self.harness.send(OrdersGiven(node=self.id, orders=orders, snapshot=snapshot))

    def run(self, script, *words, tasks=1, items=(), attempt=1, go="go", **grant):
        """Returns the allocation's id."""
        ident, numbers = len(self.orders) + 1, tuple(range(len(items) or tasks))
        grant = {"job": ident, "identity": ADMIN, "room": room(1), "sweep": bool(items), **grant}
        env = {"HERE": str(self.folder), "GO": go, **grant.pop("env", {})}
        order = self.orders[ident] = Order(
            allocation=ident,
            grant=make_grant(**{"command": ("sh", "-c", script, *words), "env": env, **grant}),
            positions=numbers,
            tasks=numbers,
            attempts=(attempt,) * len(numbers),
            items=items,
            close=True,
        )
        self.give(order)
        return ident

    def reported(self, allocation):
        reports = self.harness.all(ResultsReported)
        return [
            each for event in reports for each in event.results if each.allocation == allocation
        ]

    async def results(self, allocation):
        """When it has ended. Each has the columns' names, as in `result.outcomes`."""
        await eventually(lambda: any(each.end for each in self.reported(allocation)))
        rows = {}
        for report in self.reported(allocation):
            columns = [getattr(report, name) for name in Results.COLUMNS]
            for number, row in enumerate(zip(*columns, strict=True), report.first):
                rows[number] = SimpleNamespace(**dict(zip(Results.COLUMNS, row, strict=True)))
        return [row for _, row in sorted(rows.items()) if row.outcomes not in OF_SETUPS]

    async def result(self, allocation):
        (only,) = await self.results(allocation)
        return only

    async def said(self, *words, **grant):
        """What each task wrote, where all must succeed."""
        results = await self.results(self.run(*words, **grant))
        assert {(each.outcomes, each.details) for each in results} == {("ok", "")}
        return [each.stdouts.decode().strip() for each in results]

    async def machine(self, such_that):
        """Waits until the latest heartbeat's is so."""

        def latest():
            beats = self.harness.all(NodeHeartbeat)
            return beats and such_that(beats[-1].machine) and beats[-1].machine

        return await eventually(latest)

    async def appears(self, name):
        await eventually((self.folder / name).exists)

    async def turns_away(self):
        """Waits until the agent has tried the absent gateway once more."""
        before = self.turned_away
        await eventually(lambda: self.turned_away > before)

    async def inputs(self, files, own=None):
        """A manifest of these contents by name, and of each task's `own`."""
        contents = trees.Contents()

        def entries(named):
            return tuple(
                manifest.Entry(os.fsencode(name), "file", 0o754, len(data), contents.add(data))
                for name, data in named.items()
            )

        pages = manifest.paginate((task, entries(named)) for task, named in (own or {}).items())
        pages = [manifest.Page(first, contents.add(data)) for first, data in pages]
        digest = contents.add(manifest.encode(entries(files), pages))
        await self.upload(contents)
        return digest

    async def upload(self, contents):
        await self._ask(lambda transfer: transfer.upload(contents.sources.values()))

    async def stored(self, digest):
        """What the gateway has under a manifest: each file's content, and each link's target."""

        def read(transfer):
            entries = manifest.decode(transfer.read(digest)).entries
            return {
                os.fsdecode(each.path): transfer.read(each.digest) if each.digest else each.target
                for each in entries
                if each.kind != "folder"
            }

        return await self._ask(read) if digest else {}

    async def checkpoint(self, job, task=0):
        found = await self._ask(lambda transfer: transfer.get_checkpoint(job, task))
        return await self.stored(found and found.manifest)

    async def checkpoint_becomes(self, job, wanted):
        async with asyncio.timeout(60):
            while await self.checkpoint(job) != wanted:
                pass

    async def _ask(self, work):
        def ask():
            with contextlib.closing(Connection(Login(self._url, "token"))) as connection:
                return work(Transfer(connection))

        return await asyncio.to_thread(ask)

    def _login(self):
        self.turned_away += self.gateway_is_away
        return None if self.gateway_is_away else Login(self.wire.url, "token")


@contextlib.asynccontextmanager
async def staging_rig(harness, folder, monkeypatch, untrusted=False, **offer):
    monkeypatch.setattr("runrig_gateway.files.garbage_collection.FIRST_AFTER", 1e6)
    monkeypatch.setattr(
        "runrig_agent.staging.storage.gateway.KEEP_IDLE", -1
    )  # so that it can be away
    monkeypatch.setattr("runrig_agent.staging.storage.gateway.LONGEST_PAUSE", 0.05)
    monkeypatch.setattr("runrig_agent.staging.storage.stores.TEND_EVERY", 0.05)
    owner, stores = ("admin", tokens.digest("token")), (folder / "db", folder / "logs")
    service = GatewayService(Options("c", LOOPBACK, 0, "", *owner, *stores, None), harness.bus)
    await harness.start(service)
    await eventually(lambda: service._server.started)
    url = f"http://{LOOPBACK}:{service._server.servers[0].sockets[0].getsockname()[1]}"
    with Wire(url) as wire:
        rig = Rig(harness, folder, url, wire, service._gateway, untrusted)
        rig.offer = offer
        await rig.start()
        yield rig
        await rig.close()
        remove_kept_elsewhere(rig.work)
