"""Staying with a job: copying its output, and saying how it ended."""

import signal
import sys
import time
from collections.abc import Iterator
from typing import NoReturn

from runrig import interrupts
from runrig.api import ENDED, Api, Json
from runrig.cli.printing import notice
from runrig.cli.progress import ProgressBar
from runrig_shared.http import Unreachable

PATIENCE = 600.0  # with a cluster that was there a moment ago
EXPLAIN_AFTER = 3.0
STOPPING = 15.0


def pages(api: Api, job: int, **query: object) -> Iterator[Json]:
    cursor = None
    while True:
        page = api.get(f"/jobs/{job}/output", cursor=cursor, **query)
        api.be_patient(PATIENCE, notice)
        yield page
        if (cursor := page["next"]) is None:
            return


def write(page: Json, apart: bool) -> bool:
    """With `apart`, a task's stderr goes to stderr. False if it left a terminal mid-line."""
    whole, last = True, None
    for piece in page["pieces"]:
        target = sys.stderr if apart and piece["stream"] == "stderr" else sys.stdout
        if last and last is not target:
            last.buffer.flush()
        data, last = piece["data"], target
        target.buffer.write(data)
        whole = data.endswith(b"\n") or not target.isatty()
    if last:
        last.buffer.flush()
    return whole


def run_to_end(api: Api, job: Json, has_outputs: bool) -> NoReturn:
    """Stream the output and exit as the job did. Ctrl-C cancels it."""
    ident, single = job["id"], not job["sweep"]
    explain_at = None if job["notices"] else time.monotonic() + EXPLAIN_AFTER
    api.be_patient(PATIENCE, notice)
    try:
        with ProgressBar(wanted=not single) as bar:
            whole, timeout, held = True, 0.2 if bar.shown else 1, job["state"] == "held"
            # A sweep's tasks are given whole and in order, and only from their last attempt.
            for page in pages(api, ident, follow=True, live=single, timeout=timeout):
                job = page["job"]
                if page["pieces"]:
                    bar.clear()
                    whole = write(page, apart=True)
                if whole:
                    bar.update([job])
                if job["held_for_failures"] and page["caught_up"] and not job["tasks"]["running"]:
                    break
                newly_held, held = job["state"] == "held" and not held, job["state"] == "held"
                overdue = explain_at and not job["started"] and time.monotonic() > explain_at
                if (newly_held and not job["held_for_failures"]) or overdue:
                    bar.clear()
                    notice(api.get(f"/jobs/{ident}/why")["summary"])
                    explain_at = None
        while job["state"] not in ENDED and not job["held_for_failures"]:
            job = api.get(f"/jobs/{ident}/wait")
    except KeyboardInterrupt:
        interrupt(api, ident)
    except (Unreachable, BrokenPipeError):
        notice(f"Job {ident} was not cancelled. `runrig logs {ident} --follow` returns to it.")
        raise
    status = _own_status(api, job) if single else report(api, job)
    if has_outputs and (job["tasks"]["succeeded"] or api.get(f"/jobs/{ident}/outputs")["tasks"]):
        notice(f"To get its output files:\n  runrig fetch {ident}")
    sys.exit(status)


def interrupt(api: Api, job: int) -> NoReturn:
    interrupts.take()
    api.connection.close()  # it was in the middle of a request
    api.be_patient(5, notice)
    api.post("/jobs/cancel", {"jobs": [job]})
    notice(f"\nCancelled job {job}. To run what is left of it:\n  runrig retry {job}")
    api.get(f"/jobs/{job}/wait", timeout=STOPPING)
    sys.exit(130)


def report(api: Api, job: Json) -> int:
    """Say why, if it did not succeed."""
    if job["state"] == "succeeded":
        return 0
    why = api.get(f"/jobs/{job['id']}/why")
    notice("\n".join([why["summary"], *(reason["text"] for reason in why["reasons"][1:])]))
    return 1


def _own_status(api: Api, job: Json) -> int:
    if job["state"] == "succeeded":
        return 0
    task = next(api.tasks(job["id"]))
    if task["outcome"] != "exit" or not task["exit_code"]:  # else its own stderr has said why
        report(api, job)
    if task["outcome"] == "signal":
        return 128 + int(getattr(signal, task["signal"], 0) or task["signal"].removeprefix("SIG"))
    return int(task["exit_code"] or 1) if task["outcome"] in ("exit", "start-failed") else 1
