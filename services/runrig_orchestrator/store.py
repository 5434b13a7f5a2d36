"""Turns the core's changes into rows, and rows back into its state."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeVar

import sqlalchemy as sa

from runrig_orchestrator.queries import (
    listings,
    open_results,
    pipelines,
    secret_ids,
    statistics,
    stored_use,
    timeline,
    values,
)
from runrig_orchestrator.state import Job, Tries, changes
from runrig_orchestrator.state.batch import Appended, PendingWrites
from runrig_orchestrator.storage import (
    call_keys,
    deletion,
    lookups,
    renaming,
    repair,
    retention,
    rows,
    scattered_jobs,
    tables,
    use_histories,
)
from runrig_orchestrator.storage.tables import allocations, definitions, item_pages, jobs, manifests
from runrig_shared.config.shares import Counters
from runrig_shared.events import gateway, storage
from runrig_shared.events.orchestrator import NotificationWanted
from runrig_shared.events.use import ListUse
from runrig_shared.messaging.codec import pack, unpack
from runrig_shared.service.core import Change, Query
from runrig_shared.service.database import SqlStore

T = TypeVar("T")

_SET_PROGRESS = (
    "UPDATE jobs SET total = ?, state = ?, running = ?, ended = ?, progress = ? WHERE id = ?"
)
_SET_DEFINITION = "UPDATE definitions SET definition = ? WHERE job = ?"
_SET_DROPPED = "UPDATE definitions SET dropped = ? WHERE job = ?"
_SET_FLAG = "UPDATE attempts SET validity = ? WHERE job = ? AND task = ? AND attempt = ?"
_BY_KEY = 'SELECT id FROM jobs WHERE "user" = ? AND "key" = ?'

_LOOKUPS: dict[type, Callable[..., object]] = {
    changes.AnyExpired: retention.any_expired,
    changes.CachedResults: lookups.cached_results,
    changes.CountItems: lookups.count_items,
    changes.Deletable: deletion.deletable,
    changes.Dependents: lookups.dependents,
    changes.FailureCauses: statistics.causes,
    changes.Failures: lookups.failures,
    changes.HasJobs: renaming.has_jobs,
    changes.Holders: call_keys.holders,
    changes.ItemsAt: lookups.item_page,
    changes.ItemsByKey: lookups.items_by_key,
    changes.JobById: lookups.past,
    changes.KeyedCalls: call_keys.keyed_calls,
    changes.KeyHolders: lookups.key_holders,
    changes.LatestRetry: lookups.latest_retry,
    changes.Outputs: lookups.outputs,
    changes.ParentOutcomes: lookups.parent_outcomes,
    changes.ParentValues: lookups.parent_values,
    changes.Refuted: lookups.refuted,
    changes.StoredUse: stored_use.show,
    changes.Successes: lookups.successes,
    changes.Summaries: lookups.summaries,
    changes.Unreplicated: lookups.unreplicated,
}
_LISTINGS: dict[type, Callable[[sa.Connection, Any], object]] = {
    gateway.CheckSecrets: secret_ids.check,
    gateway.DescribeJobs: listings.describe_jobs,
    gateway.FindValues: values.find,
    gateway.ListJobs: listings.list_jobs,
    gateway.ListManifests: listings.list_manifests,
    gateway.ListResults: open_results.answer,
    gateway.ListTasks: listings.list_tasks,
    gateway.ShowJob: listings.show_job,
    gateway.ShowPipeline: pipelines.show,
    gateway.ShowStatistics: statistics.show,
    gateway.TellStory: timeline.tell,
    storage.ListJobFiles: deletion.list_job_files,
    storage.ListKept: deletion.list_kept,
    ListUse: stored_use.page,
}


class OrchestratorStore(SqlStore):
    SERVICE = "orchestrator"
    SCHEMA = tables.schema
    FORMAT = tables.FORMAT

    def load(self) -> changes.Stored:
        with self.raising_store_errors():
            live = jobs.c.ended.is_(None) | jobs.c.id.in_(sa.select(allocations.c.job))
            live |= jobs.c.id.in_(sa.select(tables.replica_sets.c.job))
            found = self.sql.execute(rows.WHOLE_JOBS.where(live).order_by(jobs.c.id))
            stored = changes.Stored(
                jobs=list(map(rows.past_from, found)),
                allocations=list(map(rows.allocation_from, self._all(allocations))),
                earmarks=list(map(rows.earmark_from, self._all(tables.earmarks))),
                config=self.fact("config", ""),
                usage={(u, p): Counters(*unpack(b)) for u, p, b in self._all(tables.usage_totals)},
                sent={node: (count, until) for node, count, until in self._all(tables.sent_today)},
                judgements={n: rows.judgement_from(b) for n, b in self._all(tables.judgements)},
                next_job=self.fact("next_job", 1),
                next_allocation=self.fact("next_allocation", 1),
                void_below=self.fact("void_below", 0),
                next_judgement=self.fact("next_judgement", 1),
                paused_users=self.fact("paused_users", ()),
            )
            for *_, blob in self._all(tables.notifications):
                stored.notifications.append(NotificationWanted.model_validate(unpack(blob)))
            for job, task, *tries in self._all(tables.requeued):
                stored.requeued[job][task] = Tries(*tries)
            for job, task, final in lookups.children_of_live_jobs(self.sql):
                stored.children[job][task] = final
            for _, job, blob in self._all(tables.gangs):
                stored.gangs[job].append(rows.gang_from(blob))
            for job, _, blob in self._all(tables.replica_sets):
                stored.replica_sets[job].append(rows.replica_set_from(blob))
            of_live_jobs = tables.assignments.c.job.in_(sa.select(jobs.c.id).filter_by(ended=None))
            for job, node in self.sql.execute(tables.assignments.select().where(of_live_jobs)):
                stored.assigned[job].append(node)
            return stored

    def _all(self, table: sa.Table) -> Iterable[Any]:
        return self.sql.execute(table.select().order_by(*table.primary_key))

    def after_restore(self, now: float) -> None:
        """Agents refuse an allocation whose id they have seen, so leap past any that they have."""
        beyond = max(self.fact("next_allocation", 1), int(now * 1000))
        self.set_fact("next_allocation", beyond)
        self.set_fact("void_below", beyond)
        # Likewise, the census passes over a judgement whose number it has seen.
        self.set_fact("next_judgement", max(self.fact("next_judgement", 1), int(now * 1_000_000)))

    def after_repair(self) -> Iterator[str]:
        self.set_fact("next_job", max(self.fact("next_job", 1), repair.highest_job(self.sql) + 1))
        return repair.reconcile(self.sql)

    def answer(self, query: Query[Any]) -> Any:
        if isinstance(query, changes.JobByKey):  # It is asked for every job, and seldom found.
            found = self.select(_BY_KEY, query.user, query.key)
            return lookups.past(self.sql, found[0][0]) if found else None
        if isinstance(query, changes.Listing):
            listing = _LISTINGS.get(type(query.request))
            return listing and listing(self.sql, query.request)
        return _LOOKUPS[type(query)](self.sql, **vars(query))

    def apply(self, batch: Sequence[Change]) -> None:
        added: list[changes.JobAdded] = []  # Those of a batch go in together.
        for change in batch:
            if isinstance(change, changes.JobAdded):
                added.append(change)
            else:
                self._add_jobs(added)
                added.clear()
                self._apply(change)
        self._add_jobs(added)

    def _apply(self, change: Change) -> None:
        match change:
            case PendingWrites():
                self._write(change)
            case changes.ItemsAdded():
                self._add_items(change)
            case changes.ItemsCopied(source, upload):
                own = [sa.literal(upload) if c.name == "upload" else c for c in item_pages.c]
                found = sa.select(*own).where(item_pages.c.upload == source)
                self.sql.execute(item_pages.insert().from_select(list(item_pages.c), found))
            case changes.UsageSaved(totals):
                self._put(tables.usage_totals, [(*key, pack(used)) for key, used in totals.items()])
            case changes.HistoriesGrown(additions):
                self._put(tables.use_histories, use_histories.grown_rows(self.sql, additions))
            case changes.CacheKeysAdded(job, tasks):
                self._put(tables.cache_keys, [(key, job, task) for key, task in tasks.items()])
            case changes.JobsDeleted(chosen):
                deletion.delete(self.sql, chosen)
            case changes.JobsKept(named, keep):
                deletion.keep(self.sql, named, keep)
            case changes.JobsRenamed(user, new_name):
                renaming.rename_some(self.sql, user, new_name)
            case changes.UsersPaused(users):
                self.set_fact("paused_users", users)
            case changes.Expired():
                retention.delete_expired(self.sql, change)
                scattered_jobs.of(self.sql).forget_unused()

    def _add_jobs(self, added: Sequence[changes.JobAdded]) -> None:
        if added:
            self.insert(jobs, [rows.job_row(each.job, each.key) for each in added])
            self.insert(definitions, [rows.definition_row(each.job) for each in added])
            for each in added:
                self._link(each.job)
            self.set_fact("next_job", max(each.job.id for each in added) + 1)

    def _link(self, job: Job) -> None:
        spec = job.spec
        needed = spec.must_succeed.union(spec.policy.after_each, (c.job for c in spec.conditions))
        self._put(tables.dependencies, [(parent, job.id) for parent in needed])
        if spec.execution.secrets_id:
            self._put(tables.secret_ids, [(job.id, spec.execution.secrets_id)])
        if spec.tasks.executor_key:
            call_keys.add_job(self.sql, job)
        if spec.files.inputs:
            self._put(manifests, [(spec.files.inputs, job.id)])
        for upload in filter(None, (spec.tasks.items, spec.files.own_digests)):
            pages = item_pages.c
            unclaimed = (pages.upload == upload) & pages.unclaimed_since.is_not(None)
            self.sql.execute(item_pages.update().where(unclaimed).values(unclaimed_since=None))

    def _add_items(self, change: changes.ItemsAdded) -> None:
        claimed = (item_pages.c.upload == change.upload) & item_pages.c.unclaimed_since.is_(None)
        if self.sql.scalar(sa.select(sa.exists().where(claimed))):
            return  # It is a late repeat, and a job's items never change.
        self._put(item_pages, [rows.page_row(change.upload, p, change.at) for p in change.pages])

    def _append(self, added: Appended) -> None:
        job, upload, (first, *others), key, _, parents, keys = added
        self._put(item_pages, [rows.page_row(upload, first, key=key)])
        self._put(item_pages, [rows.page_row(upload, page) for page in others])
        edges = [
            (job, task, position, *parent)
            for task, own in groupby(parents, itemgetter(0))
            for position, (_, *parent) in enumerate(own)
        ]
        self.insert(tables.task_parents, edges)
        self.insert(tables.call_keys, [(job, *each) for each in enumerate(keys, first.first)])
        # This keeps the parents' jobs for as long as this one is live.
        self._put(tables.dependencies, [(n, job) for n in {n for _, n, _ in parents} - {job}])

    def _write(self, change: PendingWrites) -> None:
        for added in change.items:
            self._append(added)
        self.insert(tables.attempts, change.results)
        self.run(_SET_FLAG, [(validity, *key) for key, validity in change.flags.items()])
        self._put(tables.ranks, [(*key, pack(result)) for key, result in change.ranks.items()])
        self._put(tables.notes, change.notes)
        self._put(manifests, sorted(change.manifests()))
        self._put(tables.assignments, change.assigned)
        self.run(_SET_PROGRESS, [(*rows.progress_row(j), j.id) for j in change.jobs.values()])
        self.run(_SET_DROPPED, [(pack(j.dropped.to_runs()), j.id) for j in change.dropped.values()])
        if change.dropped or change.redefined:
            scattered_jobs.of(self.sql).forget((*change.dropped, *change.redefined))
        for job in change.redefined.values():
            self.run(_SET_DEFINITION, [(rows.pack_definition(job.definition), job.id)])
        self._sync(tables.requeued, change.requeued, tuple)
        self._sync(allocations, change.allocations, rows.allocation_row)
        self._sync(tables.earmarks, change.earmarks, lambda earmark: [pack(earmark)])
        self._sync(tables.gangs, change.gangs, lambda gang: [gang.job, rows.gang_blob(gang)])
        self._sync(tables.replica_sets, change.replica_sets, lambda s: [rows.replica_set_blob(s)])
        self._sync(tables.sent_today, change.sent, tuple)
        self._sync(tables.notifications, change.notifications, lambda n: [pack(n.model_dump())])
        if change.judgements:
            self._put(tables.judgements, [(n, pack(each)) for n, each in change.judgements.items()])
            self.set_fact("next_judgement", max(change.judgements) + 1)
        if change.judged is not None:
            self.run("DELETE FROM judgements WHERE number <= ?", [(change.judged,)])
        if change.next_allocation:
            self.set_fact("next_allocation", change.next_allocation)
        if change.config is not None:
            self.set_fact("config", change.config)

    def _sync(
        self, table: sa.Table, changed: Mapping[Any, T | None], row: Callable[[T], Iterable[object]]
    ) -> None:
        """Write rows by primary key, and delete those that are None. `row` gives the rest."""
        if changed:
            keyed = [(k if isinstance(k, tuple) else (k,), each) for k, each in changed.items()]
            self._put(table, [(*key, *row(each)) for key, each in keyed if each])
            self.run(_delete_by_key(table), [key for key, each in keyed if not each])

    def _put(self, table: sa.Table, whole_rows: Sequence[Iterable[object]]) -> None:
        """Do as `put` does, for rows that are given in the order of their columns."""
        if whole_rows:
            names = table.c.keys()
            self.put(table, [dict(zip(names, row, strict=True)) for row in whole_rows])


@cache
def _delete_by_key(table: sa.Table) -> str:
    matches = " AND ".join(f'"{column.name}" = ?' for column in table.primary_key)
    return f"DELETE FROM {table.name} WHERE {matches}"
