"""The command line, `Client` and HTTP accept and refuse the same jobs, and make the same specs."""

import inspect
import os
from random import Random
from typing import Literal, get_args, get_origin

from runrig import Client
from runrig.submit.options import OPTIONS
from runrig_shared.errors import BadInput
from runrig_shared.events.census import NodesListed
from runrig_shared.events.feeder import ConfigShown
from runrig_shared.events.gateway import ListNodes, ShowConfig, StoreItems
from runrig_shared.events.runtime import Done
from runrig_shared.events.values import NodeInfo
from runrig_shared.job import conflicts
from runrig_shared.job.option import GROUPS
from runrig_shared.job.request import REQUEST_OPTIONS
from runrig_shared.job.spec import SPEC_OPTIONS, JobSpec
from tests.services.gateway.test_submissions import bus, rig  # noqa: F401
from tests.support.untrusted_gateway import in_a_thread

# The values to try, by keyword or else by metavar. The last is a bad one, if there can be one.
VALUES = {
    "cpus": [0.5, 2, 0],
    "gpus": [0, 1, -1],
    "retries": [0, 2, 1001],
    "require": [["model=A100"], ["rack=1"], ["vendor=nobody"]],
    "app": ["fold", "a b"],
    "validator": ["fold", "a b"],
    "user": ["admin", "a b"],
    "name": ["fit", "a\tb"],
    "assign": ["all", "user:admin", "all:user:admin", "all:node:a"],
    "warn": ["USR1@10m", "USR1@5s:all", "USR1"],
    "checkpoint": ["state", "s*"],
    "contract": ["learned", "psychic"],
    "key": ["once", ""],
    "chdir": ["/"] * 2,
    "inherit_env": ["all"] * 2,
    "grid": [["a=1,2", "b=x"], ["a=1"], ["a=1", "a=2"]],
    "image": ["alpine:3", "a b"],
    "uses": [["db=1"], ["db=2"], ["db=0"]],
    "on": [["a"], ["a b"]],
    "not_on": [["a"], ["a b"]],
    "notify": [["lab"], ["a b"]],
    "notify_on": [["end"], ["start", "failure"], ["never"]],
    "begin": ["2090-01-01T00:00+00:00", "soon"],
    "every": ["1h", "90s", "0s"],
    "timezone": ["UTC", "Mars/Olympus"],
    "RANGE": ["1", "1-3", "3-1"],
    "SIZE": ["1G", "20M", "1K"],
    "TIME": ["1m", "1h", "0s"],
    "PATH": ["out", "/out-{index}", "{typo}"],
    "GLOB": [["out/*"], ["../out"]],
    "COMMAND": ["ls", " "],
    "NAME": ["small", "a b"],
    "TEXT": ["text", "\0"],
}
# What a client's own option comes to in a request. The others read files or ask the cluster.
IN_A_BODY = {
    "chdir": lambda path: {"folder": path},
    "inherit_env": lambda _: {"inherits_env": True},
}
TRIED = [k for k, each in OPTIONS.items() if each in REQUEST_OPTIONS.values() or k in IN_A_BODY]
TRIED.remove("ship")  # It reads files too.
# These depend on the submitter's process, which an HTTP request does not describe.
AMBIENT = ("env", "inherits_env", "named_env", "folder", "origin", "umask", "rlimits")

# Each of these was once taken by one interface, and refused by another.
DRIFTS = [
    {"warn": "USR1@10m", "time": "1m"},
    {"no_requeue": True, "retries": 1},
    {"stdout": "/out", "untrusted": True},
    {"stdout": "/out", "app": "fold", "quorum": 2},
    {"stdout": "/out", "array": "1-2"},
    {"memory": "1K"},
    {"warn": "USR1@1m", "worker": True},
    {"gpus": 0, "gpu_memory": "1G"},
    {"untrusted": True, "quorum": 3, "target": 2},
    {"worker": True, "command": ["echo", "{item}"]},
]


def some_value(random, keyword):
    kind = OPTIONS[keyword].value_type
    if kind.json is bool:
        return keyword != "adaptive" or random.random() < 0.5
    if keyword in VALUES or kind.metavar in VALUES:
        *good, bad = VALUES.get(keyword) or VALUES[kind.metavar]
    elif get_origin(kind.json) is Literal:
        good, bad = get_args(kind.json), "other"
    else:
        least, most = kind.bounds
        good, bad = [least, min(most, least + 2)], least - 1
    return bad if random.random() < 0.08 else random.choice(good)


def some_jobs(random):
    """Each option alone; then a pair that each rule mentions, with and without other options."""
    by_flag = {OPTIONS[keyword].flag: keyword for keyword in TRIED}
    choices = [[keyword] for keyword in TRIED]
    for rule in conflicts.RULES:
        for more in (0, 2):
            labels = (random.choice(rule.options), random.choice(rule.others))
            pair = filter(None, (by_flag.get(label.split()[0]) for label in labels))
            choices.append([*pair, *random.sample(TRIED, more)])
    return [{keyword: some_value(random, keyword) for keyword in chosen} for chosen in choices]


