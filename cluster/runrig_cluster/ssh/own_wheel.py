"""Packs the running copy of Runrig as a wheel, since no index need have this very version."""

import hashlib
import io
import zipfile
from collections.abc import Iterator
from importlib import metadata, resources
from pathlib import Path
from typing import NamedTuple

_PARTS = "agent census cluster feeder gateway monitor orchestrator scheduler shared slurm"
_WHEEL = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


class Wheel(NamedTuple):
    name: str
    build: str  # It differs between two copies of one version that differ.
    data: bytes


def pack() -> Wheel:
    own, packed = metadata.distribution("runrig"), io.BytesIO()
    info, files = f"runrig-{own.version}.dist-info", dict(_files())
    for name in ("METADATA", "entry_points.txt"):
        files[f"{info}/{name}"] = (own.read_text(name) or "").encode()
    files[f"{info}/WHEEL"] = _WHEEL
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"]).encode()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    build = f"{own.version}-{hashlib.sha256(packed.getvalue()).hexdigest()[:12]}"
    return Wheel(f"runrig-{own.version}-py3-none-any.whl", build, packed.getvalue())


def _files() -> Iterator[tuple[str, bytes]]:
    for package in ("runrig", *(f"runrig_{part}" for part in _PARTS.split())):
        folder = Path(str(resources.files(package)))
        for path in sorted(folder.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                yield path.relative_to(folder.parent).as_posix(), path.read_bytes()
