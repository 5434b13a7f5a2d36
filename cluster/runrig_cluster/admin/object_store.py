"""`runrig up --files`: chooses where files' contents are kept, having checked that it works."""

import contextlib
import importlib.util
import io
import os
import re
import secrets
import shutil
from collections.abc import Callable
from urllib.parse import urlsplit

from runrig_cluster.process import processes
from runrig_gateway.files import disk
from runrig_gateway.files.s3 import mover, records
from runrig_gateway.files.s3.bucket import Bucket, BucketSettings
from runrig_gateway.files.store import FileStore, digests_in
from runrig_shared.errors import BadInput, Refused
from runrig_shared.home import Home
from runrig_shared.net import certificates

LOCAL = "local"

_URL = re.compile(r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/[A-Za-z0-9_-][A-Za-z0-9._-]*)*")
_REMEMBERED = (
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE"),
    ("AWS_REGION", "AWS_DEFAULT_REGION"),
    ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"),
    ("AWS_CA_BUNDLE",),
)


def file_store(home: Home) -> FileStore:
    settings = BucketSettings.load(home.bucket)
    return FileStore(home.output, Bucket(settings) if settings else None)


def choose(home: Home, where: str, notify: Callable[[str], None]) -> bool:
    """Return True if a running cluster must restart."""
    before = BucketSettings.load(home.bucket)
    if where == LOCAL:
        if before:
            _bring_back(home, notify)
        return False
    if not _URL.fullmatch(url := where.rstrip("/")):
        raise BadInput(f"--files takes local, or a URL such as s3://bucket/prefix; not {where!r}")
    if importlib.util.find_spec("boto3") is None:
        raise BadInput("an object store needs Runrig's extra `s3`: install Runrig with it")
    settings = BucketSettings(url, _variables(before.variables if before else {}))
    if settings == before:
        return False
    _check(bucket := Bucket(settings), FileStore(home.output))
    endpoint = urlsplit(bucket.endpoint)
    if endpoint.scheme == "http" and not certificates.is_loopback(endpoint.hostname or ""):
        notify("That store is reached with no TLS: use https:// unless the network is private.")
    settings.save(home.bucket)
    if any(digests_in(FileStore(home.output).content)):
        notify(f"The files in this home will move to {url} while the cluster runs.")
    return True


def _variables(remembered: dict[str, str]) -> dict[str, str]:
    """One that is set replaces the others of its kind, and one that is empty is forgotten."""
    variables: dict[str, str] = {}
    for kind in _REMEMBERED:
        source = os.environ if any(name in os.environ for name in kind) else remembered
        variables |= {name: source[name] for name in kind if source.get(name)}
    if "AWS_CA_BUNDLE" in variables:
        variables["AWS_CA_BUNDLE"] = os.path.abspath(variables["AWS_CA_BUNDLE"])
    return variables


def _check(bucket: Bucket, store: FileStore) -> None:
    """Try each right that the gateway needs, and look for a file that is stored already."""
    key = f"check.{secrets.token_hex(8)}"
    try:
        bucket.put(key, io.BytesIO(b"check"))
        bucket.size(key)
        bucket.etag_of_part(key, bucket.begin_upload(key), 1)
        bucket.abort_uploads(key)
        bucket.delete(key)
    except (OSError, ValueError) as error:
        raise BadInput(
            f"{error}. The bucket must exist. AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY say where its store is, and who you are there"
        ) from None
    if stored := next(digests_in(store.records.stored), None):
        try:
            bucket.get(records.read(stored.path).key).close()
        except FileNotFoundError:
            raise BadInput(
                f"this cluster's files are not in {bucket.url}. Copy its objects there first, or "
                "bring them home: `runrig down`, then `runrig up --files local`"
            ) from None


def _bring_back(home: Home, notify: Callable[[str], None]) -> None:
    if processes.running(home).keys() - set(processes.BROKER_PROCESSES):
        raise BadInput("files cannot move back while the cluster runs: `runrig down` first")
    store = file_store(home)
    assert store.bucket
    notify(f"Moving the files back from {store.bucket.url}.")
    try:
        for each in digests_in(store.records.stored):
            try:
                store.copy_to_disk(each.name)
            except Refused as refusal:
                notify(f"Left out: {refusal}.")
        disk.flush_all(home.path)
        for each in (*digests_in(store.records.stored), *disk.listed(store.records.uploading)):
            store.records.discard(each.path)
        for each in disk.listed(store.records.unwanted):
            mover.delete(store.bucket, each.path)
    except OSError as error:
        raise BadInput(f"{error}. Nothing is lost: run this again once that is mended") from None
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(store.records.folder)
    home.bucket.unlink()
