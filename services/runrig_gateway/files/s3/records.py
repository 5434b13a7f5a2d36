"""Notes each object that the gateway makes, so that it deletes all of its own and no other.

    files/1/s3/uploading/NAME    an object that is being made
    files/1/s3/stored/ab/DIGEST  the object that holds a file; its time is that of the last claim
    files/1/s3/unwanted/KEY      an object that is yet to be deleted

A record is only ever renamed, so a crash leaves it in one of these. No key is used twice, so a late
deletion cannot hit a later upload of the same file. Every method blocks.
"""

import contextlib
import json
import os
import secrets
from pathlib import Path
from typing import NamedTuple

from runrig_gateway.files.disk import listed, make_folders
from runrig_shared.files.private_files import write_small


class Record(NamedTuple):
    key: str
    size: int
    upload: str = ""  # the store's id for an upload in parts

    @classmethod
    def new(cls, digest: str, size: int) -> "Record":
        return cls(f"{digest}.{secrets.token_hex(8)}", size)


def read(path: str | Path) -> Record:
    try:
        return Record(*json.loads(Path(path).read_bytes()))
    except (ValueError, TypeError):  # A loss of power came before its flush.
        Path(path).unlink(missing_ok=True)
        raise FileNotFoundError(path) from None


class Records:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.uploading, self.stored = folder / "uploading", folder / "stored"
        self.unwanted = folder / "unwanted"

    def path(self, digest: str) -> str:
        return f"{self.stored}/{digest[:2]}/{digest}"

    def begin(self, name: str, record: Record) -> Path:
        make_folders(self.uploading, self.stored, self.unwanted)
        write_small(str(path := self.uploading / name), json.dumps(record).encode())
        return path

    def discard(self, path: str | Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            key = read(path).key
            make_folders(self.unwanted)
            os.replace(path, self.unwanted / key)

    def discard_abandoned(self, old: float) -> None:
        for each in listed(self.uploading):
            with contextlib.suppress(FileNotFoundError):
                if each.stat().st_mtime < old:
                    self.discard(each.path)
