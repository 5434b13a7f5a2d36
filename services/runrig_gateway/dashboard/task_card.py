"""One task on its job's page: an attempt of it, with that attempt's logs and files."""

import asyncio
import json
import os
import re
from typing import Literal, NamedTuple

from runrig_gateway.api import privacy
from runrig_gateway.api.output_reader import Reader, shown_attempt
from runrig_gateway.api.routes import output
from runrig_gateway.context import Call
from runrig_gateway.dashboard import formatting
from runrig_gateway.dashboard.visit import Visit
from runrig_gateway.http.errors import disk_errors
from runrig_shared.answers.job_details import JobDetails, Task
from runrig_shared.answers.output import TaskOutputs
from runrig_shared.errors import Refused
from runrig_shared.events.gateway import ListTasks
from runrig_shared.events.views import TasksListed, TaskView
from runrig_shared.files import manifest
from runrig_shared.job.process import redirection
from runrig_shared.job.states import STREAMS, State, Stream

TAIL = 32 << 10
RANKS_SHOWN = 20
ATTEMPTS_SHOWN = 12
FILES_SHOWN = 100
MANIFEST_READ = 1 << 20
# A call's stdout is a pickle, which no service may load. This finds the text in a failed call's.
_TRACEBACK = re.compile(rb"Traceback \(most recent call last\):.*?(?:\n(?=\x94)|\Z)", re.DOTALL)
# A call's log records and warnings are on its stderr as JSON, for its Executor to give out again.
_RECORD = re.compile(rb'\[runrig (?:log record|warning)\] (\[".*\}\])$', re.MULTILINE)


class LogTail(NamedTuple):
    stream: Stream | Literal["traceback"]
    text: str
    cut: bool  # it has more before this
    file: str = ""  # on the node, if the stream was sent to one


class OutputFile(NamedTuple):
    path: str
    name: str
    size: int
    digest: str


class RankFiles(NamedTuple):
    rank: int
    files: list[OutputFile] | None  # None if they are gone, or too many to read on each refresh
    more: int = 0


class TaskCard(NamedTuple):
    task: Task  # as the attempt that is shown left it
    state: State  # as it is now
    attempt: int  # the one that is shown, or 0
    attempts: range  # to choose from
    function: str
    logs: list[LogTail]
    outputs: list[RankFiles]


async def read(visit: Visit, job: JobDetails, index: int, attempt: int | None) -> TaskCard:
    latest = view = await _view(visit, job, index)
    if attempt and attempt != shown_attempt(latest):
        view = await _view(visit, job, index, attempt)
        if not view.attempts:
            raise Refused("not-found", f"task {index} of job {job.id} has no attempt {attempt}")
    own, count = privacy.may_read(visit.call.user, job.user), latest.attempts
    has_files = own and job.outputs and view is latest
    return TaskCard(
        task=privacy.task(visit.call.user, job.user, view._replace(item=None)),
        state=latest.state,
        attempt=shown_attempt(view),
        attempts=range(0) if latest.cached else range(1, count + 1)[-ATTEMPTS_SHOWN:],
        function=str(latest.item or "") if own and job.function else "",
        logs=await _logs(visit, job, view, attempt) if own and view.attempts else [],
        outputs=await _outputs(visit, job.id, index) if has_files else [],
    )


async def _view(visit: Visit, job: JobDetails, index: int, attempt: int | None = None) -> TaskView:
    caller, ask = visit.call.user.caller, visit.call.gateway.runtime.ask
    request = ListTasks(
        caller=caller, job=job.id, first=index, limit=1, attempt=attempt, functions=True
    )
    listed = await visit.required("orchestrator", ask(request, TasksListed))
    if [view.task for view in listed.tasks] != [index]:
        raise Refused("not-found", f"job {job.id} has no task {index}")
    return listed.tasks[0]


async def _logs(
    visit: Visit, job: JobDetails, view: TaskView, attempt: int | None
) -> list[LogTail]:
    reader = Reader(visit.call, job.id, STREAMS, task=view.task, attempt=attempt, tail=TAIL)
    await visit.required("orchestrator", reader.read())
    tails = []
    for stream in STREAMS:
        data = b"".join(piece.data for piece in reader.pieces if piece.stream == stream)
        if not (job.function and stream == "stdout"):
            end = _RECORD.sub(_in_words, data[-TAIL:]) if job.function else data[-TAIL:]
            text, file = formatting.as_a_terminal_shows(end), _file_of(job, view, stream)
            tails.append(LogTail(stream, text, cut=len(data) >= TAIL, file=file))
        elif view.outcome not in (None, "ok") and (found := _TRACEBACK.search(data)):
            tails.append(LogTail("traceback", formatting.as_a_terminal_shows(found[0]), cut=False))
    return tails[::-1] if job.function else tails  # A call prints before it raises.


def _in_words(record: re.Match[bytes]) -> bytes:
    try:
        name, message, fields = json.loads(record[1])
    except (ValueError, RecursionError):  # The function only printed something like one.
        return record[0]
    if isinstance(fields, dict) and "levelname" in fields:
        parts = (
            f"{fields['levelname']}:{fields.get('name')}:{fields.get('msg')}",
            fields.get("exc_text"),
        )
        return "\n".join(str(each) for each in parts if each).encode(errors="replace")
    return f"{name}: {message}".encode(errors="replace")


def _file_of(job: JobDetails, view: TaskView, stream: Stream) -> str:
    """With several ranks, what differs between them is left in braces."""
    if not (path := getattr(job, stream)):
        return ""
    where = {"rank": "{rank}", "node": "{node}"} if len(view.ranks) > 1 else {}
    values = {"job": view.job, "index": view.ran_as, "attempt": view.attempts, "node": view.node}
    return os.path.join(job.folder or "", redirection.fill(path, **{"rank": 0, **values, **where}))


async def _outputs(visit: Visit, job: int, index: int) -> list[RankFiles]:
    listing = output.outputs(job, visit.call, first=index, limit=1)
    ranks = (await visit.required("orchestrator", listing)).tasks[:RANKS_SHOWN]
    return [
        await asyncio.to_thread(_list_files, visit.call, each)
        for each in ranks
        if each.index == index
    ]


def _list_files(call: Call, outputs: TaskOutputs) -> RankFiles:
    try:
        with disk_errors(), call.gateway.files.open(outputs.manifest, call.user) as file:
            data = file.read(MANIFEST_READ)
        entries = [each for each in manifest.decode(data).entries if each.kind == "file"]
    except Refused:
        return RankFiles(outputs.rank, files=None)
    shown = [
        OutputFile(
            path=each.path.decode(errors="backslashreplace"),
            name=os.path.basename(each.path).decode(errors="replace"),
            size=each.size,
            digest=each.digest,
        )
        for each in entries[:FILES_SHOWN]
    ]
    return RankFiles(outputs.rank, shown, more=len(entries) - len(shown))
