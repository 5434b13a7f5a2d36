"""Checks a job as far as can be done with no cluster, and makes the request that submits it."""

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING, cast

from runrig.api.connection import Api, JobBody
from runrig.api.job_selector import Selector
from runrig.api.transport import Tell
from runrig.items import sweep
from runrig.submit import followed, preflight
from runrig.submit.options import JobOptions, LocalOptions, body_of
from runrig.textfile import open_text
from runrig_shared import stages as stage_rules
from runrig_shared.answers.jobs import Accepted
from runrig_shared.errors import BadInput
from runrig_shared.job import conflicts, recurrence, template
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.options import TaskOptions
from runrig_shared.job.process import secret_variables
from runrig_shared.job.request import check_values, make_request
from runrig_shared.job.spec import JobSpec

if TYPE_CHECKING:
    from runrig.files.inputs import Inputs
    from runrig.files.meter import Meters
    from runrig.files.uploads import Uploads


_DEPENDENCIES = (*stage_rules.DEPENDENCIES, "after_failure", "after_start")
_OF_A_TASK = {"after": "success", "after_any": "end", "after_failure": "failure"}


@dataclass
class Submission:
    spec: JobSpec  # As the gateway will make it, less what has yet to be uploaded or looked up.
    local: LocalOptions
    body: JobBody
    items: sweep.Items | None
    inputs: "Inputs | None" = None
    follows: bool = False  # Its items are another job's, which the cluster will give it.

    @property
    def indices(self) -> IndexSet:
        return IndexSet.from_runs(self.spec.tasks.indices)

    @property
    def later(self) -> sweep.Items | None:
        """The items to add once the job has been accepted."""
        return self.items if self.spec.tasks.open else None

    @property
    def has_parents(self) -> bool:
        return any(getattr(self.local, option) for option in _DEPENDENCIES)

    @property
    def is_whole(self) -> bool:
        """Whether its body is complete as it is, with nothing to upload or to look up."""
        return not (self.has_parents or self.inputs or self.items)

    @property
    def fills_in(self) -> bool:
        """Whether its tasks are known now, and each has a command of its own."""
        tasks = self.spec.tasks
        if tasks.worker or not tasks.sweep:
            return False
        return bool(self.items.count) if self.items else not tasks.open

    def tasks(self) -> Iterator[tuple[int, template.Item]]:
        """Give each index with its item."""
        return enumerate(self.items.read(), 1) if self.items else zip(self.indices, repeat(None))

    def commands(self) -> Iterator[list[str]]:
        command, columns = list(self.spec.execution.command), self.spec.tasks.columns
        if not self.fills_in:
            return iter([command])
        return (template.fill(command, index, item, columns) for index, item in self.tasks())

    def upload(
        self,
        api: Api,
        meters: "Meters",
        stages: Collection[str] = (),
        uploads: "Uploads | None" = None,
    ) -> JobBody:
        """Send the files and items that must go ahead, and return the body that names them.

        In a pipeline, the names of its `stages` are left for the cluster to look up. Jobs that
        are submitted together share `uploads`.
        """
        body = self.body | self._parents(Selector(api, self.body.get("user")), stages)
        if self.inputs:
            from runrig.files.uploads import Uploads

            uploads = uploads or Uploads(meters)
            if not uploads.has_begun:
                api.me()  # Find out that there is no cluster before reading gigabytes.
            body["inputs"] = uploads.add(api, self.inputs.size, self.inputs.hash)
        if self.later:
            return body | {"columns": self.later.columns}
        return body | self.items.send(api) if self.items and not self.follows else body

    def _parents(self, selector: Selector, stages: Collection[str]) -> JobBody:
        parents: dict[str, list[int | str]] = {}
        for option in _DEPENDENCIES:
            for word in getattr(self.local, option):
                if ":" in word and option != "input_from":
                    parents.setdefault("after_task", []).append(_on_task(selector, option, word))
                    continue
                if word in stages and option not in stage_rules.DEPENDENCIES:
                    raise BadInput(f"{option} takes a job's id, and not the stage {word}")
                name, found = stage_rules.named_in(option, word), parents.setdefault(option, [])
                if name in stages:
                    found.append(word)
                    continue
                jobs = selector.several([name], every_stage=option in ("after", "after_any"))
                folder = word.removeprefix(name)
                found += (f"{job}{folder}" if folder else job for job in jobs)
        return cast(JobBody, parents)

    def check_repeat(self, api: Api, job: Accepted) -> None:
        """If a key found an open job, compare the items, which the cluster has not been sent."""
        if self.later and not job.created:
            from runrig.items import item_adder

            item_adder.check_repeat(api, job.id, self.later.read())


