"""Checks the services, nodes and jobs of a cluster that answers."""

import time
from collections.abc import Iterator

from runrig import __version__
from runrig.api.connection import Api
from runrig.doctor import FREE_SOME, Finding, check_disk, features
from runrig_shared.answers.cluster import BusEvents, Service, Status
from runrig_shared.answers.jobs import JobsPage
from runrig_shared.answers.nodes import Node, NodesPage, Providers
from runrig_shared.answers.users import User
from runrig_shared.net.http import Unreachable
from runrig_shared.units import format_time, plural

SKEW = 30.0
NAMED = 5
JOBS_LOOKED_AT = 20

# A job that waits for one of these reasons will not start by itself.
_STUCK = (
    *("too-big", "too-few-nodes", "label", "gpus", "gpu-kind", "gpu-memory", "gpu-mix"),
    *("no-shares", "no-reservation", "version-refused", "no-space", "init-failed"),
    *("account", "folder", "no-runtime", "resources"),
)


def check(api: Api, is_own: bool) -> Iterator[Finding]:
    """If the cluster does not answer, or refuses the token, this raises before any finding."""
    before = time.time()
    status = api.get(Status, "/status")
    skew = max(before - status.time, status.time - time.time())
    me = api.me()
    who = f"{me.name}, an administrator" if me.admin else me.name
    yield Finding("login", "ok", f"{api.login.url} knows you as {who}.")
    yield _version(status.version, is_own)
    if skew > SKEW:
        text = f"This machine's clock is {format_time(round(skew))} from the gateway's."
        yield Finding("clock", "warning", text, "Turn on NTP on both: `timedatectl set-ntp true`.")
    if not is_own and status.free_disk is not None:
        yield check_disk("disk", status.free_disk, "on the gateway")
    for warning in status.warnings:
        yield Finding("disk", "warning", f"On the gateway, {warning}.", FREE_SOME)
    if (store := status.object_store) and store.problem:
        fix = "Work that needs its files waits for it. For new keys, run `runrig up --files` again."
        yield Finding("files", "problem", f"{store.problem}.", fix)
    elif store:
        yield Finding("files", "ok", f"Files are in {store.url}.")
    yield from _services(status.services)
    down = {each.name for each in status.services if not each.healthy}
    for needs, findings in (
        ({"broker"}, _dead_letters(api) if me.admin else iter(())),
        ({"broker", "census"}, _nodes(api, me, has_feeder="feeder" not in down)),
        ({"broker", "orchestrator"}, features.load(api, me, status.time)),
        ({"broker", "orchestrator"}, features.results(api, me)),
        ({"broker", "feeder"}, features.providers(api)),
        ({"broker", "orchestrator", "feeder"}, _jobs(api, None if me.admin else me.name)),
    ):
        try:
            yield from () if needs & down else findings
        except Unreachable as error:
            yield Finding("services", "problem", f"A check was cut short: {error}.", "Try again.")


def _version(theirs: str, is_own: bool) -> Finding:
    if theirs == __version__:
        return Finding("version", "ok", f"The cluster and this client are both {theirs}.")
    text = f"The cluster runs {theirs}, and this client is {__version__}."
    fix = "`runrig restart` takes up an upgrade." if is_own else "Install the cluster's version."
    return Finding("version", "warning", text, fix)


def _services(services: list[Service]) -> Iterator[Finding]:
    for each in services:
        if each.alarm:  # The other services are silent only because of it.
            fix = "Free memory or disk on RabbitMQ's machine. Work then goes on by itself."
            yield Finding("services", "problem", f"{each.problem}.", fix)
            return
    fix = "On the cluster's machine: `runrig up`, and then its log in RUNRIG_HOME/logs."
    for each in (unhealthy := [each for each in services if not each.healthy]):
        yield Finding("services", "problem", f"The {each.name}: {each.problem}.", fix)
    if not unhealthy:
        yield Finding("services", "ok", f"All {len(services)} are healthy.")


def _dead_letters(api: Api) -> Iterator[Finding]:
    if letters := api.get(BusEvents, "/events/dead").events:
        text = f"{plural(len(letters), 'event')} could not be handled."
        yield Finding("events", "warning", text, "`runrig events --dead-letters` says why.")


def _nodes(api: Api, me: User, has_feeder: bool) -> Iterator[Finding]:
    """Volunteers' machines come and go, so their absence is not reported."""
    nodes = api.get(NodesPage, "/nodes").nodes
    trusted = [each for each in nodes if each.trusted]
    if up := [each for each in nodes if each.state == "up" and each.connected]:
        kept = [each.reservation for each in up if each.reservation and each.reservation.under_way]
        free = len(up) - sum(each.maintenance for each in kept)
        yield Finding("nodes", "ok", f"{free:,} of {plural(len(nodes), 'node')} can take work.")
    elif has_feeder and _has_a_provider(api):
        yield Finding("nodes", "ok", "No node is up, but a provider can start one.")
    else:
        fix = "`runrig up --agent` makes this machine one; `runrig node invite` admits another."
        yield Finding("nodes", "problem", "No node can take work.", fix)
    away = [each for each in trusted if each.state == "lost" or not each.connected]
    fix = "Start `runrig agent` there, or `runrig node remove` it."
    yield from _warn(away, "No agent is heard from", fix)
    unapproved = [each for each in nodes if each.state == "unapproved" and me.admin]
    yield from _warn(unapproved, "Not approved", "Approve it, or `runrig node remove` it.")
    quarantined = [each for each in trusted if each.state == "quarantined"]
    yield from _warn(quarantined, "Quarantined", "Mend the cause, then `runrig node resume NAME`.")
    draining = [each for each in trusted if each.state == "draining"]
    fix = "Mend the cause; if it was drained, `runrig node resume NAME`."
    yield from _warn(draining, "Taking no new work", fix)
    others = [each for each in up if each.only_for not in (None, me.name)]
    fix = "Run its agent as root, or with --shared-account."
    yield from _warn(others, "Your tasks cannot run on", fix)


def _has_a_provider(api: Api) -> bool:
    return any(p.max_nodes and not p.problem for p in api.get(Providers, "/providers").providers)


def _warn(nodes: list[Node], what: str, fix: str) -> Iterator[Finding]:
    names = [f"{each.name} ({each.reason})" if each.reason else each.name for each in nodes[:NAMED]]
    more = f" and {len(nodes) - NAMED:,} more" if len(nodes) > NAMED else ""
    if nodes:
        yield Finding("nodes", "warning", f"{what}: {', '.join(names)}{more}.", fix)


def _jobs(api: Api, user: str | None) -> Iterator[Finding]:
    page = api.get(JobsPage, "/jobs", user=user, state=["waiting", "held"], limit=JOBS_LOOKED_AT)
    for job in page.jobs:
        name = f"Job {job.id}, a stage of p{job.pipeline}," if job.pipeline else f"Job {job.id}"
        if job.held_for_failures:
            fix = f"`runrig why {job.id}` shows them; then release or cancel it."
            yield Finding("jobs", "warning", f"{name} is held, since its tasks fail.", fix)
        elif job.state == "waiting":
            reasons = api.why(job.id).reasons
            if reasons and reasons[0].code in _STUCK:
                fix = f"Add a node that fits it, or `runrig update {job.id}`, or cancel it."
                text = f"{name} cannot start. {reasons[0].text}"
                yield Finding("jobs", "warning", text, fix)
