"""The options of `runrig submit` and `Client.submit`: the shared table's, and the client's own."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from runrig.api.connection import JobBody
from runrig.arguments import job_word
from runrig.items.sweep import NULL_HELP
from runrig_shared.errors import BadInput
from runrig_shared.job import conflicts, value_types
from runrig_shared.job.option import Option, Trait, option, options_of, parse_options
from runrig_shared.job.process import secret_variables
from runrig_shared.job.request import REQUEST_OPTIONS, to_body
from runrig_shared.job.value_types import FLAG, TEXT, ValueType, list_of


def _secrets(value: Any) -> tuple[tuple[str, str], ...]:
    """Read the named variables. From Python, a mapping may give their values instead."""
    given = value if isinstance(value, Mapping) else dict.fromkeys(value_types.several(value))
    found = {}
    for name, text in given.items():
        name = secret_variables.check_name(str(name))
        if (text := os.environ.get(name) if text is None else text) is None:
            # It may be a value, which the shell has put in place of the name.
            which = name if name.isupper() and name.replace("_", "").isalpha() else "that variable"
            raise BadInput(f"{which} is not set here: export it, and give its name without a $")
        if not isinstance(text, str):
            raise BadInput(f"the value of {name} is not text")
        found[name] = text
    return tuple(secret_variables.checked(found).items())


def _jobs_with_folders(value: Any) -> tuple[str, ...]:
    """From Python, a mapping gives each job's folder."""
    if isinstance(value, Mapping):
        return tuple(f"{job_word(job)}:{value_types.word(to)}" for job, to in value.items())
    return _JOBS.parse(value)


_FILE = ValueType("FILE", str, TEXT)
_JOBS = list_of(ValueType("JOB", str, job_word))


@dataclass(frozen=True)
class LocalOptions:
    """The options that the client acts on itself. A request has only what follows from them."""

    each_line: str | None = option(
        None, _FILE, Trait.COMMON, "Run a task for each line of a file, as {item}. - is stdin."
    )
    each_row: str | None = option(
        None, _FILE, Trait.COMMON, "Run a task for each row of a CSV file, with its {COLUMN}s."
    )
    null: bool = option(False, FLAG, Trait.NONE, NULL_HELP, group="tasks")
    env: tuple[str, ...] = option(
        (), value_types.SETTINGS, Trait.COMMON, "Set a variable, or pass one of yours on."
    )
    secret: tuple[tuple[str, str], ...] = option(
        (),
        ValueType("NAME", list[str], _secrets),
        Trait.NONE,
        "Pass on a variable of yours that is never shown, and is masked in the output.",
    )
    inherit_env: str | None = option(
        None,
        value_types.one_of("all", "none"),
        Trait.NONE,
        "Whether tasks get your environment. Default: all, or none in a slot folder.",
    )
    chdir: str | None = option(
        None, ValueType("DIR", str, TEXT), Trait.NONE, "Run in DIR. Default: the current folder."
    )
    no_check: bool = option(
        False,
        FLAG,
        Trait.NONE,
        "Do not look for the program on this machine. Also accept a {NAME} that nothing fills in, "
        "and a row of units or totals.",
    )
    sandbox: bool = option(
        False, FLAG, Trait.NONE, "Run each task in a fresh slot folder.", group="files"
    )
    after: tuple[str, ...] = option(
        (), _JOBS, Trait.COMMON, "Start when JOB, or JOB:TASK, has succeeded."
    )
    after_any: tuple[str, ...] = option(
        (), _JOBS, Trait.NONE, "Start when JOB has ended, however it ended.", group="policy"
    )
    after_failure: tuple[str, ...] = option(
        (), _JOBS, Trait.NONE, "Start when JOB has failed or been cancelled.", group="policy"
    )
    after_start: tuple[str, ...] = option(
        (), _JOBS, Trait.NONE, "Start when JOB has started, or has ended.", group="policy"
    )
    after_each: tuple[str, ...] = option(
        (),
        _JOBS,
        Trait.NONE,
        "Take JOB's indices and items, and start each task when JOB's has succeeded.",
        group="policy",
    )
    input_from: tuple[str, ...] = option(
        (),
        ValueType("JOB[:DIR]", list[str], _jobs_with_folders),
        Trait.NONE,
        "Wait for JOB, and put its outputs in the slot folder, or in DIR there.",
        group="files",
    )
    input: tuple[str, ...] = option(
        (),
        list_of(ValueType("PATH", str, TEXT)),
        Trait.COMMON,
        "Copy this file or folder into a fresh slot folder, and run each task there.",
    )
    exclude: tuple[str, ...] = option(
        (),
        list_of(ValueType("PATTERN", str, TEXT)),
        Trait.NONE,
        "Leave this out of what --ship sends. It is written as a line of .gitignore.",
        group="files",
    )


_LOCAL = {each.keyword: each for each in options_of(LocalOptions, "execution")}

# Every option that has a flag, by its keyword.
OPTIONS = {each.keyword: each for each in REQUEST_OPTIONS.values() if each.flag} | _LOCAL

_KEYWORDS = OPTIONS | {name: REQUEST_OPTIONS[name] for name in ("command", "pty")}


class JobOptions(NamedTuple):
    local: LocalOptions
    local_flags: frozenset[str]  # Those of `local` that were given.
    for_request: dict[str, object]  # The rest, parsed, by their names in the table.


def parse(
    keywords: Mapping[str, object], spelling: Callable[[Option], object] = lambda each: each.keyword
) -> JobOptions:
    """Parse the values of options. An error names its option by `spelling`."""
    local, others = [], []
    for keyword, value in keywords.items():
        each = _KEYWORDS[keyword]
        if keyword in _LOCAL:
            local.append((each, value))
        else:  # The flag of an option that is on by default turns it off.
            others.append((each, not value if each.default is True else value))
    own = parse_options(local, spelling)
    flags = frozenset(_LOCAL[name].label for name in own)
    secrets = {"secrets": dict(own.pop("secret"))} if "secret" in own else {}
    return JobOptions(LocalOptions(**own), flags, parse_options(others, spelling) | secrets)


def request_fields(**keywords: object) -> JobBody:
    """Check some of a job's options, and write them as the fields of a request."""
    given = parse(keywords).for_request
    conflicts.check(conflicts.labels_of(given))
    return body_of(given)


def body_of(given: Mapping[str, object]) -> JobBody:
    return cast(JobBody, to_body(given))
