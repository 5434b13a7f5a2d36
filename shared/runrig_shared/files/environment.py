"""Works out from a shipped project's files where its packages come from, and what decides them."""

import posixpath
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from runrig_shared.errors import BadInput
from runrig_shared.files import manifest
from runrig_shared.files.manifest import Entry, display_path

Files = Mapping[bytes, Entry]  # A project's entries, by path.
Read = Callable[[Entry], bytes]

LOCK, PYPROJECT, REQUIREMENTS = "uv.lock", "pyproject.toml", "requirements.txt"
CONDA = ("environment.yml", "environment.yaml")
ITSELF = "."  # The project is a package, and is installed with what it depends on.

# An Executor sends its own files in this folder. Two of them say which Python its workers need, and
# which versions of packages its client has. The agent's build.sh reads those.
WORKER = ".runrig-worker"
CLIENTS_PYTHON, CLIENTS_VERSIONS = "python.txt", "versions.txt"

_AT_THE_TOP = (
    *(LOCK, REQUIREMENTS, *CONDA, "uv.toml", ".python-version"),
    *(f"{WORKER}/{CLIENTS_PYTHON}", f"{WORKER}/{CLIENTS_VERSIONS}"),
)
_OF_A_PACKAGE = (b"pyproject.toml", b"setup.cfg", b"setup.py")
# A package with one of these runs steps of its own as it is built.
_BUILD_SCRIPTS = (
    *(b"setup.py", b"hatch_build.py", b"pdm_build.py"),
    *(b"CMakeLists.txt", b"Cargo.toml", b"meson.build"),
)
_BUILD_SETTINGS = re.compile(rb"ext-modules|hooks\.(cython|protobuf)|poetry\.build")
_COMPILED = re.compile(
    rb"\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inc|inl|f|f77|f90|f95|f03"
    rb"|pyf|pxd|pxi|pyx|rs|i|proto|cmake)\Z"
    rb"|(\A|/)(CMakeLists\.txt|Cargo\.(toml|lock)|meson\.build)\Z",
    re.I,
)
_LISTS, _ARCHIVES = (b".txt", b".in"), (b".whl", b".tar.gz", b".zip")
_WORD = re.compile(rb"(?:-[rc](?=[\w.]))?([\w./+-]+)")
_INCLUDED = re.compile(rb"(?:-[rc]|--requirement|--constraint)[ \t=]*([\w./+-]+)")
_OUTSIDE = re.compile(rb"^[ \t-]*(?:(?:e|r|c|editable|requirement)[ =]+)?(\.\.(?:/\S*)?)\s*$", re.M)
_LONGEST_TEXT = 1 << 20


def sources(files: Files, read: Read) -> tuple[str, ...]:
    """Name what the packages are installed from. Refuse what is sure to fail on a node."""

    def has(name: str) -> bool:
        return name.encode() in files

    for name in filter(has, (REQUIREMENTS, *CONDA)):
        if found := _OUTSIDE.search(_text(files, name.encode(), read)):
            raise _not_sent(name, found[1].decode(errors="replace"))
    if not has(LOCK) and (conda := next(filter(has, CONDA), None)):
        return (conda,)
    table = _pyproject(files, read) if has(PYPROJECT) else {}
    if has(LOCK):
        if not has(PYPROJECT):
            raise BadInput(f"{LOCK} is sent without {PYPROJECT}: send both, or exclude the lock")
        return (LOCK,)
    is_package = "build-system" in table or has("setup.py")
    is_project = "project" in table or bool(_under(table, "tool", "uv", "workspace"))
    if is_project and not has(REQUIREMENTS) and not has("setup.py"):
        return (PYPROJECT,)
    own = (ITSELF,) if is_package else (PYPROJECT,) if "project" in table else ()
    return (*own, REQUIREMENTS) if has(REQUIREMENTS) else own


def in_words(names: tuple[str, ...]) -> str:
    return " and ".join("its own package" if name == ITSELF else name for name in names)


