"""Keeps each file that the user has edited, when outputs would be fetched over it."""

import itertools
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from email.utils import parsedate_to_datetime

from runrig.api.connection import Api
from runrig_shared.answers.job_details import JobDetails
from runrig_shared.errors import Refused
from runrig_shared.files import manifest
from runrig_shared.files.manifest import Entry
from runrig_shared.files.trees.reading import hash_file
from runrig_shared.files.trees.root import Folder, Root, is_folder

TICK = 0.01  # A file's times come from a clock that lags by up to this much.
DATE_LAG = 2.0  # The gateway's Date header lags by up to this much.


def submitted_at(api: Api, job: JobDetails) -> float:
    """Return when a job, or the first that it retries, was submitted, by this machine's clock."""
    try:
        while job.retry_of:
            job = api.job(job.retry_of)
    except Refused:  # It is no longer kept, so any file may be later.
        return 0.0
    with api.connection.open("GET", f"/jobs/{job.id}") as response:
        response.read()
    ahead = parsedate_to_datetime(response.headers["Date"]).timestamp() - time.time()
    return job.submitted - (ahead + DATE_LAG if ahead > 0 else TICK)


class Edits:
    def __init__(
        self, since: float, inputs: Iterable[Entry], in_place: bool, tell: Callable[[str], None]
    ) -> None:
        """`in_place` says that the files at the paths of the `inputs` are their originals."""
        self._since, self._in_place, self._tell = since, in_place, tell
        self._inputs = {each.path: each for each in inputs}

    def keep(self, folder: Folder, name: bytes, new: Entry) -> None:
        """Rename a file or a link that `new` is about to replace, if it holds an edit."""
        if not (status := folder.status(name)) or not self._holds_edit(folder, name, status, new):
            return
        suffixes = (b".~%d~" % number for number in itertools.count(1))  # As in cp --backup.
        suffix = next(each for each in suffixes if not folder.status(name + each))
        kept = folder.at(name + suffix)
        os.rename(folder.at(name), kept, src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
        self._tell(
            f"{manifest.display_path(new.path)} has changed here since the job was submitted, "
            f"and that version is kept as {manifest.display_path(new.path + suffix)}."
        )

    def around(self, root: Root, entries: Iterable[Entry], suffix: bytes) -> Iterator[Entry]:
        """Add a suffix to the names at which outputs would displace something of the user's."""
        new_paths = {b"": b""}

        def place(entry: Entry) -> bytes:
            if entry.path not in new_paths:
                above, slash, name = entry.path.rpartition(b"/")
                path = place(Entry(above, "folder")) + slash + name
                if path == entry.path and self._is_taken(root, entry):
                    path += suffix
                    self._tell(
                        f"{manifest.display_path(entry.path)} is left as it is here, and the "
                        f"task's version is in {manifest.display_path(path)}."
                    )
                new_paths[entry.path] = path
            return new_paths[entry.path]

        return (each._replace(path=place(each)) for each in entries)

    def _is_taken(self, root: Root, new: Entry) -> bool:
        try:
            with root.above(new.path) as (folder, name):
                if not (status := folder.status(name)):
                    return False
                if is_folder(status) or new.kind == "folder":
                    return is_folder(status) != (new.kind == "folder")
                return self._holds_edit(folder, name, status, new)
        except FileNotFoundError:
            return False

    def _holds_edit(self, folder: Folder, name: bytes, status: os.stat_result, new: Entry) -> bool:
        sent = self._inputs.get(new.path)
        # The time of the last change also shows a file that was moved here, or copied with -p.
        changed = max(status.st_mtime, status.st_ctime) >= self._since
        if not (changed or (sent and self._in_place)):
            return False
        return not any(is_same(folder, name, status, each) for each in (new, sent) if each)


def is_same(folder: Folder, name: bytes, status: os.stat_result, entry: Entry) -> bool:
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(folder.at(name), dir_fd=folder.fd) == entry.target
    if entry.kind != "file" or status.st_size != entry.size:
        return False
    try:
        with folder.open(name) as file:
            return hash_file(file)[0] == entry.digest
    except OSError:
        return False
