"""Each Python in a project's environment loads this as it starts, to find the task's own copy."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

ROOT = os.path.realpath(os.environ.get("RUNRIG_PROJECT", "."))
BUILT = os.path.join(sys.prefix, "runrig-built")


class BuiltModules:
    """Finds a module that the build wrote among the project's sources, if all else has failed."""

    @staticmethod
    def find_spec(name: str, path: list[str] | None, target: object = None) -> ModuleSpec | None:
        own = (each for each in path or sys.path if f"{each}/".startswith(f"{ROOT}/"))
        found = PathFinder.find_spec(name, [BUILT + each[len(ROOT) :] for each in own])
        return found if found and found.origin else None


def install() -> None:
    """A project that no installer was asked to install can still be imported, in either layout."""
    folders = (ROOT, os.path.join(ROOT, "src"))
    sys.path.extend(each for each in folders if each not in sys.path and os.path.isdir(each))
    if os.path.isdir(BUILT):
        sys.meta_path.append(BuiltModules)  # type: ignore[arg-type]