@contextlib.contextmanager
def prepared(
    options: JobOptions,
    tell: Tell,
    connect: followed.Connect,
    items: sweep.Items | None = None,
    *,
    dry_run: bool = False,
    here: preflight.Surroundings | None = None,
    after_each: Sequence[Submission] = (),
) -> Iterator[Submission]:
    """Check the job. Its file of items stays open meanwhile. Only `--after-each` will `connect`.

    `items` are those from Python, and `after_each` has the stages that it follows in a pipeline.
    """
    local, here = options.local, here or preflight.Surroundings()
    labels = set(options.local_flags)
    if local.null:
        labels.add("--each-line")
    if items:
        labels.add("items")
    if "ship" in options.for_request:
        labels.add("--input")
    given = options.for_request | _from_this_process(options, here)
    request = make_request(given, labels)
    if given.pop("grid", None):  # Its items go ahead in parts, so that no request takes long.
        items = sweep.from_grid(request.grid)
    job = Submission(request.spec, local, body_of(given), items)
    if after_each and not job.spec.tasks.sweep:
        parent = next((each for each in after_each if each.items), after_each[0])
        _take_tasks(job, parent.spec.tasks, parent.items)
    elif local.after_each and not job.spec.tasks.sweep:
        _take_tasks(job, *followed.tasks_of(connect, local.after_each, request.user))
    if not local.no_check:
        _check_in_folder(job, request.hold, tell, here)
    with contextlib.ExitStack() as files:
        if items := items or _read_items(job, files, dry_run, here):
            job.items = items
            indices = () if job.spec.tasks.open else ((1, items.count, 1),)
            job.spec = job.spec.replace(indices=indices, columns=tuple(items.columns))
            check_values(job.spec)
        for text in (*(items.notices if items else ()), *_check_braces(job)):
            tell(text)
        if job.spec.files.cache and "@" not in (job.spec.execution.image or "@"):
            tell("--cache will not notice a new image under this tag: name it by its digest.")
        job.inputs = _inputs(job, tell, here) if local.input or job.spec.files.ship else None
        if dry_run and job.inputs and job.spec.files.ship:
            tell(job.inputs.summary(installs=not job.spec.execution.image))
        if job.spec.execution.folder is None and not local.no_check:
            _check_in_slot(job, tell, here)
        yield job


def _on_task(selector: Selector, option: str, word: str) -> str:
    job, _, task = word.partition(":")
    if option not in _OF_A_TASK:
        raise BadInput(f"--{option.replace('_', '-')} is for a whole job, and {word} names a task")
    return f"{selector.one(job)}:{task}:{_OF_A_TASK[option]}"


def _take_tasks(job: Submission, parent: TaskOptions, items: sweep.Items | None) -> None:
    """Do as the cluster will, so that each task's command and inputs can be worked out here."""
    taken = {name: getattr(parent, name) for name in ("indices", "sweep", "columns")}
    job.spec, job.items, job.follows = job.spec.replace(**taken), items, True
    check_values(job.spec)


def _from_this_process(options: JobOptions, here: preflight.Surroundings) -> dict[str, object]:
    """Work out the job's folder, environment and limits."""
    local, given = options.local, options.for_request
    flags = options.local_flags | conflicts.labels_of(given)
    in_slot = not flags.isdisjoint(conflicts.NEED_A_SLOT)
    inherit = (
        local.inherit_env == "all" if local.inherit_env else not (in_slot or "--image" in flags)
    )
    folder = None if in_slot else here.folder(local.chdir)
    env = here.environment(inherit, local.env)
    if secrets := cast(dict[str, str], given.get("secrets")):
        env = secret_variables.without(env, secrets) | here.environment(False, local.env)
    fields: dict[str, object] = {
        "inherits_env": inherit or None,
        "env": env,
        "folder": folder,
        # With no --chdir it must be this very folder, and not any with the same path.
        "origin": here.origin_of(folder) if folder and not local.chdir else None,
        "umask": here.umask,
        "rlimits": here.rlimits,
    }
    if recurrence.is_cron(str(given.get("every", ""))) and "timezone" not in given:
        import tzlocal  # Only a recurring job pays for loading it.

        fields["timezone"] = tzlocal.get_localzone_name()
    if inherit and "key" in given:
        fields["named_env"] = tuple(setting.partition("=")[0] for setting in local.env)
    return {name: value for name, value in fields.items() if value is not None}


def _read_items(
    job: Submission, files: contextlib.ExitStack, dry_run: bool, here: preflight.Surroundings
) -> sweep.Items | None:
    local, is_open = job.local, job.spec.tasks.open
    if local.each_line is not None or local.null:  # With -0 alone, stdin is read, as by xargs.
        path = "-" if local.each_line is None else here.path(local.each_line)
        file = files.enter_context(open_text(path, is_open and not dry_run, local.null))
        return sweep.from_lines(file, is_open, local.null)
    if local.each_row is not None:
        file = files.enter_context(open_text(here.path(local.each_row)))
        names = template.names_in([*job.spec.execution.command, *_paths(job)])
        return sweep.from_rows(file, names, is_open, not local.no_check)
    return None