def digest(files: Files, read: Read) -> str:
    """Hash the files that an installer goes by. An edit to any other file builds nothing."""
    return manifest.digest_of(manifest.encode(files[path] for path in _deciding(files, read)))


def _deciding(files: Files, read: Read) -> set[bytes]:
    found = {name.encode() for name in _AT_THE_TOP} & files.keys()
    compiling = []
    for path in [each for each in files if each.endswith(_OF_A_PACKAGE)]:
        name = posixpath.basename(path)
        folder = path.removesuffix(name)
        # Beside an __init__.py, a setup.py is only a module that has that name.
        is_module = name == b"setup.py" and folder and folder + b"__init__.py" in files
        if name in _OF_A_PACKAGE and not is_module:
            scripts = {folder + each for each in _BUILD_SCRIPTS if folder + each in files}
            found |= {path, *scripts}
            if scripts or _BUILD_SETTINGS.search(_text(files, path, read)):
                compiling.append(folder)
    unread = list(found)
    while unread:
        path = unread.pop()
        new = set(_named_in(files, path, read)) - found
        found |= new
        unread += new
    if under := tuple(compiling):
        found.update(path for path in files if path.startswith(under) and _COMPILED.search(path))
    return {path for path in found if files[path].kind != "folder"}


def _named_in(files: Files, path: bytes, read: Read) -> Iterator[bytes]:
    """Yield the lists of requirements and the archives that a file names, in whatever syntax."""
    if files[path].kind == "link":
        if (target := _beside(path, files[path].target)) in files:
            yield target
        return
    if path.endswith((LOCK.encode(), *_ARCHIVES)):
        return
    text = _text(files, path, read)
    words = set(_WORD.findall(text))
    # In a list of requirements, -r and -c name a file that may have any ending.
    included = (
        set() if path.endswith((*_OF_A_PACKAGE, *_BUILD_SCRIPTS)) else set(_INCLUDED.findall(text))
    )
    for word in words:
        if (entry := files.get(named := _beside(path, word))) is None:
            continue
        if entry.kind == "folder":  # It may be for --find-links, or be joined to a name in code.
            inside = named + b"/"
            for each in (e for e in files if e.startswith(inside)):
                is_named = each.endswith(_LISTS) and posixpath.basename(each) in words
                if is_named or each.endswith(b".whl"):
                    yield each
        elif word in included or named.endswith(_LISTS + _ARCHIVES):
            yield named


def _beside(path: bytes, relative: bytes) -> bytes:
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), relative))


def _text(files: Files, path: bytes, read: Read) -> bytes:
    entry: Entry | None = files[path]
    if entry and entry.kind == "link":
        entry = files.get(_beside(path, entry.target))
    if not entry or entry.kind != "file" or entry.size > _LONGEST_TEXT:
        return b""
    data = read(entry)
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):  # PowerShell's `pip freeze >` writes UTF-16.
        return data.decode("utf-16", errors="replace").encode()
    return data.removeprefix(b"\xef\xbb\xbf")


def _pyproject(files: Files, read: Read) -> dict[str, Any]:
    try:
        table = tomllib.loads(_text(files, PYPROJECT.encode(), read).decode())
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{PYPROJECT} is not valid TOML: {error}") from None
    for source in _under(table, "tool", "uv", "sources").values():
        path = source.get("path") if isinstance(source, dict) else None
        if isinstance(path, str) and not path.startswith("/"):
            inside = posixpath.normpath(path).encode()
            if inside != b"." and not any(
                e == inside or e.startswith(inside + b"/") for e in files
            ):
                raise _not_sent(PYPROJECT, path)
    return table


def _under(table: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


def _not_sent(file: str, path: str) -> BadInput:
    fix = "move it inside" if path.startswith("..") else "add it with --input"
    shown = display_path(path[:200].encode())
    return BadInput(f"{file} depends on {shown}, which is not among the project's files: {fix}")
