"""Decides which of a project's files `--ship` sends."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from runrig.files.ignore_patterns import Patterns
from runrig_shared.errors import BadInput
from runrig_shared.files import trees
from runrig_shared.files.manifest import Entry, display_path
from runrig_shared.home import Home
from runrig_shared.units import format_size, plural

LARGE_BYTES, MANY_FILES = 100 << 20, 10_000  # More than this is seldom meant to be sent.
_PACKAGE_FILES = ("uv.lock", "environment.yml", "pyproject.toml", "requirements.txt")

# Each has the path from its file's folder to the project, the length of the path from the project
# to that folder, and the patterns. The first that matches decides.
Rules = list[tuple[str, int, Patterns]]


def is_home_or_root(folder: Path) -> bool:
    return folder in (Path(folder.anchor), Path(os.path.realpath(os.path.expanduser("~"))))


class Project:
    def __init__(self, excluded: Sequence[str], folder: str) -> None:
        self._top = top = Path(folder)
        if is_home_or_root(top):
            raise BadInput(f"--ship would send all of {top}: run it in a project's own folder")
        self._excluded = excluded
        self._first: Rules = []
        if excluded:
            try:
                self._first.append(("", 0, Patterns(map(_plain, excluded), strict=True)))
            except BadInput as error:
                raise BadInput(f"--exclude {error}") from None
        self._above = _up_to_repository(top)
        self._inside = os.path.join(os.fsencode(top), b"")
        self._home = os.fsencode(os.path.realpath(Home().path))
        self._rules: dict[str, tuple[Rules, Rules]] = {}  # Of .runrigignore, and of .gitignore.
        self._joined: dict[str, Rules] = {}

    def leaves_out(self, path: bytes, is_folder: bool) -> bool:
        """Judge a path from the project's top. The folders above it must have been let in."""

        def has(name: bytes) -> bool:
            return os.path.lexists(self._inside + path + b"/" + name)

        if trees.is_local_only(path, is_folder, has):
            return True
        is_home = is_folder and self._inside + path == self._home
        if is_home or (is_folder and has(b"owner.json") and has(b"cluster.json")):
            return True  # A home of Runrig's holds the user's token.
        text = os.fsdecode(path)
        for before, skip, patterns in self._rules_in(text.rpartition("/")[0]):
            if (verdict := patterns.ignores(before + text[skip:], is_folder)) is not None:
                return verdict
        return False

    def notices(self, own: Sequence[Entry], sent: set[bytes]) -> Iterator[str]:
        """Warn of what may be a mistake. `sent` has the paths of `--input` too."""
        files = [each for each in own if each.kind == "file"]
        if not files:
            yield "The project has no files, or all of them are ignored."
        if (size := sum(each.size for each in files)) > LARGE_BYTES or len(files) > MANY_FILES:
            yield (
                f"The project has {plural(len(files), 'file')} ({format_size(size)}), mostly in "
                f"{_largest(files, by_size=size > LARGE_BYTES)}. "
                "--exclude or .runrigignore leaves out what tasks do not need."
            )
        present = [name for name in _PACKAGE_FILES if os.path.isfile(self._top / name)]
        for name in present:
            if name.encode() not in sent and name not in self._excluded:
                yield f"{name} is ignored, so nodes will not use it. --input {name} sends it."
        if not present:
            above = (folder / name for folder in self._above for name in _PACKAGE_FILES)
            if found := next(filter(os.path.isfile, above), None):
                yield f"Only this folder is sent. To use {found}, run from the folder that has it."

    def _rules_in(self, folder: str) -> Rules:
        if folder not in self._joined:
            ours, gits = self._rules[folder.rpartition("/")[0]] if folder else self._inherited()
            skip = len(folder) + 1 if folder else 0
            ours = _read(os.path.join(self._top, folder, ".runrigignore"), "", skip) + ours
            gits = _read(os.path.join(self._top, folder, ".gitignore"), "", skip) + gits
            self._rules[folder], self._joined[folder] = (ours, gits), self._first + ours + gits
        return self._joined[folder]

    def _inherited(self) -> tuple[Rules, Rules]:
        """Read the files above the project in its repository, and that repository's own list."""

        def read(folder: Path, name: str) -> Rules:
            before = "".join(f"{part}/" for part in self._top.relative_to(folder).parts)
            return _read(str(folder / name), before, 0)

        ours, gits = (
            [rule for folder in self._above for rule in read(folder, name)]
            for name in (".runrigignore", ".gitignore")
        )
        return ours, gits + read([self._top, *self._above][-1], ".git/info/exclude")


def _up_to_repository(top: Path) -> list[Path]:
    """List the folders above this one, as far as the top of the git repository that it is in."""
    folders = [top, *top.parents]
    for depth, folder in enumerate(folders):
        if os.path.exists(folder / ".git"):
            return folders[1 : depth + 1]
    return []


def _plain(pattern: str) -> str:
    """A shell completes a name as ./data, which git would take to match nothing."""
    return pattern[1:] if pattern.startswith("./") else pattern


def _read(path: str, before: str, skip: int) -> Rules:
    try:
        with open(path, "rb") as file:
            data = file.read()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return []
    except OSError as error:  # To go on would send what it names.
        raise BadInput(f"--ship cannot read {path}: {error.strerror}") from None
    wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))  # PowerShell's `>` writes UTF-16.
    text = data.decode("utf-16", "replace") if wide else data.decode("utf-8-sig", "surrogateescape")
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    lines = [line for line in lines if line and not line.startswith("#")]
    return [(before, skip, Patterns(lines))] if lines else []


def _largest(files: Sequence[Entry], by_size: bool) -> str:
    parts: Counter[bytes] = Counter()
    for each in files:
        parts[b"".join(each.path.partition(b"/")[:2])] += each.size if by_size else 1
    return ", ".join(
        f"{display_path(name)} ({format_size(amount) if by_size else plural(amount, 'file')})"
        for name, amount in parts.most_common(3)
        if amount * 10 >= max(parts.values())
    )
