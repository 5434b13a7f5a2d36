"""A real gateway that untrusted nodes can join. The test plays the other services."""

import asyncio
import contextlib
import functools
import socket

from runrig_cluster.settings import LOOPBACK
from runrig_gateway.context import Options
from runrig_gateway.service import GatewayService
from runrig_shared import routing_keys
from runrig_shared.events.census import NodesListed
from runrig_shared.events.gateway import ControlNode, EnrolNode, ListNodes, ShowHoldings
from runrig_shared.events.runtime import OffencesSeen
from runrig_shared.events.values import NodeInfo
from runrig_shared.events.views import HeldAllocation, HoldingsShown
from runrig_shared.files import manifest, trees
from runrig_shared.home import Login
from runrig_shared.messaging import codec
from runrig_shared.net import tokens
from runrig_shared.net.http import Connection
from runrig_shared.net.transfer import Transfer
from tests.support.events import room
from tests.support.waiting import eventually


class Broker:
    """Stands for RabbitMQ's management API."""

    api, address = "there", "broker:5672"

    def __init__(self):
        self.logins = {}

    def check(self, transport, untrusted):
        pass

    async def grant(self, node, password, reached_as, transport):
        self.logins[node] = transport
        return f"{transport}://{node}"

    async def revoke(self, node):
        self.logins.pop(node, None)


class Rig:
    """Its methods block, so a test that uses them runs `in_a_thread`."""

    def __init__(self, harness, service, url, stack):
        self.harness, self.gateway, self.url, self._stack = harness, service._gateway, url, stack
        self.broker, self._loop = self.gateway.broker, asyncio.get_running_loop()
        self.enrolled, self.held, self.max_output = {}, {}, 1 << 20
        self.answers = {  # by a request's type: a function that makes its reply
            EnrolNode: self._enrol,
            ListNodes: lambda asked: self._listed(asked, self.enrolled),
            ControlNode: lambda asked: self._listed(asked, [asked.node]),
            ShowHoldings: lambda asked: HoldingsShown(
                ask=asked.ask, holdings=self.held.get(asked.node, ()), max_output=self.max_output
            ),
        }
        self._connected = asyncio.Event()
        self._link = harness.bus.link("others", self._answer, self._connected.set)
        self._link.bind(frozenset({routing_keys.inbox("*")}))

    def connection(self, token="token"):
        connection = Connection(Login(self.url, token))
        return self._stack.enter_context(contextlib.closing(connection))

    def call(self, method, path, body=None, token="token", **query):
        with contextlib.closing(Connection(Login(self.url, token))) as connection:
            return connection.call(method, path, body, **query)

    def invite(self, **terms):
        return tokens.JoinToken.parse(self.call("POST", "/invites", terms)["token"]).secret

    def join(self, invite, name="pc", secret=None, **more):
        """The answer, with the node's secret and id."""
        secret = secret or tokens.new_secret()
        answer = self.call("POST", "/join", {"secret": secret, "name": name, **more}, invite)
        return answer | {"secret": secret, "id": tokens.node_id(secret, answer["untrusted"])}

    def volunteer(self, name="pc"):
        """A new untrusted node's id, and its way to the files."""
        joined = self.join(self.invite(untrusted=True), name)
        return joined["id"], Transfer(self.connection(joined["secret"]), "admin")

    def hold(self, node, *attempts, job=7, manifests=(), has_outputs=True):
        terms = {"attempts": attempts, "manifests": manifests, "has_outputs": has_outputs}
        self.held[node] = (HeldAllocation(allocation=1, job=job, **terms),)

    def tree(self, files, own=None, by=None):
        """Uploads a manifest of these contents by path, and of each task's `own`."""
        contents = trees.Contents()

        def entries(named):
            return tuple(
                data._replace(path=path.encode())
                if isinstance(data, manifest.Entry)
                else manifest.Entry(path.encode(), "file", 0o644, len(data), contents.add(data))
                for path, data in named.items()
            )

        pages = manifest.paginate((task, entries(named)) for task, named in (own or {}).items())
        pages = [manifest.Page(first, contents.add(data)) for first, data in pages]
        digest = contents.add(manifest.encode(entries(files), pages))
        (by or Transfer(self.connection())).upload(contents.sources.values())
        return digest

    def send(self, event):
        self._loop.call_soon_threadsafe(self.harness.send, event)

    def expect(self, kind, such_that=lambda event: True):
        waiting = self.harness.expect(kind, such_that)
        return asyncio.run_coroutine_threadsafe(waiting, self._loop).result()

    def offences(self, node):
        found = {}
        for event in self.harness.all(OffencesSeen):
            for offender, kind, count in event.counts:
                if offender == node:
                    found[kind] = found.get(kind, 0) + count
        return found

    def _answer(self, message):
        self._link.acknowledge()
        asked = codec.decode(message).event
        if answer := self.answers.get(type(asked)):
            self.harness.send(answer(asked))

    def _enrol(self, asked):
        self.enrolled.setdefault(asked.node, asked)
        return self._listed(asked, [asked.node])

    def _listed(self, asked, idents):
        nodes = tuple(
            NodeInfo(id=each.node, name=each.name, owner=each.owner, capacity=room(1))
            for each in map(self.enrolled.get, idents)
        )
        return NodesListed(ask=asked.ask, nodes=nodes)


@contextlib.asynccontextmanager
async def untrusted_rig(harness, folder):
    owner, stores = ("admin", tokens.digest("token")), (folder / "db", folder / "logs")
    service = GatewayService(Options("c", LOOPBACK, 0, "", *owner, *stores, Broker()), harness.bus)
    await harness.start(service)
    await eventually(lambda: service._server.started)
    listener = service._server.servers[0].sockets[0]
    # A real gateway's uvloop sets this. Without it, an answer can wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    _, port = listener.getsockname()
    with contextlib.ExitStack() as stack:
        rig = Rig(harness, service, f"http://{LOOPBACK}:{port}", stack)
        rig._link.open()
        await rig._connected.wait()
        yield rig
        await rig._link.close()


def in_a_thread(test):
    """For a test that blocks, since the gateway needs the event loop."""

    @functools.wraps(test)
    async def run(**fixtures):
        await asyncio.to_thread(test, **fixtures)

    return run
