"""scontrol, as far as tools and scripts use it."""

import os
import signal
from collections.abc import Iterator

import runrig
from runrig_slurm import ids, messages, units
from runrig_slurm.commands import scontrol_show
from runrig_slurm.messages import Failure
from runrig_slurm.options import Parser

PARSER = Parser(
    """[OPTIONS] COMMAND

  show config|partition [NAME]|node [NAME]|job [JOB]|hostnames [LIST]|hostlist LIST
  show reservation [NAME]
  hold|release|requeue JOB...
  update JobId=JOB TimeLimit=|Partition=|Nice=|ArrayTaskThrottle=
  update NodeName=NAME State=DRAIN|RESUME [Reason=]
  ping""",
    "oneliner,o all,a details,d quiet,Q clusters,M=",
    "verbose,v",
    variables="SLURM_{CLUSTERS}",
)
_JOB_SETTINGS = ("timelimit", "partition", "nice", "arraytaskthrottle")
_ALIASES = {"job": "jobid", "node": "nodename"}


def main(words: list[str]) -> int:
    given, rest = PARSER.read(words)
    verb, *rest = rest or [""]
    if verb == "show" and rest and (what := rest[0].lower()).startswith("host"):
        return _hosts(what, rest[1] if rest[1:] else os.environ.get("SLURM_JOB_NODELIST", ""))
    with runrig.Client() as client:
        if verb == "show" and rest:
            for lines in scontrol_show.show(client, *"=".join(rest[:2]).partition("=")[::2]):
                lines = list(map(messages.plain, lines))
                print(" ".join(lines) if "oneliner" in given else "\n   ".join(lines) + "\n")
        elif verb in ("hold", "uhold", "release", "requeue") and rest:
            return max(_act(client, verb, word) for each in rest for word in ids.split(each))
        elif verb == "update" and rest:
            _update(client, dict(_settings(rest)))
        elif verb == "ping":
            print(f"Slurmctld(primary) at {client.status().url} is UP")
        else:
            raise messages.error(f"`{verb or 'a session'}` is not supported by Runrig: see --help")
    return 0


def _hosts(what: str, text: str) -> int:
    try:
        names = units.hosts(text)
    except ValueError:
        raise Failure(f"Invalid hostlist: {text}") from None
    if not names:
        raise messages.error("host list is empty")
    if what.startswith("hostlist"):
        names = [units.show_hosts(sorted(names) if what.endswith("sorted") else names)]
    print(*names, sep="\n")
    return 0


def _act(client: runrig.Client, verb: str, word: str) -> int:
    if verb == "requeue":  # A job that requeues itself must live to hear that it worked.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    job, named = _job(client, word)
    if job.ended:
        hint = f": `runrig retry {job.id}` runs it again" if verb == "requeue" else ""
        raise Failure(f"Job has already finished for job {word}{hint}")
    if verb == "requeue":
        job.requeue_tasks(named.indices if job.sweep else None)
    elif named.tasks:
        raise messages.error(f"to {verb} part of an array is not supported by Runrig")
    else:
        (job.release if verb == "release" else job.hold)()
    return 0


def _job(client: runrig.Client, word: str) -> tuple[runrig.Job, ids.Named]:
    try:
        named = ids.parse(word)
        return client.job(named.job), named
    except (ValueError, runrig.Refused):
        raise Failure(f"Invalid job id specified for job {word}") from None


def _settings(words: list[str]) -> Iterator[tuple[str, str]]:
    left = iter(words)
    for word in left:
        key, equals, text = word.partition("=")
        yield _ALIASES.get(key.lower(), key.lower()), text if equals else next(left, "")


def _update(client: runrig.Client, settings: dict[str, str]) -> None:
    is_node = "nodename" in settings
    known = {"nodename", "state", "reason"} if is_node else {"jobid", *_JOB_SETTINGS}
    if others := settings.keys() - known:
        raise messages.error(f"to update {min(others)} is not supported by Runrig")
    try:
        (_update_nodes if is_node else _update_job)(client, settings)
    except runrig.Refused:
        raise
    except (ValueError, KeyError):
        raise messages.error(
            f"Invalid input: {' '.join(map('='.join, settings.items()))}"
        ) from None


def _update_job(client: runrig.Client, settings: dict[str, str]) -> None:
    job, named = _job(client, settings["jobid"])
    if named.tasks:
        raise messages.error("to update part of an array is not supported by Runrig")
    limit, partition, nice, most = map(settings.get, _JOB_SETTINGS)
    seconds: float | str | None = None
    if limit is not None:
        seconds = units.time_limit(limit.lstrip("+-")) or "none"
        if limit[0] in "+-" and not isinstance(seconds, str):
            seconds = job.time + int(f"{limit[0]}1") * seconds if job.time else "none"
    job.update(
        time=seconds,
        class_=partition,
        priority=None if nice is None else -int(nice),
        max_running=None if most is None else int(most) or "none",
    )


def _update_nodes(client: runrig.Client, settings: dict[str, str]) -> None:
    state = settings["state"].lower()
    if state not in ("drain", "resume", "undrain", "idle"):
        raise messages.error(f"State={settings['state']} is not supported by Runrig")
    for name in units.hosts(settings["nodename"]):
        if state == "drain":
            client.drain_node(name, reason=settings.get("reason", ""))
        else:
            client.resume_node(name)
