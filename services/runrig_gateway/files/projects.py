"""Looks into a shipped project, to tell the nodes what to build for it."""

from collections.abc import Callable

from runrig_shared.files import environment, manifest
from runrig_shared.files.manifest import Entry
from runrig_shared.job.spec import JobSpec


def with_environment(spec: JobSpec, read: Callable[[str], bytes]) -> JobSpec:
    """This blocks. `read` gives the content of a file, by its digest."""

    def content(entry: Entry) -> bytes:
        return read(entry.digest)

    if spec.execution.image:  # The image has the packages.
        return spec
    assert spec.files.inputs
    files = {each.path: each for each in manifest.decode(read(spec.files.inputs)).entries}
    sources = environment.sources(files, content)
    # Many systems have only a python3, and even an empty environment has a python.
    if not (sources or spec.tasks.function or spec.execution.command[0] == "python"):
        return spec
    return spec.replace(install_from=sources, environment=environment.digest(files, content))
