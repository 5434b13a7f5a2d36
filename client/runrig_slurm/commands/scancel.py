"""scancel, which cancels or signals jobs."""

import contextlib

import runrig
from runrig_slurm import ids, messages, records, units
from runrig_slurm.options import Given, Parser

PARSER = Parser(
    "[OPTIONS] [JOB[_INDEX]]...",
    """user,u= me name,n= jobname= partition,p= account,A= state,t= signal,s= batch,b full,f quiet,Q
    clusters,M= ctld""",
    "verbose,v hurry,H",
    {"": "interactive,i nodelist,w= qos,q= reservation,R= wckey= sibling="},
    aliases={"jobname": "name"},
    variables="""SLURM_{CLUSTERS} SCANCEL_{ACCOUNT BATCH FULL INTERACTIVE NAME PARTITION QOS STATE
    USER WCKEY}""",
)
_FILTERS = {"user", "me", "name", "partition", "account", "state"}


def main(words: list[str]) -> int:
    given, rest = PARSER.read(words)
    if not rest and not given.keys() & _FILTERS:
        raise messages.error("No job identification provided")
    named = [_parsed(word) for each in rest for word in ids.split(each)]
    with runrig.Client() as client:
        if given.keys() & _FILTERS:
            named = _selected(client, given | {"jobs": ",".join(rest)})
        if _signal(given) is None:
            with contextlib.suppress(runrig.Refused):  # Then each job is tried by itself.
                client.cancel([each.job for each in named if not each.tasks], wait=False)
                named = [each for each in named if each.tasks]
        return max((_act(client, each, given) for each in named), default=0)


def _signal(given: Given) -> str | None:
    """Name the signal to send, or give None to cancel."""
    name = given.get("signal", "KILL").upper().removeprefix("SIG")
    return None if name in ("KILL", str(units.signal_number("SIGKILL"))) else name


def _parsed(word: str) -> ids.Named:
    try:
        return ids.parse(word)
    except ValueError:
        if "." in word:
            raise messages.error(f"{word}: stopping one step is not supported by Runrig") from None
        raise messages.error(f"Invalid job id {word}") from None


def _selected(client: runrig.Client, given: Given) -> list[ids.Named]:
    me, spans = client.me(), dict[int, list[range]]()
    user = None if me.admin and "me" not in given else me.name
    whole = "state" not in given and "_" not in given["jobs"]
    for record in records.find(client, {"state": "PD,R"} | given, user, None, []):
        spans.setdefault(record.job.id, []).extend(record.spans if record.job.sweep else ())
    return [ids.Named(job, None if whole else tasks or None) for job, tasks in spans.items()]


def _act(client: runrig.Client, named: ids.Named, given: Given) -> int:
    """As in Slurm, a job that is unknown, or has ended, is no error."""
    try:
        job = client.job(named.job)
        tasks = named.indices if job.sweep else None
        if job.ended:
            return 0
        if (name := _signal(given)) is None:
            job.cancel(tasks, wait=False)
        else:
            job.signal(
                name,
                task=tasks,
                to="all" if "full" in given else "main" if "batch" in given else "steps",
            )
    except runrig.Refused as refusal:
        if refusal.code == "not-found":
            return 0
        messages.say(f"error: Kill job error on job id {named.job}: {refusal}")
        return 1
    return 0
