"""Lists the packages that this process has installed, and where each came from."""

import contextlib
import importlib.metadata
import json
import os
import re
import sys
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from runrig.executor.pickling.local_modules import is_local
from runrig.executor.worker.packages import Package, normalized

_NAME = re.compile(r"^Name: *([A-Za-z\d][\w.-]*)\s*$", re.MULTILINE | re.ASCII)
_VERSION = re.compile(r"^Version: *(\S+)", re.MULTILINE)
# A line of a RECORD, if it has a module or is in a folder that has one.
_MODULE = re.compile(r"^(\w+)(?:[./][^,\n]*)?\.(?:py|so|pyd),", re.MULTILINE)
_LOGIN = re.compile(r"(?<=://)(?!git@)[^/@]*@")


class Installed:
    def __init__(self) -> None:
        self.packages: dict[str, Package] = {}
        self._state: object = None
        self.refresh()

    def refresh(self) -> bool:
        """Return whether they have changed, as by `%pip install`. This is quick if not."""
        state = [_changed_at(path) for path in sys.path if _is_site(path)]
        if state == self._state:
            return False
        old, self._state, self.packages = self.packages, state, {}
        for name, package in _read():
            self.packages.setdefault(name, package)  # The first on the path is the one imported.
        # A module that was upgraded after it was imported is still the old one.
        changed = (name for name in old if old[name] != self.packages.get(name))
        self.packages |= {name: old[name] for name in changed if _is_imported(old[name])}
        return self.packages != old

    def listing(self) -> bytes:
        return json.dumps(self.packages, sort_keys=True).encode()


def _is_site(path: object) -> bool:
    return isinstance(path, str) and "-packages" in path


def _changed_at(folder: str) -> int:
    try:
        return os.stat(folder).st_mtime_ns
    except OSError:
        return 0


def _is_imported(package: Package) -> bool:
    modules = filter(None, map(sys.modules.get, package.modules))
    return any(vars(each).get("__version__") == package.version for each in modules)


def _read() -> Iterator[tuple[str, Package]]:
    """The standard library's own parsers would take ten times as long."""
    for each in importlib.metadata.distributions():
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # It is damaged.
            text = each.read_text("METADATA") or each.read_text("PKG-INFO") or each.read_text("")
            if (name := _NAME.search(text or "")) and (version := _VERSION.search(text or "")):
                modules = set(_MODULE.findall(each.read_text("RECORD") or ""))
                modules = modules or set((each.read_text("top_level.txt") or "").split())
                key = normalized(name[1])
                source = _source(each, key, version[1])
                yield key, Package(version[1], *source, sorted(modules or [key.replace("-", "_")]))


def _source(found: importlib.metadata.Distribution, name: str, version: str) -> tuple[str, str]:
    """Return the requirement that installs it on a node, and how the client installed it."""
    # Conda records the folder that a package was built in, as if it had been installed from there.
    if (found.read_text("INSTALLER") or "").strip() == "conda":
        return f"{name}=={version}", "with conda"
    if text := found.read_text("direct_url.json"):
        direct = json.loads(text)
        url = _LOGIN.sub("", direct["url"])
        inside = f"#subdirectory={direct['subdirectory']}" if direct.get("subdirectory") else ""
        if vcs := direct.get("vcs_info"):
            return f"{name} @ {vcs['vcs']}+{url}@{vcs['commit_id']}{inside}", f"from {url}"
        if not url.startswith("file:"):
            return f"{name} @ {url}{inside}", f"from {url}"
        return "", f"from {unquote(urlsplit(url).path)}"
    if is_local(folder := os.path.abspath(str(found.locate_file("")))):
        return "", f"from {folder}"
    return f"{name}=={version}", ""
