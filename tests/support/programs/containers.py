"""Container runtimes with stores of their own, a tiny image, and a registry on loopback."""

import base64
import contextlib
import gzip
import hashlib
import io
import json
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.net.web import need
from tests.support.programs import conda

# Docker needs a daemon, which the tests do not start. This names the socket of one to use.
DOCKER = os.environ.get("RUNRIG_TEST_DOCKER_HOST")
RUNTIMES = ["podman", "apptainer", *(["docker"] if DOCKER else [])]
LOGIN = base64.b64encode(b"root:for-private-images").decode()

_OCI = "application/vnd.oci.image"


def layer(shell=True):
    """BusyBox, a file that says where a task is, and a setuid copy of `id`."""
    busybox, data = need("busybox"), io.BytesIO()
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    with tarfile.open(fileobj=data, mode="w") as tar, open(busybox, "rb") as file:
        program = file.read()

        def add(name, kind, mode, content=b"", target=""):
            member = tarfile.TarInfo(name)
            member.type, member.mode, member.linkname = kind, mode, target
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))

        for folder in ("bin", "etc", "setuid", "tools"):
            add(folder, tarfile.DIRTYPE, 0o755)
        add("tmp", tarfile.DIRTYPE, 0o1777)
        add("bin/busybox", tarfile.REGTYPE, 0o755, program)
        add("setuid/id", tarfile.REGTYPE, 0o4755, program)
        add("etc/busybox.conf", tarfile.REGTYPE, 0o600, b"[SUID]\nid = ssx 0.0\n")
        add("tools/where", tarfile.REGTYPE, 0o755, b"#!/bin/sh\necho in the image\n")
        for name in set(applets) - {"busybox", *(() if shell else ("sh",))}:
            add(f"bin/{name}", tarfile.SYMTYPE, 0o777, target="busybox")
    return data.getvalue()


def python_layer():
    """BusyBox and this Python, whose only package is `joblib` in a version that nobody has."""
    program, library = os.path.realpath(sys.executable), Path(sysconfig.get_path("stdlib"))
    compiled = [program, *library.glob("lib-dynload/*.so")]
    linked = re.findall(r"\s(/\S+) \(0x", subprocess.check_output(["ldd", *compiled], text=True))
    left_out = re.compile(r"test|idlelib|ensurepip|site-packages|config-.*|.*\.opt-\d\.pyc")
    package = {"joblib.py": b"", "joblib-0.1.dist-info/METADATA": b"Name: joblib\nVersion: 0.1\n"}

    def wanted(member):
        return None if left_out.fullmatch(os.path.basename(member.name)) else member

    with tarfile.open(fileobj=(data := io.BytesIO(layer())), mode="a", dereference=True) as tar:
        tar.add(program, "usr/bin/python3")
        tar.add(library, f"usr/lib/{library.name}", filter=wanted)
        for path in sorted(set(map(os.path.normpath, linked))):
            tar.add(path, f"usr/lib/{os.path.basename(path)}" if "/ld-" not in path else path)
        for name, content in package.items():
            member = tarfile.TarInfo(f"usr/lib/{library.name}/site-packages/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return data.getvalue()


@contextlib.contextmanager
def registry():
    """Yield its address. It has `tiny`, `no-shell`, `python`, and `private`, which needs LOGIN."""
    blobs = {}

    def stored(kind, data):
        blobs[digest := f"sha256:{hashlib.sha256(data).hexdigest()}"] = data
        return {"mediaType": f"{_OCI}.{kind}", "digest": digest, "size": len(data)}

    def image(name, tar):
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
            "os": "linux",
            "config": {
                "Env": ["PATH=/tools:/bin:/usr/bin", f"IMAGE={name}"],
                "Entrypoint": ["false"],
            },
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(tar).hexdigest()}"]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{_OCI}.manifest.v1+json",
            "config": stored("config.v1+json", json.dumps(config).encode()),
            "layers": [stored("layer.v1.tar+gzip", gzip.compress(tar, 1, mtime=0))],
        }
        return stored("manifest.v1+json", json.dumps(manifest).encode())["digest"]

    names = ("tiny", "private", "no-shell")
    latest = {name: image(name, layer(shell=name != "no-shell")) for name in names}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name, kind, wanted = [*self.path.split("/")[2:], "", "", ""][:3]
            if name == "python" and name not in latest:  # It takes a while to make.
                latest[name] = image(name, python_layer())
            digest = latest.get(name) if wanted == "latest" else wanted
            given = self.headers["Authorization"]
            is_known = given == f"Bearer {LOGIN}"
            status, body = (200, blobs[digest]) if digest in blobs else (404, b"")
            if self.path.startswith("/token"):
                token = LOGIN if given == f"Basic {LOGIN}" else "anybody"
                status, body = 200, json.dumps({"token": token}).encode()
            elif not given or (name == "private" and not is_known):
                status = 401
            elif not name:
                status = 200
            if status != 200:
                code = "UNAUTHORIZED" if status == 401 else "MANIFEST_UNKNOWN"
                words = code.lower().replace("_", " ")
                body = json.dumps({"errors": [{"code": code, "message": words}]}).encode()
            is_manifest = kind == "manifests" and status == 200
            self.send_response(status)
            self.send_header(
                "WWW-Authenticate", f'Bearer realm="http://{self.headers["Host"]}/token"'
            )
            self.send_header("Docker-Content-Digest", digest or "")
            self.send_header("Content-Length", str(len(body)))
            media = f"{_OCI}.manifest.v1+json" if is_manifest else "application/json"
            self.send_header("Content-Type", media)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        def do_HEAD(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def environment(runtime, folder, address):
    """The variables with which an agent finds the runtime, and has a login to the registry."""
    (home := folder / "roots-home" / ".docker").mkdir(parents=True)
    (home / "config.json").write_text(json.dumps({"auths": {address: {"auth": LOGIN}}}))
    env = {"HOME": str(home.parent)}
    if runtime == "docker":
        return env | {"DOCKER_HOST": DOCKER}
    if runtime == "apptainer":
        return env | {"PATH": f"{os.environ['PATH']}:{conda.installed('apptainer')}/bin"}
    need("podman")
    files = {
        "CONTAINERS_CONF": (
            '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\nruntime = "runc"\n'
            f'tmp_dir = "{folder}/libpod"\n[network]\nnetwork_config_dir = "{folder}/networks"\n'
        ),
        "CONTAINERS_STORAGE_CONF": (
            f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/store"\nrunroot = "{folder}/run"\n'
        ),
        "CONTAINERS_REGISTRIES_CONF": f'[[registry]]\nlocation = "{address}"\ninsecure = true\n',
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return env | {name: str(folder / name) for name in files}
