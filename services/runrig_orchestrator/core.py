"""The orchestrator's core, which hands each event to the module that deals with it."""

from collections.abc import Iterable

from runrig_orchestrator.allocations import dispatch, earmarks, placement, repeat_placement, reuse
from runrig_orchestrator.dataflow import call_keys, task_graph, unblocking
from runrig_orchestrator.jobs import (
    admission,
    class_rules,
    deletion,
    driver_slices,
    lifecycle,
    open_jobs,
    rerun,
    signals,
    users,
)
from runrig_orchestrator.modes import durable
from runrig_orchestrator.modes.gang import contracts, forming
from runrig_orchestrator.modes.registry import mode_for
from runrig_orchestrator.modes.replicated import assignments, comparisons, upkeep
from runrig_orchestrator.publish.announcer import Announcer
from runrig_orchestrator.publish.notifications import Notifications
from runrig_orchestrator.queries import find_task, live_use, load, unmet, why
from runrig_orchestrator.results import (
    ingest,
    memory_growth,
    node_changes,
    node_quarantine,
    retry_backoff,
    use,
)
from runrig_orchestrator.state import ClusterState, changes
from runrig_orchestrator.waiting import conditions, counted_resources, recurrence, time_left
from runrig_shared import routing_keys
from runrig_shared.events import gateway, storage
from runrig_shared.events.agent import ResultsReported, UseReported
from runrig_shared.events.base import Event, Request, StreamEvent
from runrig_shared.events.census import JudgementsTaken, NodesChanged
from runrig_shared.events.feeder import AppsChanged, ConfigChanged, TargetsChanged
from runrig_shared.events.monitor import ContractBroken, SitesWanted
from runrig_shared.events.orchestrator import ClusterPaused
from runrig_shared.events.runtime import Done
from runrig_shared.events.scheduler import GangProposed, PlacementsProposed
from runrig_shared.events.use import ListUse, ShowUse
from runrig_shared.service.core import Core, Effects, Local, Now, Steps, Stopping, earliest, read
from runrig_shared.service.metrics import Samples

PAUSE_SECONDS = 5.0  # Whoever pauses the cluster asks again, so a pause cannot outlive them.
TICK = 0.25
TIDY_EVERY = 10.0
KEEP_UPLOADS = 86400.0

_BINDINGS = frozenset(
    {
        routing_keys.ALL_SHARDS,
        routing_keys.TARGETS,
        routing_keys.CONFIG,
        routing_keys.APPS,
        routing_keys.from_node("*", "orchestrator"),
    }
)


