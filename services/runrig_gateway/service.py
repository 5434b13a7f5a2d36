"""Puts the gateway together: its runtime on the bus, its HTTP server and its background tasks."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Iterator
from pathlib import Path

import uvicorn

from runrig_gateway import app
from runrig_gateway.auth.enrolment import Invite
from runrig_gateway.context import Gateway, Options
from runrig_gateway.core import Congested, GatewayCore, Grew, Heard, Park, TooMuch, Vet
from runrig_gateway.files import garbage_collection
from runrig_gateway.files.s3.mover import Mover
from runrig_gateway.http.header_limit import HeaderLimitProtocol
from runrig_gateway.notifier import Notifier
from runrig_gateway.store import GatewayStoreWithLogs
from runrig_gateway.untrusted.comparisons.queue import ComparisonQueue
from runrig_gateway.untrusted.output_intake import OutputIntake
from runrig_shared.bus import Bus
from runrig_shared.errors import BadInput, StoreError
from runrig_shared.events.agent import ObjectHashed
from runrig_shared.events.feeder import ConfigChanged
from runrig_shared.events.orchestrator import (
    ComparisonWanted,
    JobsAdvanced,
    JobsEnded,
    NotificationWanted,
)
from runrig_shared.events.runtime import Heartbeat, OffencesSeen
from runrig_shared.net import exec_protocol
from runrig_shared.service.core import Action
from runrig_shared.service.engine import Service
from runrig_shared.service.runtime import Runtime

SAVE_HISTORY_EVERY = 10.0
SAVE_WHOLE_EVERY = 300.0  # In between, only the latest points are written.


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, closing: asyncio.Event) -> None:
        super().__init__(config)
        self._closing = closing

    async def main_loop(self) -> None:
        """Tick once a second, to renew the Date header. uvicorn's own loop ticks ten times."""
        while not await self.on_tick(0):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._closing.wait()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the process has other services, and its own handlers