def _paths(job: Submission) -> Sequence[str]:
    """The paths that are filled in, as the command is."""
    return (*job.local.input, *job.spec.files.outputs)


def _check_braces(job: Submission) -> list[str]:
    """Refuse a {NAME} that cannot be filled in. Return notices of those that may be mistakes."""
    tasks, command, local = job.spec.tasks, job.spec.execution.command, job.local
    for name in template.names_in(local.input) if tasks.worker or tasks.open else ():
        if name in ("index", "item", *tasks.columns):
            whose = "a worker's items" if tasks.worker else "an open job's tasks"
            raise BadInput(
                f"{{{name}}} cannot be in an --input, since {whose} all have the same inputs: "
                "give the folder that holds them"
            )
    for name in template.names_in(local.input_from):
        raise BadInput(
            f"{{{name}}} is not filled in for --input-from: give a plain folder. A task gets its "
            "counterpart's outputs there with --after-each, and otherwise all, under INDEX/"
        )
    if tasks.worker:
        why = "a worker starts once for many items, and reads each from stdin"
        named = [name for name in template.names_in(command) if name in tasks.columns]
        return [f"{{{named[0]}}} is left as it is: {why}."] if named else []
    if not tasks.sweep:
        return []
    if tasks.columns:
        template.check_names(local.input, tasks.columns)
    if not local.no_check:
        sweep.check_arguments(command, _paths(job), tasks.columns)
    return sweep.unfilled([*command, *_paths(job)], local.env, tasks.columns)


def _inputs(job: Submission, tell: Tell, here: preflight.Surroundings) -> "Inputs":
    from runrig.files.inputs import Inputs  # A job without inputs does not pay for loading it.

    paths = job.local.input
    excluded = (*here.not_shipped, *job.local.exclude) if job.spec.files.ship else None
    if job.fills_in and not job.later:
        columns = job.spec.tasks.columns
        inputs = Inputs(paths, job.tasks(), len(job.indices), columns, excluded, here.base)
    else:
        inputs = Inputs(paths, (), 1, None, excluded, here.base)
    for text in inputs.notices:
        tell(text)
    return inputs


def _check_in_folder(job: Submission, held: bool, tell: Tell, here: preflight.Surroundings) -> None:
    """Look for the programs of a job that runs in a folder, if this machine has that folder."""
    execution, tasks = job.spec.execution, job.spec.tasks
    command, folder, env = execution.command, execution.folder, execution.env
    if folder is None:
        return
    if os.path.isdir(folder):
        if execution.image and (command[0].startswith("/") or "/" not in command[0]):
            return  # The image has the program.
        may_appear = bool(held or job.has_parents or job.spec.policy.singleton)
        if not (tasks.sweep and "{" in command[0]):
            preflight.check_in_folder(command, folder, env, may_appear, here.check_program)
        if tasks.driver:
            preflight.check_driver(tasks.driver, folder, env, may_appear)
    elif os.path.exists(folder):
        raise BadInput(f"--chdir {folder} is not a folder")
    else:
        tell(f"{folder} is not on this machine. The job will run only on nodes that have it.")


def _check_in_slot(job: Submission, tell: Tell, here: preflight.Surroundings) -> None:
    """Check that a slot folder will have what the job's programs need, and keep what they write."""
    spec = job.spec
    streams = {"--stdout": spec.execution.stdout, "--stderr": spec.execution.stderr}
    for flag, file in streams.items():
        if file and not (file.startswith("/") or spec.files.outputs or spec.files.keep_slot):
            raise BadInput(
                f"{flag} {file} would be deleted with the slot folder: keep it with --output, "
                "or give an absolute path"
            )
    try:
        _check_named_files(job, here)
    except BadInput as error:
        if not job.local.input_from:
            raise
        tell(f"This will fail, unless --input-from brings the file: {error}.")


def _check_named_files(job: Submission, here: preflight.Surroundings) -> None:
    spec, command, inputs = job.spec, next(job.commands()), job.inputs
    as_input = inputs.local if inputs else lambda word: None
    if not spec.resources.app:
        preflight.check_in_slot(command, as_input, here.base)
    for shell_command in filter(None, (spec.files.setup, spec.tasks.driver)):
        preflight.check_setup(shell_command, as_input, here.base)
    for name, path in inputs.of_first_task if inputs else ():
        # On this machine the task would work on the original, and elsewhere it would fail.
        if words := [word for word in command if here.path(word) == path and not as_input(word)]:
            raise BadInput(
                f"the command names {words[0]}, which in the slot folder is {name or '.'}: use "
                "that name, or submit from a folder above it and give relative paths"
            )
