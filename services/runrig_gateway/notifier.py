"""Tells the configuration's destinations of jobs' starts and ends, through Apprise."""

import asyncio
import logging
import time
import tomllib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from runrig_shared.config import notify
from runrig_shared.errors import BadInput, Refused
from runrig_shared.events.feeder import ConfigShown
from runrig_shared.events.gateway import NotificationSent, ShowConfig
from runrig_shared.events.orchestrator import NotificationWanted
from runrig_shared.service.runtime import Runtime, now
from runrig_shared.units import format_time

GIVE_UP_AFTER = 86400.0
MAX_WAITING = 1000  # for one destination

log = logging.getLogger("runrig.gateway")


class Notifier:
    """One that is dropped or fails gets no answer, so the orchestrator asks again."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # Each destination has its own queue, so that one that hangs delays no other.
        self._waiting: dict[str, dict[tuple[int, str], NotificationWanted]] = {}
        self._senders: dict[str, asyncio.Task[None]] = {}
        self._threads = ThreadPoolExecutor(8, "notify")

    def offer(self, wanted: NotificationWanted) -> None:
        waiting = self._waiting.setdefault(name := wanted.destination, {})
        if len(waiting) < MAX_WAITING:
            waiting[wanted.job.id, wanted.occasion] = wanted
        if name not in self._senders or self._senders[name].done():
            self._senders[name] = asyncio.create_task(self._send_all(waiting))

    def close(self) -> None:
        for sender in self._senders.values():
            sender.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _send_all(self, waiting: dict[tuple[int, str], NotificationWanted]) -> None:
        while waiting:
            key, wanted = next(iter(waiting.items()))
            try:
                await self._send(wanted)
            except Refused as error:
                log.warning("a notification of job %d waits: %s", wanted.job.id, error)
            finally:
                del waiting[key]

    async def _send(self, wanted: NotificationWanted) -> None:
        job, name = wanted.job, wanted.destination
        shown = await self._runtime.ask(ShowConfig(), ConfigShown)
        if template := tomllib.loads(shown.text).get("notify", {}).get(name):
            url, loop = notify.url_for(template, job.user), asyncio.get_running_loop()
            if not await loop.run_in_executor(self._threads, _deliver, url, wanted):
                is_late = time.time() - (job.ended or job.started or 0) > GIVE_UP_AFTER
                then = "it is dropped" if is_late else "it will be tried again"
                log.warning("%s did not take a notification of job %d: %s", name, job.id, then)
                if not is_late:
                    return
        sent = NotificationSent(job=job.id, occasion=wanted.occasion, destination=name)
        self._runtime.publish(self._runtime.engine.to_message(sent, now()))


def check(destinations: Mapping[str, str]) -> None:
    """Refuse a URL that Apprise cannot use. The message must not quote it."""
    import apprise  # It takes a while to load, and most clusters have no use for it.

    for name, template in destinations.items():
        if apprise.Apprise.instantiate(notify.url_for(template, "user")) is None:
            raise BadInput(f"[notify] {name} is not a URL that Apprise knows: see its manual")


def _deliver(url: str, wanted: NotificationWanted) -> bool:
    """Many may read a destination, so it is told only what any user may see."""
    import apprise

    job, kinds = wanted.job, apprise.NotifyType
    what = "started" if wanted.occasion == "start" else job.state
    counts = ", ".join(f"{count:,} {state}" for state, count in vars(job.tasks).items() if count)
    lines = [f"Job {job.id} ({job.name}) of {job.user}: {what}.", f"Tasks: {counts or 'none'}."]
    if job.started and job.ended:
        lines.append(f"It took {format_time(job.ended - job.started)}.")
    if job.public_reason:
        lines.append(f"The reason: {job.public_reason}.")
    kind = {"succeeded": kinds.SUCCESS, "failed": kinds.FAILURE}.get(what, kinds.INFO)
    return bool(
        apprise.Apprise(url).notify(
            "\n".join(lines),
            title=f"Runrig job {job.id} {what}",
            notify_type=kind,
            body_format=apprise.NotifyFormat.TEXT,
        )
    )
