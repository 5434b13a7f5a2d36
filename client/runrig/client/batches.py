"""Submits many jobs in few requests."""

import functools
import json
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext

from runrig.api.connection import Api, JobBody
from runrig.api.transport import Tell
from runrig.client import submit_arguments
from runrig.client.session import meters, tell
from runrig.submit import preflight, submission
from runrig_shared.answers.jobs import AcceptedBatch, Submitted
from runrig_shared.errors import BadInput, Error
from runrig_shared.job.process import secret_variables

JOBS = 250  # The cluster starts on these while the next are checked.
BYTES = 4 << 20
PATIENCE = 15.0

Named = Mapping[str, object]


def submit(api: Api, common: Named, jobs: Iterable[Named]) -> list[Submitted]:
    """Each job is the arguments of `Client.submit`, laid over `common`."""
    taken: list[Submitted] = []
    once = functools.cache(tell)
    try:
        for batch in _batches(_bodies(api, common, jobs, once)):
            env = take_common_env(batch)
            answer = api.post(AcceptedBatch, "/batches", {"env": env, "jobs": batch})
            api.patience = PATIENCE  # Every job has a key, so a batch may be repeated.
            taken += answer.jobs
            for text in answer.notices:
                once(text)
    except (Error, TypeError, KeyboardInterrupt) as error:
        error.add_note(f"The first {len(taken):,} jobs had been submitted.")
        raise
    return taken


def _bodies(api: Api, common: Named, jobs: Iterable[Named], tell: Tell) -> Iterator[JobBody]:
    here, prefix = preflight.Surroundings(), secrets.token_hex(8)
    if common.get("key") is not None:
        raise BadInput("a key names one job, so it cannot be common to many")
    for number, own in enumerate(jobs, 1):
        try:
            if (named := {**common, **own}).get("open"):
                raise BadInput("an open job is submitted by itself")
            options, items = submit_arguments.parse(named, lazily=False)
            with submission.prepared(
                options, tell, lambda: nullcontext(api), items, here=here
            ) as prepared:
                body = prepared.upload(api, meters)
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
