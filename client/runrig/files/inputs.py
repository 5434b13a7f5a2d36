"""Works out where the project and each `--input` land in the slot, and makes the manifest."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from runrig.arguments import current_folder
from runrig.files.project import Project
from runrig_shared import limits
from runrig_shared.errors import BadInput
from runrig_shared.files import manifest, trees
from runrig_shared.files.manifest import Entry, Page
from runrig_shared.files.trees import Found
from runrig_shared.job import template
from runrig_shared.units import format_size, plural


class Input(NamedTuple):
    name: str  # In the slot folder. It is empty for the current folder, which goes at the top.
    path: str  # On this machine.


class Inputs:
    """Making it finds and checks the files. They are not read until `hash`."""

    def __init__(
        self,
        paths: Sequence[str],
        tasks: Iterable[tuple[int, template.Item]],
        count: int,
        columns: Sequence[str] | None,
        excluded: Sequence[str] | None = None,
        base: str = "",
    ) -> None:
        """`tasks` are the `count` indices and items. `columns` is None unless they are a sweep.

        Unless `excluded` is None, the project is sent too, without what those patterns match.
        `base` is the folder that paths are relative to, and the project, if not the current one.
        """
        self.notices: list[str] = []
        self._base, self._here = base, os.path.realpath(os.path.join(current_folder(), base))
        known = set() if columns is None else {*columns, "index", "item"}
        varying = [path for path in paths if known.intersection(template.names_in([path]))]
        if varying and count > limits.MAX_TASKS_WITH_INPUTS:
            raise BadInput(
                f"--input {varying[0]} differs by task, and at most "
                f"{limits.MAX_TASKS_WITH_INPUTS:,} tasks of a job can have inputs of their own"
            )
        self._files = 0
        self._found: dict[Input, list[Found]] = {}
        self._project: dict[bytes, Found] = {}
        project = None if excluded is None else self._find_project(Project(excluded, self._here))
        self._common = _distinct([self._locate(path) for path in paths if path not in varying], {})
        self._shared = {
            found.entry.path for each in self._common.values() for found in self._walk(each)
        }
        self._shared.update(self._project)
        manifest.check_count(len(self._shared))
        if project:
            own_entries = [found.entry for found in self._project.values()]
            self.notices += project.notices(own_entries, self._shared)
        self._per_task: list[tuple[int, tuple[Input, ...]]] = []
        for task, item in tasks if varying else ():
            try:
                filled = [_filled(path, task, item, columns or ()) for path in varying]
                own = tuple(
                    _distinct([self._locate(path) for path in filled], self._common).values()
                )
                manifest.check_count(len(self._shared) + sum(len(self._walk(e)) for e in own))
            except BadInput as error:
                raise BadInput(f"task {task}: {error}") from None
            self._per_task.append((task, own))

    @property
    def size(self) -> int:
        return sum(found.entry.size for found in self._everything().values())

    def paths(self) -> list[str]:
        """List the files and links that any task gets, by their names in the slot folder."""
        found = sorted(self._everything().items())
        return [os.fsdecode(path) for path, each in found if each.entry.kind != "folder"]

    def sources(self) -> tuple[str, ...]:
        """Name what a shipped job's packages are installed from. The gateway checks this too."""
        from runrig_shared.files import environment

        found = self._everything()

        def read(entry: Entry) -> bytes:
            opener = found[entry.path].open
            assert opener
            with opener() as file:
                return file.read()

        return environment.sources({path: found[path].entry for path in self._shared}, read)

    def summary(self, installs: bool) -> str:
        """Say what a shipped job would send and install."""
        from runrig_shared.files import environment

        sources = self.sources() if installs else ()
        packages = f"the packages of {environment.in_words(sources)}" if sources else "nothing"
        files = f"{plural(len(self.paths()), 'file')} ({format_size(self.size)})"
        return f"{files} would be sent, and nodes would install {packages}."

    def _everything(self) -> dict[bytes, Found]:
        return self._project | {each.entry.path: each for e in self._found.values() for each in e}

    @property
    def of_first_task(self) -> list[Input]:
        return [*self._common.values(), *(self._per_task[0][1] if self._per_task else ())]

    def local(self, word: str) -> str | None:
        """Return the file here that the first task would find under this name."""
        name = os.path.normpath(word).replace(os.sep, "/")
        if os.path.isabs(word) or name.split("/")[0] == "..":
            return None
        if os.fsencode(name) in self._project:
            return os.path.join(self._base, name)
        inputs = {each.name: each for each in self.of_first_task}
        paths = (path for _, path in _covering(name, inputs))
        return next(filter(os.path.exists, paths), None)

    def hash(self, contents: trees.Contents) -> str:
        """Read the files into `contents`, and return the manifest's digest."""

        @cache
        def entries(each: Input) -> tuple[Entry, ...]:
            return tuple(map(contents.entry, self._found[each]))

        @cache
        def together(own: tuple[Input, ...]) -> tuple[Entry, ...]:
            return tuple(e for each in own for e in entries(each) if e.path not in self._shared)

        common = {entry.path: entry for each in self._common.values() for entry in entries(each)}
        for path, found in self._project.items():
            if path not in common:
                common[path] = contents.entry(found)
        pages = manifest.paginate((task, together(own)) for task, own in self._per_task)
        listed = [Page(first, contents.add(data)) for first, data in pages]
        return contents.add(manifest.encode(common.values(), listed))

    def _locate(self, path: str) -> Input:
        if not path or "\0" in path:
            raise BadInput(f"--input {path!r} is not a path")
        whole = os.path.normpath(os.path.join(self._here, path))
        path = os.path.join(self._base, path)
        above, last = os.path.split(whole)
        inside = os.path.join(self._here, "")
        if not (whole + os.sep).startswith(inside):  # The shell may know this folder by a link.
            real = os.path.realpath(whole)
            whole = real if real == self._here else os.path.join(os.path.realpath(above), last)
        if (whole + os.sep).startswith(inside):
            return Input(whole[len(inside) :].replace(os.sep, "/"), path)
        if not last:
            raise BadInput(f"--input {path} has no name to go under: give the folders in it")
        own = os.path.join(self._here, last)
        if os.fsencode(last) in self._project and os.path.realpath(own) != os.path.realpath(path):
            raise BadInput(
                f"--input {path} and the project's own {last} would have the same name in the "
                f"slot folder: rename one, or add --exclude /{last}"
            )
        return Input(last, path)

    def _find_project(self, project: Project) -> Project:
        try:
            listed = self._listed(
                trees.walk(self._base or ".", b"", self._skip, project.leaves_out)
            )
        except OSError as error:
            name = os.path.normpath(os.fsdecode(error.filename))
            raise BadInput(f"--ship cannot read {name} ({error.strerror}): see --exclude") from None
        self._project = {found.entry.path: found for found in listed}
        return project

    def _walk(self, each: Input) -> list[Found]:
        if each not in self._found:
            try:
                walk = trees.walk(each.path, os.fsencode(each.name), self._skip)
                self._found[each] = self._listed(walk)
            except OSError as error:
                raise BadInput(_unreadable(each.path, error)) from None
        return self._found[each]

    def _listed(self, walk: Iterable[Found]) -> list[Found]:
        listed: list[Found] = []
        for found in walk:
            listed.append(found)
            manifest.check_path(found.entry.path)
            manifest.check_count(len(listed))
        self._files += len(listed)
        limits.check_job_files(self._files)
        return listed

    def _skip(self, path: bytes) -> None:
        if len(self.notices) < 5:
            self.notices.append(
                f"{manifest.display_path(path)} is left out: it is not a regular file."
            )


