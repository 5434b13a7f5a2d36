"""A cluster's state as one zip file, which restores to SQLite or to PostgreSQL alike."""

import contextlib
import io
import json
import os
import shutil
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgpack
import pydantic
import sqlalchemy as sa

from runrig_cluster.admin import later_output, object_store
from runrig_cluster.admin.stores import STORES
from runrig_cluster.settings import Settings
from runrig_gateway.files.disk import listed
from runrig_gateway.files.secret_store import SecretStore
from runrig_gateway.files.store import FileStore, digests_in
from runrig_shared.errors import BadInput, Refused
from runrig_shared.files.private_files import sync_folder
from runrig_shared.home import Home
from runrig_shared.messaging.codec import pack
from runrig_shared.service.database import SqlStore, migrations
from runrig_shared.service.database.sql_store import format_of

FORMAT = 1
ROWS_AT_ONCE = 200

_FILES = ("cluster.json", "owner.json", "agent/node.json", "tls", "output")
# What zipfile raises for a file that is damaged, encrypted or packed in an unknown way, and what
# a missing or malformed manifest raises.
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, ValueError)


class _Manifest(pydantic.BaseModel):
    format: int
    stores: dict[str, str]


def make(home: Home, target: Path) -> None:
    """Write a backup, even of a running cluster. Output is copied last, so no result lacks any."""
    if target.exists() and not target.is_file():  # It would be replaced, and not written to.
        raise BadInput(f"{target} is not a regular file: give the name of a file for the backup")
    settings, draft = Settings.require(home), target.with_name(f".{target.name}.part")
    store, flags = object_store.file_store(home), os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    try:
        with store.backup.held(), open(os.open(draft, flags, 0o600), "wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                formats = {name: _dump(name, settings, home, archive) for name in STORES}
                for path in _files(home, store):
                    with contextlib.suppress(FileNotFoundError):  # It may have just expired.
                        name = f"files/{path.relative_to(home.path)}"
                        # Tasks' files are large, and mostly compressed already.
                        stored = path.is_relative_to(store.content)
                        archive.write(path, name, zipfile.ZIP_STORED if stored else None)
                _add_objects(store, home, archive)
                archive.writestr("manifest.json", json.dumps({"format": FORMAT, "stores": formats}))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
        sync_folder(target.absolute().parent)
    finally:
        draft.unlink(missing_ok=True)


def restore(home: Home, source: Path, database: str | None, force: bool) -> Path | None:
    """Restore into a home whose cluster is down. Return where its old state was put, if any."""
    archive, formats = _open_checked(source)
    with archive, contextlib.ExitStack() as stack:
        before = Settings.load(home)
        where = Settings(owner="", database=database or (before and before.database) or None)
        aside = None
        if before:
            if not force:
                raise BadInput(f"{home.path} has a cluster: add --force to replace it")
            aside = _put_aside(home)
        stores = {name: kind(where.store(home, name)) for name, kind in STORES.items()}
        for store in stores.values():
            stack.callback(store.close)
            _empty(store, force)
        for name, store in stores.items():
            if name not in formats:
                _load(store, store.FORMAT, io.BytesIO())
                continue
            with archive.open(f"stores/{name}") as rows:
                _load(store, formats[name], rows)
        for member in archive.infolist():
            if member.filename.startswith("files/"):
                _extract(archive, member, home)
        later_output.delete(stores["orchestrator"], home.output)
        settings = Settings.require(home)
        settings.database = where.database
        settings.save(home)
        os.sync()
    return aside


def _files(home: Home, store: FileStore) -> Iterator[Path]:
    """Stored files are listed last, so that no checkpoint lacks any. Partial uploads are left.

    So are jobs' secrets, since a backup is copied about and kept for long.
    """
    skipped = (store.content, store.partial, store.records.folder, SecretStore(home.output).folder)
    for name in _FILES:
        yield from _walk(home.path / name, skipped)
    yield from _walk(store.content)


def _add_objects(store: FileStore, home: Home, archive: zipfile.ZipFile) -> None:
    """Add the files that are only in the bucket, so that a backup needs no store to be restored.

    This comes after the disk's files, since a file moves only from there to the bucket.
    """
    added = set(archive.namelist())
    for each in digests_in(store.records.stored):
        if (name := f"files/{os.path.relpath(store.path(each.name), home.path)}") not in added:
            with contextlib.suppress(Refused), store.open(each.name, None) as source:
                first = source.read(1)  # A lost object must leave no empty file.
                with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as copy:
                    copy.write(first)
                    shutil.copyfileobj(source, copy, 1 << 20)


def _walk(path: Path, skipped: tuple[Path, ...] = ()) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir() and path not in skipped:
        for each in listed(path):
            yield from _walk(Path(each.path), skipped)


def _dump(name: str, settings: Settings, home: Home, archive: zipfile.ZipFile) -> str | None:
    store = STORES[name](settings.store(home, name))
    with contextlib.closing(store), store.raising_store_errors(), store.backend.read_only() as sql:
        with archive.open(f"stores/{name}", "w", force_zip64=True) as out:
            for table in _tables(sql).values():
                found = sql.execute(table.select().execution_options(yield_per=ROWS_AT_ONCE))
                for rows in found.partitions():
                    out.write(pack((table.name, list(found.keys()), list(map(tuple, rows)))))
        return format_of(sql)


def _tables(sql: sa.Connection) -> dict[str, sa.Table]:
    """The tables that the database really has, which may be those of an older Runrig."""
    schema = sa.MetaData()
    schema.reflect(sql)
    return {name: table for name, table in schema.tables.items() if name != "alembic_version"}


def _open_checked(source: Path) -> tuple[zipfile.ZipFile, dict[str, str]]:
    """Check the whole backup before anything is changed. Also return each store's format."""
    if not source.is_file():  # A zip file is read from its end, and a device may have none.
        raise BadInput(f"{source} is not a regular file, so it cannot be restored")
    try:
        with zipfile.ZipFile(source) as archive:
            manifest = _Manifest.model_validate_json(archive.read("manifest.json"))
            for name in ("files/cluster.json", *(f"stores/{each}" for each in manifest.stores)):
                archive.getinfo(name)
            if broken := archive.testzip():
                raise BadInput(f"{source} is damaged, at {broken}")
    except _UNREADABLE:
        raise BadInput(f"{source} is not a whole backup of a Runrig cluster") from None
    known = manifest.format <= FORMAT and all(
        name in STORES and migrations.is_known(STORES[name].migrations(), version)
        for name, version in manifest.stores.items()
    )
    if not known:
        raise BadInput(f"{source} is from a newer Runrig: upgrade this one")
    return zipfile.ZipFile(source), manifest.stores


def _put_aside(home: Home) -> Path:
    aside = home.path / f"before-restore-{int(time.time())}"
    aside.mkdir(mode=0o700)
    for name in ("state", "output", "tls", "agent", "broker", "cluster.json", "owner.json"):
        if (home.path / name).exists():
            (home.path / name).rename(aside / name)
    return aside


def _empty(store: SqlStore, force: bool) -> None:
    if not store.acquire():
        raise BadInput(f"{store.backend.name} is in use by a running {store.SERVICE}")
    with store.raising_store_errors():
        if store.fact("epoch") and not force:
            raise BadInput(f"{store.backend.name} holds a cluster: add --force to delete it")
        store.SCHEMA.drop_all(store.sql)  # This is rolled back unless the backup loads whole.


def _load(store: SqlStore, version: str, rows: IO[bytes]) -> None:
    with store.raising_store_errors():
        migrations.upgrade(store.sql, store.migrations(), version)
        tables = _tables(store.sql)
        for name, columns, batch in msgpack.Unpacker(rows, max_buffer_size=1 << 30):
            store.sql.execute(
                tables[name].insert(), [dict(zip(columns, row, strict=True)) for row in batch]
            )
        migrations.upgrade(store.sql, store.migrations())
        store.after_restore(time.time())
    store.commit()


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, home: Home) -> None:
    path = home.path / member.filename.removeprefix("files/")
    if not path.resolve().is_relative_to(home.path.resolve()):
        raise BadInput(f"the backup names a file outside the home: {member.filename}")
    path.parent.mkdir(mode=0o711, parents=True, exist_ok=True)
    with archive.open(member) as data, open(path, "wb") as file:
        path.chmod(0o600)
        shutil.copyfileobj(data, file)