class GatewayService:
    def __init__(self, options: Options, bus: Bus) -> None:
        self._options = options
        store = self._store = GatewayStoreWithLogs(options.database, options.logs)
        service = Service(
            "gateway", "gateway", lambda now: GatewayCore(), store, follows=("feeder",)
        )
        self.runtime = Runtime(service, bus, self._perform)
        gateway = self._gateway = Gateway(options, store, self.runtime, bus)
        self._output_intake = OutputIntake(gateway.holdings, gateway.abuse_limits, self.runtime)
        self._comparisons = ComparisonQueue(
            self.runtime, gateway.accounts, gateway.files, gateway.logs, gateway.quota
        )
        self._output_share = 1.0
        self._feeder: int | None = None
        self._saved_whole_at = 0.0
        self._notifier = Notifier(self.runtime)
        config = uvicorn.Config(
            app.build(gateway),
            http=HeaderLimitProtocol,
            ws="websockets-sansio",
            ws_max_size=exec_protocol.MAX_MESSAGE,
            ws_ping_timeout=None,  # an answer may wait behind output that nobody is reading
            ws_per_message_deflate=False,
            ssl_certfile=options.tls and options.tls / "server.pem",
            ssl_keyfile=options.tls and options.tls / "server.key",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=60,
            timeout_graceful_shutdown=2,
        )
        self._server = _Server(config, gateway.closing)

    async def run(self) -> None:
        runtime_task = asyncio.create_task(self.runtime.run())
        active = asyncio.create_task(self.runtime.active.wait())
        gateway = self._gateway
        chores = (
            garbage_collection.keep_deleting_logs(gateway.logs, gateway.files.backup, self.runtime),
            garbage_collection.keep_sweeping(gateway.files, gateway.checkpoints, self.runtime),
            garbage_collection.keep_emptying_journal(gateway.files),
            gateway.secrets.keep_sweeping(self.runtime),
            gateway.abuse_limits.keep_shutting_out(),
            gateway.throttle.run(),
            gateway.quota.run(),
            gateway.reclaimer.run(),
            gateway.low_disk.keep_paused(self.runtime),
        )
        background = [active, *map(asyncio.create_task, chores)]
        try:
            await asyncio.wait([runtime_task, active], return_when=asyncio.FIRST_COMPLETED)
            if active.done():
                runtime_task.add_done_callback(lambda _: self.stop())
                gateway.heartbeats.begin()
                await self._load_stored()
                await garbage_collection.recover(gateway.files)
                # A comparison must not blame a node for a file that is about to be made again.
                background += map(
                    asyncio.create_task,
                    (self._comparisons.run(), self._keep_history(), gateway.providers.run()),
                )
                background.append(asyncio.create_task(gateway.disabled_users.run()))
                if bucket := gateway.files.bucket:
                    background.append(asyncio.create_task(Mover(gateway.files, bucket).run()))
                with _listen(self._options.host, self._options.port) as listener:
                    await self._server.serve([listener])
                if not runtime_task.done():
                    self._save_history()
        finally:
            for task in background:
                task.cancel()
            if gateway.direct_uploads:
                gateway.direct_uploads.close()
            self._notifier.close()
            self.runtime.stop()
            await runtime_task
            self._output_intake.close()

    def stop(self) -> None:
        self._server.should_exit = True
        self._gateway.closing.set()
        if not self.runtime.active.is_set():
            self.runtime.stop()

    async def _load_stored(self) -> None:
        """Load users, sessions and the history, waiting for a database server if need be."""
        accounts, options = self._gateway.accounts, self._options
        while not self._gateway.closing.is_set():
            try:
                accounts.load(options.owner, options.owner_token_hash)
                self._gateway.sessions.load()
                self._gateway.quota.load()
                with self._store.transaction():
                    parts = (self._store.fact(name, {}) for name in ("history", "latest history"))
                    self._gateway.history.restore(*parts)
                if options.standing_invite_hash:
                    standing = Invite(options.standing_invite_hash, options.owner, 1 << 30)
                    self._gateway.enrolment.add_invite(standing, time.time())
            except StoreError as error:
                if isinstance(options.database, Path):  # a server may come back; a file will not
                    raise BadInput(str(error)) from None
                await asyncio.sleep(1)
            else:
                return

    def _perform(self, action: Action) -> None:
        match action:
            case Grew(log, chunk):
                self._gateway.job_watches.record_output(log.job)
                self._gateway.recent_stderr.record(log, chunk)
                share = self._gateway.throttle.share_for_output(len(chunk.data))
                if share != self._output_share:
                    self._output_share = share
                    self.runtime.post(Congested(share))
            case Vet(node, chunk):
                self._output_intake.offer(node, chunk)
            case Park(node, chunk):
                self._gateway.quota.park(node, chunk)
            case TooMuch(node):
                self._gateway.abuse_limits.count(node, "upload")
            case Heard():
                self._hear(action)

    def _hear(self, action: Heard) -> None:
        match action:
            case Heard(ConfigChanged() as config):
                self._gateway.quota.configure(config.text)
            case Heard(OffencesSeen() as seen):
                self._gateway.abuse_limits.review(seen)
            case Heard(ComparisonWanted() as wanted):
                self._comparisons.offer(wanted)
            case Heard(ObjectHashed() as answer):
                self._gateway.node_hashing.take(answer)
            case Heard(NotificationWanted() as notification):
                self._notifier.offer(notification)
            case Heard(Heartbeat() as beat):
                self._gateway.heartbeats.record(beat)
                if beat.service == "feeder" and beat.pid != self._feeder:  # It may have a new file.
                    self._feeder = beat.pid
                    self._gateway.providers.reconfigured()
                if beat.service == "orchestrator":
                    self._gateway.history.record(beat.metrics, time.time())
            case Heard(JobsEnded() | JobsAdvanced() as progress):
                self._gateway.job_watches.record(progress)
                if isinstance(progress, JobsEnded):
                    self._gateway.secrets.jobs_ended.set()

    async def _keep_history(self) -> None:
        while True:
            await asyncio.sleep(SAVE_HISTORY_EVERY)
            self._save_history()

    def _save_history(self) -> None:
        history, now = self._gateway.history, time.time()
        name, since = "latest history", self._saved_whole_at
        if not 0 <= now - since < SAVE_WHOLE_EVERY:
            name, since, self._saved_whole_at = "history", 0.0, now
        with contextlib.suppress(StoreError), self._store.transaction():  # A loss does little harm.
            self._store.set_fact(name, history.to_stored(since))


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise BadInput(
            f"the gateway cannot listen on {host}:{port} ({error.strerror}): "
            "choose another port with `runrig up --listen`"
        ) from None
