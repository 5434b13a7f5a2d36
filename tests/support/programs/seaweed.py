"""SeaweedFS, as an S3-compatible store on loopback."""

import contextlib
import json
import random
import secrets
import subprocess

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from runrig_cluster.settings import LOOPBACK, is_free
from tests.support.programs import conda
from tests.support.waiting import until

BUCKET = "lab"


class Seaweed:
    def __init__(self, folder):
        self._folder, self._process = folder, None
        ports = (p for p in random.sample(range(12000, 20000), 99) if is_free(LOOPBACK, p))
        self._ports = {
            f"{server}.port{kind}": next(ports)
            for server in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
        self.url, secret = f"http://{LOOPBACK}:{self._ports['s3.port']}", secrets.token_hex(16)
        self.env = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "runrig",
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_REGION": "us-east-1",
        }
        login = {"accessKey": "runrig", "secretKey": secret}
        identity = {"name": "runrig", "credentials": [login], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.url,
            aws_access_key_id="runrig",
            aws_secret_access_key=secret,
            config=Config(retries={"total_max_attempts": 1}),
        )

    def start(self):
        options = self._ports | {
            "dir": self._folder,
            "ip": LOOPBACK,
            "ip.bind": LOOPBACK,
            "s3": "true",
            "s3.config": self._folder / "s3.json",
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 2000,
            "volume.max": 20,
            "volume.preStopSeconds": 0,
        }
        command = [conda.installed("seaweedfs") / "bin/weed", "server"]
        command += (f"-{name}={value}" for name, value in options.items())
        with open(self._folder / "weed.out", "ab") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        until(self._takes_objects, 120)

    def stop(self):
        with self._process:
            self._process.kill()

    def keys(self, prefix):
        found = self.client.list_objects_v2(Bucket=BUCKET, Prefix=f"{prefix}/")
        return [each["Key"] for each in found.get("Contents", ())]

    def unfinished(self, prefix):
        found = self.client.list_multipart_uploads(Bucket=BUCKET, Prefix=f"{prefix}/")
        return found.get("Uploads", [])

    def read(self, key):
        return self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def write(self, key, data):
        self.client.put_object(Bucket=BUCKET, Key=key, Body=data)

    def _takes_objects(self):
        assert self._process.poll() is None, (self._folder / "weed.out").read_text()[-2000:]
        with contextlib.suppress(BotoCoreError, ClientError):
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=BUCKET)
            self.write("ready", bytes(1 << 20))
            return True


@contextlib.contextmanager
def running_seaweed(folder):
    store = Seaweed(folder)
    with contextlib.closing(store.client):
        try:
            store.start()
            yield store
        finally:
            store.stop()
