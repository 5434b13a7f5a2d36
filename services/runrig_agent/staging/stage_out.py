"""Finding a task's outputs in its slot. It all blocks."""

import contextlib
import glob
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any, NamedTuple

from runrig_agent.staging.slot.changes import Changes
from runrig_agent.system.threads import Halt
from runrig_shared import limits
from runrig_shared.errors import BadInput
from runrig_shared.files import manifest
from runrig_shared.files.manifest import Entry, display_path
from runrig_shared.files.trees import Contents, Found, Root, Source, walk_inside
from runrig_shared.files.trees.root import Folder
from runrig_shared.job import template
from runrig_shared.job.grant import Grant, OwnOptions
from runrig_shared.net.transfer import SMALL, Transfer

FEW = 16
NAMED = 5  # A result's detail names this many missing patterns.


class Pattern(NamedTuple):
    glob: str
    text: str  # The user knows it by this.


class Collected(NamedTuple):
    manifest: str  # It is empty if there are no outputs.
    sources: list[Source]
    problem: str


def patterns(grant: Grant, task: int, item: Any) -> list[Pattern]:
    outputs, tasks = grant.spec.files.outputs, grant.spec.tasks
    if grant.line:
        outputs = OwnOptions(*item).outputs
    if not tasks.sweep:
        return [Pattern(each, each) for each in outputs]
    plain = glob.escape(item) if isinstance(item, str) else item and tuple(map(glob.escape, item))
    globs, texts = (template.fill(outputs, task, each, tasks.columns) for each in (plain, item))
    return list(map(Pattern, globs, texts))


def matches(root: Root, pattern: str) -> list[bytes]:
    """Match as a shell does, with `**`: a wildcard skips names that begin with a dot, and no link
    is entered. What is inside a folder that matches is not listed."""
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    if pattern.startswith("/") or ".." in parts or not parts:
        return []
    if parts[-1] == "**":
        parts.append("*")
    with contextlib.closing(root.top()) as top:
        return list(_search(top, [], parts, {0}))


def _search(
    folder: Folder, parents: list[bytes], parts: list[str], at: set[int]
) -> Iterator[bytes]:
    """`at` holds the places in the pattern that this folder can stand for."""
    at = set(at)
    for place in range(len(parts)):
        if place in at and parts[place] == "**":
            at.add(place + 1)
    if any(glob.has_magic(parts[place]) for place in at):
        names = folder.names()
    else:
        names = sorted({os.fsencode(parts[place]) for place in at})
    for name in names:
        text = os.fsdecode(name)
        after = {place + (parts[place] != "**") for place in at if _fits(text, parts[place])}
        if not after or len(name) > 255 or not (status := folder.status(name)):
            continue
        if len(parts) in after:
            yield b"/".join([*parents, name])
        elif stat.S_ISDIR(status.st_mode) and len(parents) < limits.MAX_DEPTH:
            with (
                contextlib.suppress(PermissionError),
                contextlib.closing(folder.enter(name)) as inner,
            ):
                yield from _search(inner, [*parents, name], parts, after)


def _fits(name: str, part: str) -> bool:
    hidden = name.startswith(".") and not part.startswith(".")
    return name == part or (not hidden and fnmatchcase(name, part))


def is_little(files: Sequence[Source] | Sequence[Entry]) -> bool:
    """Whether these take less time to handle than a thread or a request of their own would."""
    return len(files) <= FEW and sum(each.size for each in files) <= SMALL


def upload(transfer: Transfer, sources: list[Source]) -> None:
    """Asking what the gateway lacks would cost more than sending a little that it has."""
    transfer.upload(sources, {each.digest: 0 for each in sources} if is_little(sources) else None)


def collect(
    root: Root,
    wanted: Sequence[Pattern] | Changes,
    halt: Halt,
    required: bool = True,
    at_rest: Callable[[Found], Found] = lambda found: found,
) -> Collected:
    """Collect what can be read, and say what cannot. Only rank 0 is `required` to leave any.

    If the task is still running, `at_rest` must give a copy of each file that will not change.
    """
    found: dict[bytes, Found] = {}
    missing, problems = [], []
    contents, entries = Contents(halt.check), list[Entry]()

    @contextlib.contextmanager
    def reading(path: bytes) -> Iterator[None]:
        halt.check()
        try:
            yield
        except OSError as error:
            problems.append(f"its output {display_path(path)} cannot be read: {error.strerror}")

    def matching(pattern: Pattern) -> Iterator[Found]:
        matched = False
        with reading(os.fsencode(pattern.text)):
            for path in matches(root, pattern.glob):
                with reading(path):
                    for each in walk_inside(root, path):
                        matched = True
                        yield each
        if required and not matched:
            missing.append(display_path(os.fsencode(pattern.text)[:150]))

    try:
        if isinstance(wanted, Changes):
            listed = wanted.find(root, reading)
        else:
            listed = chain.from_iterable(map(matching, wanted))
        for each in listed:
            found[each.entry.path] = each
            manifest.check_count(len(found))
        for each in found.values():
            with reading(each.entry.path):
                entries.append(contents.entry(at_rest(each)))
        digest = contents.add(manifest.encode(entries)) if entries else ""
    except BadInput as error:
        return Collected("", [], f"its outputs cannot be collected: {error}")
    if len(missing) > NAMED:
        missing[NAMED:] = [f"{len(missing) - NAMED} more"]
    if missing:
        problems.append(f"it left no output that matches {', '.join(missing)}")
    return Collected(digest, list(contents.sources.values()), next(iter(problems), ""))