def _filled(path: str, task: int, item: template.Item, columns: Sequence[str]) -> str:
    """An empty cell would turn `data/{name}` into all of `data`."""
    (filled,) = template.fill([path], task, item, columns)
    names = [name for name in path.split("/") if name]
    if "" in template.fill(names, task, item, columns):
        raise BadInput(f"--input {path} becomes {filled!r}, because a cell is empty")
    return filled


def _distinct(inputs: list[Input], others: dict[str, Input]) -> dict[str, Input]:
    """Return the inputs by name, without those inside another. Refuse any that would collide."""
    kept: dict[str, Input] = {}
    for each in sorted(inputs):  # A folder comes before what is in it.
        if not _is_covered(each, others) and not _is_covered(each, kept):
            kept[each.name] = each
    for each in others.values():
        _is_covered(each, kept)  # It raises on a collision.
    return kept


def _is_covered(inner: Input, inputs: dict[str, Input]) -> bool:
    for outer, there in _covering(inner.name, inputs):
        if not (os.path.exists(inner.path) and os.path.exists(outer.path)):
            continue  # Walking it will report that it is missing.
        if os.path.exists(there) and os.path.samefile(there, inner.path):
            return True
        if os.path.lexists(there) or not os.path.isdir(outer.path):
            name = inner.name if os.path.isdir(outer.path) else outer.name
            raise BadInput(
                f"--input {outer.path} and --input {inner.path} would both be {name} in the slot "
                "folder: rename one, or submit from a folder that is above both"
            )
    return False


def _covering(name: str, inputs: dict[str, Input]) -> Iterator[tuple[Input, str]]:
    """Yield the inputs that land at or above a name, each with what it would put there."""
    names = name.split("/") if name else []
    for depth in range(len(names), -1, -1):
        if outer := inputs.get("/".join(names[:depth])):
            yield outer, os.path.join(outer.path, *names[depth:])


def _unreadable(path: str, error: OSError) -> str:
    if os.path.exists(path) or not isinstance(error, FileNotFoundError):
        return f"--input {path}: cannot read {os.fsdecode(error.filename)}: {error.strerror}"
    if os.path.islink(path):
        return f"--input {path} is a link to {os.readlink(path)}, which does not exist"
    if path != path.strip() and os.path.exists(path.strip()):
        return f"--input {path!r} does not exist, but it does without the spaces around it"
    if next(glob.iglob(path), None):
        return f"--input {path} is not taken as a pattern: give the folder, or repeat --input"
    return f"--input {path} does not exist. Inputs are read now, when the job is submitted"
