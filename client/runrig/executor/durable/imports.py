"""Follows imports through the client's own modules, to the installed packages behind them."""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.machinery import PathFinder
from itertools import chain
from typing import NamedTuple

from runrig.executor.durable import code
from runrig.executor.durable.code import Code, Reach
from runrig.executor.pickling.installed import Installed
from runrig.executor.pickling.local_modules import NEVER_SENT, LocalModules, is_local
from runrig.executor.worker.packages import normalized

_REQUIREMENT = re.compile(r"[\w.-]+")


class Imports(NamedTuple):
    reach: Reach  # With that of the modules. Its own `modules` are absolute, and of every kind.
    local: dict[str, bytes]  # The digest of each of the client's own.


def follow(modules: LocalModules, reach: Reach) -> Imports:
    """A worker imports only these, so an edit to any other module cannot change a result."""
    names, local, wanted = set[str](), {}, [reach]
    for each in wanted:
        for name in set(chain.from_iterable(map(_lineage, _expanded(modules, each)))) - names:
            names.add(name)
            if (module := modules.sources.get(name)) and module.file:
                package = name if module.is_package else name.rpartition(".")[0]
                local[name], inner = _describe(module.source, package)
                wanted.append(inner)
            elif file := _unsent_file(modules, name):
                with contextlib.suppress(OSError), open(file, "rb") as opened:
                    local[name] = hashlib.file_digest(opened, "sha256").digest()
    return Imports(reach.joined(*wanted)._replace(modules=frozenset(names)), local)


def _expanded(modules: LocalModules, reach: Reach) -> Iterator[str]:
    if reach.any_module or any(name.startswith(".") for name in reach.modules):
        yield from modules.sources
    for name in reach.modules:
        if name.endswith(".*"):
            yield from (each for each in modules.sources if each.startswith(name[:-1]))
        elif not name.startswith("."):
            yield name


def _lineage(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition(".")[0]


@lru_cache(maxsize=4096)
def _describe(source: bytes, package: str) -> Code:
    try:
        with warnings.catch_warnings(action="ignore"):
            digest, reach = code.describe(
                compile(source, "", "exec", dont_inherit=True, optimize=0)
            )
        names = frozenset(importlib.util.resolve_name(name, package) for name in reach.modules)
    except (SyntaxError, ValueError, ImportError):
        return Code(code.digest_of(source), Reach(any_module=True))
    return Code(digest, reach._replace(modules=names))


def _unsent_file(modules: LocalModules, name: str) -> str | None:
    """Find a compiled module of the client's own, which a worker reads from the same path."""
    package, top = name.rpartition(".")[0], name.partition(".")[0]
    if top in sys.stdlib_module_names or NEVER_SENT.fullmatch(top):
        return None
    if package and package not in modules.sources:
        return None
    file = getattr(sys.modules.get(name), "__file__", None)
    folders = [os.path.dirname(modules.sources[package].file)] if package else None
    if file is None and (spec := PathFinder.find_spec(name.rpartition(".")[2], folders)):
        file = spec.origin
    return file if isinstance(file, str) and is_local(file) else None


def packages(installed: Installed, modules: Iterable[str]) -> dict[str, str]:
    """Return the version of each package that has one of these modules, or that those require."""
    tops = {name.partition(".")[0] for name in modules}
    tops = {name for name in tops if not NEVER_SENT.fullmatch(name)}
    wanted = [name for name, each in installed.packages.items() if tops.intersection(each.modules)]
    versions: dict[str, str] = {}
    for name in wanted:
        if name not in versions and (package := installed.packages.get(name)):
            requirements, files = _metadata(name, package.version)
            # One that is not from an index may be installed again, changed, under its old version.
            is_indexed = "==" in package.requirement
            versions[name] = package.version if is_indexed else f"{package.version} {files}"
            wanted += requirements
    return versions


@lru_cache(maxsize=4096)
def _metadata(name: str, version: str) -> tuple[list[str], str]:
    """Return what a package requires, and a digest of its files. `version` only keys the cache."""
    try:
        found = importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError:
        return [], ""
    needed = (each for each in found.requires or () if "extra" not in each.partition(";")[2])
    names = [normalized(match[0]) for each in needed if (match := _REQUIREMENT.match(each))]
    files = [
        row for row in (found.read_text("RECORD") or "").splitlines() if ".dist-info/" not in row
    ]
    return names, code.digest_of(sorted(files)).hex()
