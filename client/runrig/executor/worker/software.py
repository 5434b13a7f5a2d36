"""Sets up a worker whose packages come from a project, an image, or the client's own list."""

import json
import os
import sys
from typing import NamedTuple

from .caller import Caller
from .importer import PACKAGES
from .packages import Installer, Installing, Packages

SOFTWARE = "software.json"


class Software(NamedTuple):
    source: str  # Such as "uv.lock". If it is empty, the worker installs the client's packages.
    project: str | None  # The client's path for the folder that the slot folder is a copy of.


def adopt(home: str, path: list[str], caller: Caller, installing: Installing) -> None:
    """`path` has the client's own folders on `sys.path`."""
    with open(os.path.join(home, SOFTWARE), "rb") as file:
        source, project = Software(*json.load(file))
    with open(os.path.join(home, PACKAGES), "rb") as file:
        listing = file.read()
    packages = Packages(listing, source) if source else Installer(listing, installing)
    caller.importer.on_packages, caller.advice = packages.update, packages.advice
    caller.checks.append(packages.compare)

    def locate(file: str) -> str:
        is_sent = project and f"{file}/".startswith(f"{project}/")
        return os.path.dirname(home) + file[len(project or "") :] if is_sent else file

    caller.importer.locate = locate
    sys.path += [locate(each) for each in path if locate(each) not in (each, *sys.path)]