def as_words(job):
    for keyword, value in job.items():
        flag = OPTIONS[keyword].flag
        if isinstance(value, bool):
            yield flag if value else f"--no-{flag[2:]}"
        else:
            yield from (f"{flag}={each}" for each in (value if type(value) is list else [value]))


def as_body(job):
    body = {}
    for keyword, value in job.items():
        if keyword in IN_A_BODY:
            body |= IN_A_BODY[keyword](value)
        elif keyword in ("require", "uses"):
            body[keyword] = dict(each.split("=") for each in value)
        else:
            body[OPTIONS[keyword].field] = not value if keyword == "no_requeue" else value
    return body


def accepted_spec(rig, cli, client, job):  # noqa: F811
    """The spec that all the interfaces make of a job, or None if they all refuse it."""
    job = dict(job)
    command = job.pop("command", ["true"])

    def typed(*more):
        done = cli("submit", "--no-check", *more, *as_words(job), "--", *command)
        assert done.exit_code in (0, 2), done.output
        if done.exit_code:
            raise BadInput(done.stderr)

    interfaces = {
        "command line": typed,
        "Client": lambda: client.submit(command, no_check=True, **job),
        "HTTP": lambda: rig.call("POST", "/jobs", {"command": command, **as_body(job)}),
        "--dry-run": lambda: typed("--dry-run"),
        "Client.dry_run": lambda: client.dry_run(command, no_check=True, **job),
    }
    refusals, specs = {}, []
    for name, submit in interfaces.items():
        rig.spec = None
        try:
            submit()
        except BadInput as error:
            refusals[name] = str(error)
        specs += filter(None, [rig.spec])
    if refusals:
        assert refusals.keys() == interfaces.keys(), (job, refusals)
        return None
    for spec in specs:
        conflicts.check(conflicts.labels_of(spec.to_fields()))  # As the orchestrator will.
    defaults = {name: JobSpec().get(name) for name in (*AMBIENT, "items")}  # An upload is random.
    typed_in, from_python, posted = (spec.replace(**defaults) for spec in specs)
    assert typed_in == from_python == posted, job
    for keyword, value in job.items():
        if (option := OPTIONS[keyword]).name in SPEC_OPTIONS and keyword != "no_requeue":
            assert posted.get(option.name) == option.value_type(value), job
    return posted


@in_a_thread
def test_every_interface_accepts_and_refuses_the_same_jobs(rig, cli):  # noqa: F811
    rig.answers[StoreItems] = lambda asked: Done(ask=asked.ask)
    config, node = '[resources]\ndb = 2\n[notify]\nlab = "json://lab"', NodeInfo(id="n1", name="a")
    rig.answers[ShowConfig] = lambda asked: ConfigShown(ask=asked.ask, text=config, version=1)
    rig.answers[ListNodes] = lambda asked: NodesListed(ask=asked.ask, nodes=(node,))
    jobs = some_jobs(Random(int(os.environ.get("SEED", 1))))
    with Client() as client:
        for job in DRIFTS:
            assert accepted_spec(rig, cli, client, job) is None, job
        accepted = [job for job in jobs if accepted_spec(rig, cli, client, job)]
    assert 0.25 < len(accepted) / len(jobs) < 0.75


def test_submit_has_a_keyword_for_each_option_and_with_its_default():
    parameters = dict(inspect.signature(Client.submit).parameters)
    assert parameters.keys() == {*OPTIONS, "self", "command", "items", "columns"}
    for keyword, option in OPTIONS.items():
        unchanged = False if option.default is True else option.default
        assert parameters[keyword].default in (None, unchanged), keyword


def test_the_table_of_conflicts_names_only_what_exists():
    known = {each.label for each in (*OPTIONS.values(), *SPEC_OPTIONS.values())}
    known |= {conflicts.EACH_NODE, conflicts.MIGRATE, conflicts.NO_GPUS, conflicts.GPU_REQUIREMENT}
    assert {label for rule in conflicts.RULES for label in rule.options + rule.others} <= known
    assert len(SPEC_OPTIONS) == sum(len(vars(part)) for part in vars(JobSpec()).values())


def test_help_has_the_common_options_first_and_the_rest_in_groups(cli):
    for command in ("submit", "run"):
        text = cli(command, "--help").stdout
        starts = [text.index(f"\n{title}:\n") for title in GROUPS.values()]
        assert starts == sorted(starts)
        assert starts[0] < text.index("\n  --cpus ") < starts[1]
        assert starts[-1] < text.index("\n  --quorum ")
        assert all(f" {each.flag} " in text for each in OPTIONS.values())
