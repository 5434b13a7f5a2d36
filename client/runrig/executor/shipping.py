"""Decides where the workers of `Executor(ship=True)` or `Executor(image=...)` get packages."""

import json
import os
import platform
import sys
from collections.abc import Sequence
from pathlib import Path

from runrig.arguments import current_folder
from runrig.executor.link import notice
from runrig.executor.pickling.installed import Installed
from runrig.executor.worker import packages
from runrig.executor.worker.importer import PACKAGES
from runrig.executor.worker.software import SOFTWARE, Software
from runrig.files.inputs import Inputs
from runrig.files.project import is_home_or_root
from runrig_shared.errors import BadInput
from runrig_shared.files import environment
from runrig_shared.job.spec import JobSpec

VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
PROJECT_FILES = (
    *(environment.LOCK, environment.PYPROJECT, environment.REQUIREMENTS),
    *(*environment.CONDA, "setup.py"),
)


class Shipment:
    """The project, if there is one, and the inputs. Making it checks them."""

    def __init__(
        self, spec: JobSpec, paths: Sequence[str], excluded: Sequence[str], python: str | None
    ) -> None:
        self._paths, self._excluded, self._python = paths, excluded, python
        self._ship, self._image = spec.files.ship, spec.execution.image
        self._folder = current_folder() if paths or self._ship else ""
        self.project = self._find_project() if self._ship else None
        if excluded and not self.project:
            raise BadInput(
                f"exclude is for a project, and {self._folder} is none, so it is not sent. A "
                "project has a pyproject.toml, a requirements.txt or an environment.yml"
            )
        self.has_software = bool(self._ship or self._image)
        self._builds = self._ship and not self._image
        self.inputs: Inputs | None = None
        self._sources: tuple[str, ...] = ()
        self.find_files()

    def find_files(self) -> None:
        if self.project:
            self.inputs = Inputs(self._paths, (), 0, None, self._excluded, self.project)
        elif self._paths:
            moved = current_folder() != self._folder
            self.inputs = Inputs(self._paths, (), 0, None, base=self._folder if moved else "")
        if self.inputs and self._builds:
            self._sources = self.inputs.sources()

    def files(self, installed: Installed) -> dict[str, bytes]:
        """Return what the worker and the build of its environment read, by name."""
        source = environment.in_words(self._sources).replace("its own package", "the project")
        software = Software(f"the image {self._image}" if self._image else source, self.project)
        files = {SOFTWARE: json.dumps(software).encode(), PACKAGES: installed.listing()}
        if self._builds:
            python = self._python or f"{platform.python_implementation().lower()}@{VERSION}"
            files[environment.CLIENTS_PYTHON] = os.fsencode(f"{VERSION} {python}\n")
            if not {environment.LOCK, *environment.CONDA}.intersection(self._sources):
                files[environment.CLIENTS_VERSIONS] = packages.pins(installed.packages).encode()
        return files

    def _find_project(self) -> str | None:
        here = Path(os.path.realpath(self._folder))
        found = next((name for name in PROJECT_FILES if (here / name).is_file()), None)
        if found and is_home_or_root(here):
            notice(f"{here} is not sent as a project, so the workers do not use its {found}.")
            return None
        return str(here) if found else None
