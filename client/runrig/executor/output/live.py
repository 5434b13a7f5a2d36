"""Follows what one job's calls print, from the pages of its results."""

import contextlib
from collections.abc import Collection

from runrig.errors import Refused
from runrig.executor.link import Link
from runrig.executor.output.printouts import Printout
from runrig.executor.task_results import Answer
from runrig_shared.answers.output import ResultsPage


class LiveOutput:
    """Only the receiver's thread uses it."""

    def __init__(self, link: Link) -> None:
        self.cursor: int | None = 0
        self._link = link
        self._running: dict[int, Printout] = {}  # Only the tasks that have printed are here.

    def take(self, page: ResultsPage, pending: Collection[int]) -> None:
        """Show what the tasks that are still pending have printed."""
        self.cursor = page.next_printed
        for chunk in page.printed:
            if chunk.task not in pending:
                continue
            printout = self._printout(chunk.task, chunk.attempt)
            if chunk.attempt != printout.attempt:
                continue
            if chunk.offset <= printout.size:
                printout.take(chunk.offset, chunk.data)
            else:  # The gateway has forgotten a chunk, as it does when it restarts.
                printout.take(0, self._fetch(page.job.id, chunk.task, chunk.attempt))
        self.close_all_but(pending)
        if len(pending) == 1:  # There is no other call whose lines could get into its own.
            for printout in self._running.values():
                printout.flush()

    def close_all_but(self, pending: Collection[int]) -> None:
        for task in [task for task in self._running if task not in pending]:
            self._running.pop(task).close()

    def finish(self, answer: Answer, attempt: int) -> Answer:
        """Show the rest of a call's output, and return its answer without that."""
        if answer.stderr == b"" and answer.task not in self._running:
            return answer
        if (stderr := answer.stderr) is None:
            stderr = self._fetch(answer.job, answer.task, attempt)
        if answer.outcome == "start-failed":  # Its exception quotes it.
            return answer._replace(stderr=stderr)
        self._printout(answer.task, attempt).take(0, stderr)
        self._running.pop(answer.task).close()
        return answer._replace(stderr=b"")

    def _printout(self, task: int, attempt: int) -> Printout:
        earlier = self._running.get(task)
        if earlier and earlier.attempt < attempt:
            earlier.close()
        elif earlier:
            return earlier
        printout = self._running[task] = Printout(attempt)
        return printout

    def _fetch(self, job: int, task: int, attempt: int) -> bytes:
        with contextlib.suppress(Refused):  # The loss of some prints must not cost any result.
            return self._link.output(job, task, "stderr", attempt=attempt, marked=True)
        return b""