class OrchestratorCore(Core):
    def __init__(self, stored: changes.Stored, now: Now) -> None:
        self.state = state = ClusterState(stored, now, mode_for)
        state.part(users.PausedUsers).update(stored.paused_users)
        self._agenda = upkeep.restore(state, stored)
        self._announcer = Announcer(state)
        self._notifications = Notifications(stored.notifications)
        self._keep_finished: float | None = None
        self._tick_at = self._tidy_at = now.mono
        for allocation in stored.allocations:
            if allocation.id < stored.void_below:
                ingest.end(state, allocation, "the cluster was restored or repaired")
        for job in state.jobs.values():  # A repair may have lost some of any job's rows.
            driver_slices.close_if_lost(job)
            job.mode.resume()
            memory_growth.raise_if_due(state, job)
            lifecycle.end_if_done(state, job)
            if job.counted:
                state.counted.follow(job)

    def bindings(self) -> frozenset[str]:
        return _BINDINGS

    def streams(self) -> Iterable[str]:
        return self._announcer.streams()

    def snapshot(self, key: str) -> Steps[StreamEvent | None]:
        return self._announcer.snapshot(key)

    def samples(self) -> Samples:
        return load.samples(self.state)

    def handle(self, event: Event | Local, now: Now) -> Effects:
        state = self.state
        state.batch.now = now
        match event:
            case ResultsReported():
                ingest.take(state, event)
            case PlacementsProposed():
                placement.consider(state, event)
            case GangProposed():
                forming.consider(state, event)
            case ContractBroken():
                contracts.act(state, event)
            case SitesWanted():
                yield contracts.find_sites(state, event)
            case JudgementsTaken():
                self._agenda.outbox.confirm(state.batch, event.through)
            case gateway.ResultsCompared():
                yield from comparisons.take(self._agenda, event)
            case Request():
                yield from self._act_on(state, event)
            case _:
                yield from self._follow(state, event)

    def _follow(self, state: ClusterState, event: Event | Local) -> Effects:
        match event:
            case TargetsChanged():
                earmarks.follow_targets(state, event)
            case NodesChanged():
                node_changes.take(state, event)
                upkeep.follow_nodes(state, self._agenda, event)
            case UseReported():
                use.take(state, event)
            case AppsChanged():
                for allocation in state.allocations.values():
                    allocation.tenancy.outdated = True
            case ConfigChanged():
                state.configure(event.text)
                self._keep_finished, self._tidy_at = state.config.keep_finished, state.now.mono
            case gateway.NotificationSent():
                self._notifications.confirm(state, event)
            case Stopping():
                yield from state.meter.read(state.now.mono, save=True)
                yield from use.save(state, at_once=True)

    def _act_on(self, state: ClusterState, request: Request) -> Effects:
        durable.note_client(state, request)
        match request:
            case gateway.SubmitJob():
                yield from admission.submit(state, request)
            case gateway.SubmitBatch():
                yield from admission.submit_batch(state, request)
            case gateway.StoreItems():
                yield changes.ItemsAdded(request.upload, request.pages, state.now.wall)
                yield Done(ask=request.ask)
            case gateway.AddItems():
                yield from open_jobs.add(state, request)
            case gateway.WithdrawItems():
                yield from open_jobs.withdraw(state, request)
            case gateway.RetryJob():
                yield from rerun.retry(state, request)
            case gateway.CheckRetry():
                yield from rerun.check(state, request)
            case gateway.RetryPipeline():
                yield from rerun.retry_pipeline(state, request)
            case gateway.ControlJobs():
                yield from lifecycle.control(state, request)
            case gateway.NudgeTasks():
                yield from signals.signal_or_requeue(state, request)
            case gateway.UpdateJobs():
                yield from class_rules.update(state, request)
            case gateway.PauseCluster():
                yield self._pause(state, request)
            case _:
                yield from self._act_on_storage(state, request)

    def _act_on_storage(self, state: ClusterState, request: Request) -> Effects:
        match request:
            case storage.PlanDeletion() | storage.DeleteJobs():
                yield from deletion.delete(state, request)
            case storage.KeepJobs():
                yield from deletion.keep(state, request)
            case storage.ListUploaders():
                yield deletion.uploaders(state, request)
            case storage.PauseUsers():
                yield from users.pause(state, request)
            case storage.RetireUser():
                yield from users.retire(state, request)
            case _:
                yield from self._show(state, request)

    def _show(self, state: ClusterState, request: Request) -> Effects:
        match request:
            case gateway.ExplainJob():
                yield from why.explain(state, request)
            case gateway.DescribeJobs():
                yield from why.describe(state, request)
            case gateway.FindTask():
                yield from find_task.find(state, request)
            case gateway.ShowHoldings():
                yield assignments.holdings(state, request)
            case gateway.ShowLoad():
                yield load.show(state, request)
            case ShowUse():
                yield from live_use.show(state, request)
            case ListUse():
                yield from live_use.page(state, request)
            case gateway.ShowUnmet():
                yield unmet.show(state, request)
            case gateway.ListTenants():
                yield load.tenants(state, request)
            case _:
                yield from state.save()
                if reply := (yield from read(changes.Listing(request))):
                    yield reply

    def settle(self, now: Now) -> Effects:
        state = self.state
        state.batch.now = now
        yield from self._keep_time(state, now.mono)
        yield from unblocking.settle(state)
        yield from task_graph.settle(state)
        yield from call_keys.settle(state)
        yield from upkeep.settle(state, self._agenda)
        for job in list(state.batch.events.jobs.values()):
            job.mode.before_feeding()
        time_left.settle(state)
        counted_resources.share_out(state)
        repeat_placement.place_lone_job(state)
        for job in state.batch.events.jobs.values():
            state.lines.follow(job)
        reuse.wake_lingering(state)
        to_feed, state.allocations.to_feed = state.allocations.to_feed, {}
        for allocation in filter(None, map(state.allocations.get, to_feed)):
            state.jobs[allocation.job].mode.feed(allocation)
        for job in list(state.batch.events.jobs.values()):
            job.mode.after_feeding()
            memory_growth.raise_if_due(state, job)
        yield from conditions.settle(state)
        yield from recurrence.settle(state)
        counted_resources.share_out(state)  # Those two may have let jobs start.
        self._notifications.collect(state)
        earmarks.trim(state)
        yield from state.save()
        yield from state.meter.settle(now.mono)
        yield from self._announcer.announce()
        yield from self._agenda.outbox.send(now.mono)
        yield from self._notifications.send(now.mono)

    def wake_at(self) -> float | None:
        state, backoffs = self.state, self.state.part(retry_backoff.Backoffs)
        doubting = state.part(node_quarantine.NodeHealth).doubting
        ticking = state.allocations.queueing or backoffs.avoiding or doubting or state.jobs.ticking
        (mono, wall), begin = state.now, state.jobs.next_begin
        return earliest(
            begin and mono + begin - wall + 1e-3,  # The two clocks round differently.
            time_left.wake_at(state),
            self._notifications.wake_at(),
            backoffs.due[0][0] if backoffs.due else None,
            self._tick_at if ticking else None,
            state.now.mono if state.batch.has_tasks_to_unblock else None,
            min(state.allocations.lingering.values(), default=None),
            state.paused_until,
            state.meter.wake_at(),
            self._announcer.wake_at(),
            upkeep.wake_at(self._agenda, state.now),
            self._tidy_at,
        )

    def _keep_time(self, state: ClusterState, mono: float) -> Effects:
        retry_backoff.end_due(state)
        state.jobs.begin_due(state.now.wall)
        if state.paused_until is not None and state.paused_until <= mono:
            state.paused_until = None
        upkeep.keep_time(state, self._agenda)
        if self._tick_at <= mono:
            self._tick_at = mono + TICK
            dispatch.recall_stalled(state)
            node_quarantine.drop_doubts(state)
            retry_backoff.stop_avoiding(state)
            for ident in sorted(state.jobs.ticking):
                state.jobs[ident].mode.tick()
        if self._tidy_at <= mono:
            self._tidy_at = mono + min(TIDY_EVERY, self._keep_finished or TIDY_EVERY)
            yield from self._tidy(state)

    def _tidy(self, state: ClusterState) -> Effects:
        for node in state.nodes.values():
            node.tidy()
        state.counted.stale = True  # A job may have come to have a node, with no change to itself.
        open_jobs.close_forgotten(state)
        yield from use.save(state)
        if self._keep_finished is not None:
            before = state.now.wall - self._keep_finished
            yield from state.save()
            yield changes.Expired(before, state.now.wall - KEEP_UPLOADS)
            if (yield from read(changes.AnyExpired(before))):
                self._tidy_at = state.now.mono + 0.05  # It goes in slices, so results do not wait.

    def _pause(self, state: ClusterState, request: gateway.PauseCluster) -> ClusterPaused:
        # Untrusted nodes go on by themselves, and report when the cluster is back.
        held = [each for each in state.allocations.values() if not each.untrusted]
        running = sum(bool(allocation.attempts) for allocation in held)
        if running and request.running == "refuse":
            return ClusterPaused(ask=request.ask, running=running, settled=False)
        state.paused_until = state.now.mono + PAUSE_SECONDS
        for allocation in held:
            mode = state.jobs[allocation.job].mode
            mode.wind_down(allocation)
            if request.running == "requeue" and not allocation.evicted:
                mode.evict(allocation, None)
        return ClusterPaused(ask=request.ask, running=running, settled=not held)
