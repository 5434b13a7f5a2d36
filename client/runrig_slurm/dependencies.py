"""Turns `--dependency` into the arguments of `Client.submit`."""

from typing import Literal, TypedDict

import runrig
from runrig_slurm import ids, messages, units
from runrig_slurm.options import Given, listed

MOST_TASKS = 1000

_Keyword = Literal["after", "after_any", "after_failure", "after_start", "after_each"]
KINDS: dict[str, _Keyword] = {
    "afterok": "after",
    "afterany": "after_any",
    "afternotok": "after_failure",
    "after": "after_start",
    "aftercorr": "after_each",
}


class Dependencies(TypedDict, total=False):
    after: list[str]
    after_any: list[str]
    after_failure: list[str]
    after_start: list[str]
    after_each: list[str]
    singleton: bool


def of(client: runrig.Client, given: Given) -> Dependencies:
    found, jobs = Dependencies(), set[int]()
    if "?" in given.get("dependency", ""):
        raise messages.unsupported("--dependency with ? (either)", "all must be met")
    for word in ids.split(",".join(listed(given, "dependency"))):
        if word.lower() == "singleton":
            found["singleton"] = True
            continue
        kind, *parents = ("afterany", word) if word[0].isdecimal() else word.lower().split(":")
        kind = "afterok" if kind == "aftercorr" and "array" not in given else kind
        if (keyword := KINDS.get(kind.replace("afterburstbuffer", "afterany"))) is None:
            raise problem()
        for named in map(_parsed, parents or [""]):
            jobs.add(named.job)
            found.setdefault(keyword, []).extend(_words(kind, named))
    if jobs and jobs != {each.job.id for each in client.describe(jobs)}:
        raise problem()
    return found


def problem() -> messages.Failure:
    return messages.error("Batch job submission failed: Job dependency problem")


def _parsed(word: str) -> ids.Named:
    job, _, minutes = word.partition("+")
    try:
        if minutes and units.time_limit(minutes):
            raise messages.unsupported(f"--dependency with a delay (+{minutes})", "use --begin")
        return ids.parse(job)
    except ValueError:
        raise problem() from None


def _words(kind: str, named: ids.Named) -> list[str]:
    if named.tasks is None:
        return [str(named.job)]
    if kind in ("after", "aftercorr") or sum(map(len, named.tasks)) > MOST_TASKS:
        raise messages.unsupported(f"--dependency={kind} on that part of an array")
    return [f"{named.job}:{index}" for span in named.tasks for index in span]
