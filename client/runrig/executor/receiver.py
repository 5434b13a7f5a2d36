"""The thread that reads the job's results, and hands each to its call."""

import contextlib
import time
from concurrent.futures import CancelledError
from functools import partial

from runrig.errors import Refused
from runrig.executor import task_results
from runrig.executor.calls import Call, Outcome, first_cause
from runrig.executor.large_answers import LargeAnswers
from runrig.executor.launch import CLOSE_AFTER
from runrig.executor.link import Link, notice
from runrig.executor.output.live import LiveOutput
from runrig.executor.pool import SHORT_PATIENCE, Job, Pool
from runrig.executor.task_results import Answer, WorkerFailed
from runrig_shared import limits
from runrig_shared.answers.jobs import JobSummary
from runrig_shared.answers.output import ResultsPage
from runrig_shared.errors import NO_JOB
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.states import ENDED
from runrig_shared.net import values

EXPLAIN_AFTER = 5.0
FOLLOW_FOR = 20.0  # A stream stays open this long, so that the next call need not open one.
FORGET_AFTER = CLOSE_AFTER / 2  # An idle job closes, and may then be deleted with its blobs.

_NOTHING_AMISS = {"open", "starting", "running"}


class Receiver:
    def __init__(self, pool: Pool) -> None:
        self._pool, self._link = pool, Link(pool.login, stop=pool.stopped)
        self._stream = Link(pool.login, stop=pool.stopped)
        self._after = self._dropped = 0
        self._output = LiveOutput(self._link)
        self._large_link = Link(pool.login, stop=pool.stopped)
        self._large = LargeAnswers(self._large_link)
        self._quiet_since = time.monotonic()
        self._explained = False

    def run(self) -> None:
        with self._link, self._stream, self._large_link:
            while job := self._wait():
                try:
                    self._follow(job)
                except Refused as refusal:
                    if refusal.cause != NO_JOB or not self._has_no_calls():
                        raise
                    self._leave()  # It closed while the executor was idle, and has been deleted.

    def _has_no_calls(self) -> bool:
        with (pool := self._pool).lock:
            pool.changed.wait_for(lambda: not pool.posting)
            return not pool.ledger.sent

    def _wait(self) -> Job | None:
        pool = self._pool
        with pool.lock:
            while not pool.stopped.is_set():
                if pool.job and (pool.ledger.sent or pool.job.closed):
                    return pool.job
                if not pool.to_receive.wait(FORGET_AFTER) and not pool.ledger.unsent:
                    pool.packer.forget_blobs()
                self._quiet_since = time.monotonic()
        return None

    def _follow(self, job: Job) -> None:
        pool = self._pool
        pages = self._stream.follow(
            ResultsPage,
            f"/jobs/{job.id}/results",
            after=self._after,
            dropped=self._dropped,
            printed_after=self._output.cursor,
            largest=values.LARGE,
            timeout=limits.DURABLE_POLL if pool.run else FOLLOW_FOR,
        )
        with contextlib.closing(pages):
            for page in pages:
                self._read(job, page)
                if pool.stopped.is_set():
                    return

    def _read(self, job: Job, page: ResultsPage) -> None:
        pool = self._pool
        self._after, summary = page.next, page.job
        if page.dropped is not None:  # These come first, as their children's results may follow.
            self._drop(job, IndexSet.from_runs(page.dropped), summary)
        if page.indices or not pool.ledger.sent:
            self._quiet_since = time.monotonic()
        if page.indices:
            outcomes = page.indices, page.outcomes, page.exit_codes, page.details
            rows = zip(*outcomes, page.stdouts, page.stderrs, strict=True)
            self._receive(job, [Answer(job.id, *row) for row in rows], page.attempts)
        self._output.take(page, pool.ledger.sent)
        if summary.state in ENDED:
            if not page.indices:
                self._end(job, summary)
        elif summary.open or not summary.reason:  # Otherwise the rest are being cancelled.
            with pool.lock:
                pool.ledger.mark_started(page.started_below, page.running)
                pool.ledger.running = summary.tasks.running
                may_wait_for_others = pool.ledger.children_sent == len(pool.ledger.sent)
            if summary.tasks.running or may_wait_for_others or not summary.tasks.waiting:
                self._quiet_since = time.monotonic()
            elif time.monotonic() - self._quiet_since > EXPLAIN_AFTER:
                self._explain(job)

    def _receive(self, job: Job, answers: list[Answer], attempts: list[int]) -> None:
        """Fetch a large answer only once those before it are settled, to hold few at once."""
        ledger = self._pool.ledger
        ready: list[tuple[Call, Outcome]] = []
        for place, (answer, attempt) in enumerate(zip(answers, attempts, strict=True)):
            if (call := ledger.sent.get(answer.task)) is None:
                continue
            if answer.outcome == "dependency-failed":
                self._deliver(ready)
                cause = first_cause(call.packed.parents, SHORT_PATIENCE)
                ready = [(call, answer if cause is None else cause)]
                continue
            answer = self._output.finish(answer, attempt)
            if answer.stdout is None:
                self._deliver(ready)
                ready = []
                if self._is_wanted(answer):
                    later = partial(self._wanted, answers, place + 1)
                    answer = answer._replace(stdout=self._large.get(job.id, answer.task, later))
            elif answer.outcome == "ok" and not call.owner.wants(len(answer.stdout)):
                answer = answer._replace(stdout=None)
            if answer.outcome == "start-failed":
                job.start_failure = answer
            ready.append((call, answer))
        self._large.drop()
        self._deliver(ready)

    def _is_wanted(self, answer: Answer) -> bool:
        call = self._pool.ledger.sent.get(answer.task)
        return call is not None and (answer.outcome != "ok" or call.owner.wants(None))

    def _wanted(self, answers: list[Answer], first: int) -> list[int]:
        large = (each for each in answers[first:] if each.stdout is None)
        return [each.task for each in large if self._is_wanted(each)]

    def _deliver(self, ready: list[tuple[Call, Outcome]]) -> None:
        pool, finished = self._pool, []
        with pool.lock:
            for call, answer in ready:
                if not call.done:
                    pool.ledger.answer(call, answer)
                    finished.append(call)
        pool.settle(finished)

    def _drop(self, job: Job, tasks: IndexSet, summary: JobSummary) -> None:
        pool, self._dropped = self._pool, len(tasks)
        if summary.reason and not summary.open:
            return  # The whole job was stopped, and `_end` will say how.
        with pool.lock:
            calls = pool.ledger.among(tasks)
            pool.ledger.take_back([call for call in calls if call.recalled])
            finished = pool.ledger.finish([call for call in calls if call.index], None)
            pool.to_send.notify()
        pool.settle(finished)

    def _end(self, job: Job, summary: JobSummary) -> None:
        pool = self._pool
        self._output.close_all_but(())
        if job.start_failure:
            pool.stop(task_results.failure(job.start_failure))
        elif summary.reason and summary.state == "cancelled":
            pool.stop(CancelledError(f"job {job.id} was cancelled: {summary.reason}"))
        elif summary.reason:
            pool.stop(WorkerFailed(f"job {job.id} failed: {summary.reason}"))
        self._leave()

    def _leave(self) -> None:
        """Make way for another job."""
        pool = self._pool
        with pool.lock:
            pool.changed.wait_for(lambda: not pool.posting)
            finished = pool.ledger.finish(list(pool.ledger.sent.values()), None)
            pool.ledger.restart()
            pool.packer.forget_blobs()  # The gateway keeps them only as long as the job.
            pool.job, self._after, self._dropped = None, 0, 0
            pool.to_send.notify()
        pool.settle(finished)

    def _explain(self, job: Job) -> None:
        """The call may have started or ended since the page was made, and then nothing is said."""
        if not self._explained:
            self._quiet_since = time.monotonic()
            with contextlib.suppress(Refused):
                why = self._link.why(job.id)
                if why.reasons and why.reasons[0].code not in _NOTHING_AMISS:
                    self._explained = True
                    notice(why.summary)
