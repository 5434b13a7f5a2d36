"""Submits many jobs in few requests."""

import functools
import json
import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, cast

from runrig.api.connection import Api, JobBody
from runrig.client import submit_arguments
from runrig.client.session import meters, tell
from runrig.submit import preflight, submission
from runrig_shared.answers.jobs import AcceptedBatch, Submitted
from runrig_shared.errors import BadInput, Error
from runrig_shared.job.process import secret_variables

if TYPE_CHECKING:
    from runrig.files.uploads import Uploads

JOBS = 250  # The cluster starts on these while the next are checked.
BYTES = 4 << 20
PATIENCE = 15.0

_NEVER_COMMON = ("env", "key", "items", "upload", "count")

Named = Mapping[str, object]


class _Sender:
    """Posts one batch at a time, in a thread, while the next is being checked."""

    def __init__(self, api: Api, is_lazy: bool) -> None:
        self.taken: list[Submitted] = []
        self.tell = functools.cache(tell)
        self._api, self._is_lazy = api, is_lazy
        self._posted: threading.Event | None = None
        self._failure: Exception | None = None
        self._uploads: Uploads | None = None

    def body_of(self, job: submission.Submission) -> JobBody:
        """Send what must go ahead of a job. Its small files go with those of its whole batch."""
        if job.is_whole:
            return job.body
        if job.inputs and not self._uploads:
            from runrig.files.uploads import Uploads  # Jobs without inputs do not load it.

            self._uploads = Uploads(meters, hold=BYTES, rereads=self._is_lazy)
        return job.upload(self.wait(), meters, uploads=self._uploads)

    def wait(self) -> Api:
        """Give the connection, once the cluster has all the batches that were sent."""
        if self._posted:  # In Python 3.11, an interrupted `join` takes its thread for ended.
            self._posted.wait()
        if self._failure:
            raise self._failure
        return self._api

    def send(self, batch: list[JobBody]) -> None:
        body = {"env": take_common_env(batch), "common": _take_common(batch), "jobs": batch}
        api, posted = self.wait(), threading.Event()
        if self._uploads:
            self._uploads.flush(api)
        threading.Thread(target=self._post, args=(api, body, posted), daemon=True).start()
        self._posted = posted

    def _post(self, api: Api, body: object, posted: threading.Event) -> None:
        try:
            answer = api.post(AcceptedBatch, "/batches", body)
            api.patience = PATIENCE  # Every job has a key, so a batch may be repeated.
            self.taken += answer.jobs
            for text in answer.notices:
                self.tell(text)
        except Exception as error:
            self._failure = error
        finally:
            posted.set()


def submit(api: Api, common: Named, jobs: Iterable[Named], is_lazy: bool) -> list[Submitted]:
    """Each job is the arguments of `Client.submit`, laid over `common`."""
    sender = _Sender(api, is_lazy)
    try:
        try:
            for batch in _batches(_bodies(sender, common, jobs)):
                sender.send(batch)
        finally:
            sender.wait()
    except (Error, TypeError, KeyboardInterrupt) as error:
        error.add_note(f"The first {len(sender.taken):,} jobs had been submitted.")
        raise
    return sender.taken


def _bodies(sender: _Sender, common: Named, jobs: Iterable[Named]) -> Iterator[JobBody]:
    here, prefix = preflight.Surroundings(), secrets.token_hex(8)
    if common.get("key") is not None:
        raise BadInput("a key names one job, so it cannot be common to many")
    for number, own in enumerate(jobs, 1):
        try:
            if (named := {**common, **own}).get("open"):
                raise BadInput("an open job is submitted by itself")
            options, items = submit_arguments.parse(named, lazily=False)
            with submission.prepared(
                options, sender.tell, lambda: nullcontext(sender.wait()), items, here=here
            ) as prepared:
                body = sender.body_of(prepared)
        except BadInput as error:
            raise BadInput(f"job {number}: {error}") from None
        yield {"key": f"{prefix}-{number}", **body}


def _batches(bodies: Iterable[JobBody]) -> Iterator[list[JobBody]]:
    """Group jobs into batches, each of one user's jobs and within the limits above."""
    batch: list[JobBody] = []
    size = 0
    for body in bodies:
        env = body["env"]
        own = body if batch and env != batch[0]["env"] else {**body, "env": None}
        more = len(json.dumps(own))
        if batch and (size + more > BYTES or body.get("user") != batch[0].get("user")):
            yield batch
            batch, size = [], 0
        batch.append(body)
        size += more
        if len(batch) == JOBS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _take_common(batch: list[JobBody]) -> dict[str, object]:
    """Remove the options that all of a batch's jobs have alike, so that they are parsed once."""
    bodies = cast(list[dict[str, object]], batch)
    common = {
        name: value
        for name, value in bodies[0].items()
        if name not in _NEVER_COMMON and all(name in b and b[name] == value for b in bodies)
    }
    for body in bodies:
        for name in common:
            del body[name]
    return common


def take_common_env(batch: list[JobBody]) -> dict[str, str]:
    """Remove the variables that a batch's jobs have in common, so that they are sent only once.

    No job inherits another's secret, which would then be stored as a plain variable.
    """
    for hidden in {tuple(body.get("secrets", {}).items()) for body in batch} - {()}:
        for body in (each for each in batch if each.get("inherits_env")):
            body["env"] = secret_variables.without(body["env"], dict(hidden))
    common = batch[0]["env"]
    for env in (body["env"] for body in batch):
        if env != common:
            common = dict(common.items() & env.items())
    for body in batch:
        env = body["env"]
        body["env"] = {} if env == common else {k: v for k, v in env.items() if k not in common}
    return common
