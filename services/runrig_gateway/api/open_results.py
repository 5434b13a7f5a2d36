"""Reads an open job's results, a page at a time, as they come."""

from collections.abc import AsyncGenerator

from runrig_gateway.api.schemas import views
from runrig_gateway.context import Call
from runrig_gateway.core import Log
from runrig_gateway.monitoring.job_watches import Watch
from runrig_shared import limits
from runrig_shared.answers.conversion import from_attributes
from runrig_shared.answers.output import Printed, ResultsPage
from runrig_shared.events.gateway import ListResults
from runrig_shared.events.views import ResultsListed
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.states import ENDED, STREAMS

GATHER = 0.1  # Stderr waits this long for more, or each chunk would cost a page.
LARGE_BYTES = 8 << 20  # of output from the gateway's own files, in one page


async def pages(
    call: Call,
    job: int,
    after: int,
    dropped: int,
    printed_after: int | None,
    largest: int,
    timeout: float,
) -> AsyncGenerator[ResultsPage]:
    """Give a page at once, and then one for each change, and at least one each second.

    It ends when the time is up, or with a page that has no results, of a job that has ended.
    """
    gateway = call.gateway
    with gateway.job_watches.watching(job, timeout) as watch:
        while True:
            listed = pushed = _pushed(watch, after, dropped)
            if not listed:
                asked = ListResults(caller=call.user.caller, job=job, after=after, dropped=dropped)
                listed = await gateway.runtime.ask(asked, ResultsListed)
            printed = list[Printed]()
            if printed_after is not None:
                printed, printed_after = gateway.recent_stderr.read(job, printed_after)
            yield _page(call, listed, printed, printed_after, largest)
            if watch.is_over or (listed.job.state in ENDED and not listed.tasks):
                return
            after = listed.next
            if listed.dropped is not None:
                dropped = len(IndexSet.from_runs(listed.dropped))
            # A page that was asked for may have been too small for all the results.
            if (pushed or not listed.tasks) and listed.job.state not in ENDED:
                watch.hears_output = not printed and printed_after is not None
                await (watch.sleep(GATHER) if printed else watch.sleep())
            if gateway.accounts.user(call.user.name) != call.user:
                return  # Its token may no longer be valid.


def _pushed(watch: Watch, after: int, dropped: int) -> ResultsListed | None:
    """Take the page that was pushed, if it goes on from where this reader is.

    A new watch has none, so the orchestrator is asked first, and checks the reader's rights.
    """
    pushed, watch.pushed = watch.pushed, None
    if pushed and (pushed.listed.next - len(pushed.listed.tasks), pushed.dropped) == (
        after,
        dropped,
    ):
        return pushed.listed
    return None


def _page(
    call: Call,
    listed: ResultsListed,
    printed: list[Printed],
    next_printed: int | None,
    largest: int,
) -> ResultsPage:
    return from_attributes(
        ResultsPage,
        listed,
        job=views.summary(listed.job),
        started_below=listed.untouched_from,
        indices=listed.tasks,
        printed=printed,
        next_printed=next_printed,
        **_output(call, listed, largest),
    )


def _output(call: Call, listed: ResultsListed, largest: int) -> dict[str, list[bytes | None]]:
    """Fill in the large output from the log files, as far as the page's budget allows."""
    columns, budget, passed_on = {}, LARGE_BYTES, set(listed.passed_on)
    ran_as = {task: origin for task, *origin in listed.ran_as}
    for stream in STREAMS:
        column = columns[f"{stream}s"] = list(getattr(listed, f"{stream}s"))
        for row, size in enumerate(getattr(listed, f"{stream}_sizes")):
            most = min(budget, largest) if stream == "stdout" else budget
            if size and size > max(most, limits.INLINE_OUTPUT):
                column[row] = None
            elif stream == "stdout" and listed.tasks[row] in passed_on:
                column[row] = None  # Its reader may never want it.
            elif size and size > limits.INLINE_OUTPUT:
                job, task = ran_as.get(listed.tasks[row]) or (listed.job.id, listed.tasks[row])
                log = Log(job, task, listed.attempts[row], listed.node_ids[row], stream)
                data = call.gateway.logs.read(log, 0, size)
                column[row] = data if len(data) == size else None  # `logs` then says that it is cut
                budget -= size
    return columns
