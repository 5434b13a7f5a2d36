"""Each Python in a project's environment loads this as it starts, to find the task's own copy."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

ROOT = os.path.realpath(os.environ.get("RUNRIG_PROJECT", "."))
BUILT = os.path.join(sys.prefix, "runrig-built")


class ProjectFinder:
    """It is asked last, so it shadows nothing, as a folder on `sys.path` could."""

    @staticmethod
    def find_spec(name: str, path: list[str] | None, target: object = None) -> ModuleSpec | None:
        """Find a package that was never installed, or a module that only the build wrote."""
        tops = [ROOT, os.path.join(ROOT, "src")]
        if path is None and (found := PathFinder.find_spec(name, tops)):
            return found
        own = (each for each in path or [*tops, *sys.path] if f"{each}/".startswith(f"{ROOT}/"))
        found = PathFinder.find_spec(name, [BUILT + each[len(ROOT) :] for each in own])
        return found if found and found.origin else None


def install() -> None:
    sys.meta_path.append(ProjectFinder)  # type: ignore[arg-type]
