"""The objects under one prefix of a bucket, through boto3. Every method blocks."""

import contextlib
import errno
import functools
import io
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from runrig_shared.files.private_files import read_record, write_record

if TYPE_CHECKING:
    from botocore.response import StreamingBody
    from types_boto3_s3 import S3Client

FORMAT = 1
URL_LIFETIME = 900
CONNECT_TIMEOUT, READ_TIMEOUT = 5, 20
TRY_AGAIN_AFTER = 0.5
CONNECTIONS = 32
BLOCK = 1 << 20

_NO_SUCH = ("NoSuchKey", "NoSuchUpload", "InvalidPart", "InvalidRange")


@dataclass(frozen=True)
class BucketSettings:
    """`variables` are those of AWS's that were set for `runrig up --files`."""

    url: str
    variables: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def load(cls, path: Path) -> "BucketSettings | None":
        record = read_record(path, FORMAT)
        return cls(**record) if record else None

    def save(self, path: Path) -> None:
        write_record(path, FORMAT, vars(self))


class Unavailable(OSError):
    """The store did not answer, or refused. What it holds is not known to be lost."""


class Bucket:
    """An object, upload or part that the store says it lacks raises `FileNotFoundError`."""

    def __init__(self, settings: BucketSettings) -> None:
        self.url, self._variables = settings.url, settings.variables
        self._name, _, prefix = settings.url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._lock = threading.Lock()
        self.problem = ""  # This is why the latest request failed, if it did.
        self._try_at = 0.0

    @property
    def endpoint(self) -> str:
        with self._request() as client:
            return client.meta.endpoint_url

    def close(self) -> None:
        if "_client" in vars(self):
            self._client.close()

    def put(self, key: str, file: BinaryIO) -> None:
        with self._request() as client:
            client.upload_fileobj(file, **self._at(key))

    def open(
        self, key: str, size: int, if_lost: Callable[[], Exception] = FileNotFoundError
    ) -> BinaryIO:
        return io.BufferedReader(_Reader(self, key, size, if_lost))

    def get(self, key: str, offset: int = 0) -> "StreamingBody":
        with self._request() as client:
            part: dict[str, Any] = {"Range": f"bytes={offset}-"} if offset else {}
            return client.get_object(**self._at(key), **part)["Body"]

    def size(self, key: str) -> int:
        """This uses GET, as the answer to HEAD does not tell a lost object from a lost bucket."""
        with self._request() as client:
            answer = client.get_object(**self._at(key), Range="bytes=0-0")
            answer["Body"].read()
            return int(answer["ContentRange"].partition("/")[2])

    def delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._request() as client:
            client.delete_object(**self._at(key))

    def begin_upload(self, key: str) -> str:
        with self._request() as client:
            return client.create_multipart_upload(**self._at(key))["UploadId"]

    def etag_of_part(self, key: str, upload: str, number: int) -> str | None:
        """SeaweedFS lists the marker's own part too, and each copy of one that was sent again."""
        with self._request() as client:
            answer = client.list_parts(
                **self._at(key), UploadId=upload, PartNumberMarker=number - 1, MaxParts=8
            )
        parts = sorted(answer.get("Parts", ()), key=itemgetter("LastModified"), reverse=True)
        return next((each["ETag"] for each in parts if each["PartNumber"] == number), None)

    def complete_upload(self, key: str, upload: str, etags: Sequence[str]) -> None:
        with self._request() as client:
            parts: Any = [{"PartNumber": n, "ETag": etag} for n, etag in enumerate(etags, 1)]
            client.complete_multipart_upload(
                **self._at(key), UploadId=upload, MultipartUpload={"Parts": parts}
            )

    def abort_uploads(self, key: str) -> None:
        """Until then, a store keeps an unfinished upload's parts, and charges for them."""
        with contextlib.suppress(FileNotFoundError), self._request() as client:
            found = client.list_multipart_uploads(Bucket=self._name, Prefix=self._prefix + key)
            for each in found.get("Uploads", ()):
                client.abort_multipart_upload(**self._at(key), UploadId=each["UploadId"])

    def url_to_get(self, key: str) -> str:
        return self._signed("get_object", key)

    def url_to_put_part(self, key: str, upload: str, number: int, size: int) -> str:
        """The size is signed too, so the URL cannot be used to store more."""
        return self._signed(
            "upload_part", key, UploadId=upload, PartNumber=number, ContentLength=size
        )

    def _signed(self, operation: str, key: str, **more: object) -> str:
        with self.raising_os_errors():
            return self._client.generate_presigned_url(
                operation, self._at(key) | more, ExpiresIn=URL_LIFETIME
            )

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._name, "Key": self._prefix + key}

    @contextlib.contextmanager
    def _request(self) -> Iterator["S3Client"]:
        """After a failure one request at a time tries, or a silent store would hold all threads."""
        with self._lock:
            if self.problem:
                if time.monotonic() < self._try_at:
                    raise Unavailable(self.problem)
                self._try_at = math.inf
        problem = ""
        try:
            with self.raising_os_errors():
                yield self._client
        except Unavailable as error:
            problem = str(error)
            raise
        finally:
            self.problem, self._try_at = problem, time.monotonic() + TRY_AGAIN_AFTER

    @contextlib.contextmanager
    def raising_os_errors(self) -> Iterator[None]:
        from botocore.exceptions import BotoCoreError, ClientError
        from urllib3.exceptions import HTTPError

        try:
            yield
        except (BotoCoreError, ClientError, HTTPError) as error:
            if isinstance(error, ClientError) and error.response["Error"].get("Code") in _NO_SUCH:
                raise FileNotFoundError(errno.ENOENT, str(error)) from None
            raise Unavailable(f"{self.url} is not available: {error}") from None

    @functools.cached_property
    def _client(self) -> "S3Client":
        import boto3  # It is an extra, and slow to import.
        from botocore.config import Config

        given = self._variables.get
        session = boto3.Session(
            aws_access_key_id=given("AWS_ACCESS_KEY_ID"),
            aws_secret_access_key=given("AWS_SECRET_ACCESS_KEY"),
            aws_session_token=given("AWS_SESSION_TOKEN"),
            region_name=given("AWS_REGION") or given("AWS_DEFAULT_REGION"),
            profile_name=given("AWS_PROFILE"),
        )
        config = Config(
            signature_version="s3v4",
            connect_timeout=CONNECT_TIMEOUT,
            read_timeout=READ_TIMEOUT,
            retries={"mode": "standard", "total_max_attempts": 2},
            max_pool_connections=CONNECTIONS,
            # Many stores other than Amazon's refuse the checksums that boto3 adds by default.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        endpoint = given("AWS_ENDPOINT_URL_S3") or given("AWS_ENDPOINT_URL")
        return session.client(
            "s3", endpoint_url=endpoint, verify=given("AWS_CA_BUNDLE"), config=config
        )


class _Reader(io.RawIOBase):
    """An object as a file. It asks the store at its first read, and again after a seek."""

    def __init__(
        self, bucket: Bucket, key: str, size: int, if_lost: Callable[[], Exception]
    ) -> None:
        self._bucket, self._key, self._size, self._if_lost = bucket, key, size, if_lost
        self._offset = 0
        self._body: StreamingBody | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (offset := offset + (0, self._offset, self._size)[whence]) != self._offset:
            self._hang_up()
            self._offset = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        if (wanted := min(len(buffer), self._size - self._offset)) <= 0:
            return 0
        try:
            self._body = self._body or self._bucket.get(self._key, self._offset)
        except FileNotFoundError:
            raise self._if_lost() from None
        with self._bucket.raising_os_errors():
            data = self._body.read(wanted)
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(BLOCK), b""))

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _hang_up(self) -> None:
        if self._body:
            self._body.close()
        self._body = None
