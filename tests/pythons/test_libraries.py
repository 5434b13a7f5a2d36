"""What each Python and each library must offer, beyond what ordinary work uses."""

import ast
import json
import sys
from pathlib import Path

import pytest

from tests.support.cluster import Cluster, free_port
from tests.support.gpus.nvml import Card, Nvml
from tests.support.gpus.opencl import pocl_env
from tests.support.programs.wheel import CHECKOUT, run

STORED = CHECKOUT / "tests" / "data" / "stored"

# The code that uses these does without them. Conda's Python is built for an old glibc, and so
# lacks newer system calls, such as `os.pidfd_open` and `os.memfd_create`.
OPTIONAL = {"os.copy_file_range"}

MISSING_NAMES = """
import pkgutil, sys

for name in sys.argv[1:]:
    try:
        pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        print(name)
"""
IMPORT_ALL = """
import importlib, importlib.metadata

for file in importlib.metadata.files("runrig"):
    if file.suffix == ".py" and file.stem != "__main__":
        module = importlib.import_module(".".join(file.with_suffix("").parts))
        print(module.__file__)
"""
MAKE_CERTIFICATE = """
import pathlib, ssl
from runrig_cluster.provision import tls

tls.ensure(pathlib.Path("tls"), "test", ["127.0.0.1"])
ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain("tls/server.pem", "tls/server.key")
print(tls.ensure(pathlib.Path("tls"), "test", ["127.0.0.1"]))
"""


@pytest.fixture
def cluster(installed, tmp_path):
    """A home with nothing running in it yet."""
    with Cluster(tmp_path, str(installed.python.with_name("runrig"))) as cluster:
        yield cluster
        assert not cluster.faults()


def standard_library_names(source):
    """Those that it uses, such as `os.pipe`."""
    nodes = list(ast.walk(ast.parse(source.read_bytes())))
    modules = {
        each.asname or each.name: each.name
        for node in nodes
        if isinstance(node, ast.Import)
        for each in node.names
        if each.name in sys.stdlib_module_names
    }
    for node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules:
            yield f"{modules[node.value.id]}.{node.attr}"
        elif isinstance(node, ast.ImportFrom) and node.module in sys.stdlib_module_names:
            yield from (f"{node.module}.{each.name}" for each in node.names)


def test_every_module_imports_and_the_standard_library_has_all_that_they_use(installed):
    sources = list(map(Path, run(installed.python, "-c", IMPORT_ALL, cwd="/").splitlines()))
    assert all(source.is_relative_to(installed.python.parents[1]) for source in sources)
    names = {name for source in sources for name in standard_library_names(source)}
    assert "os.pipe" in names
    assert set(run(installed.python, "-c", MISSING_NAMES, *names).split()) <= OPTIONAL


def test_an_old_backup_restores_to_postgres(cluster, postgres):
    source = min(STORED.iterdir())
    held = json.loads((source / "known.json").read_text())["jobs"]["held"]
    cluster.run("restore", source / "backup.zip", "--database", postgres.new_database())
    cluster.run("up", "--listen", f"127.0.0.1:{free_port()}")
    cluster.run("release", held)
    assert cluster.wait(held) == "succeeded"
    cluster.run("backup", "again.zip")


def test_devices_are_found(cluster, tmp_path):
    nvml = Nvml(tmp_path / "nvml")
    nvml.set([Card("NVIDIA A100", processes={1: 1 << 30, 2: 2 << 30})])
    found = cluster.json("probe", "--opencl-cpus", env=nvml.env | pocl_env())
    card, processor = found["gpus"]
    assert (card["name"], processor["vendor"]) == ("NVIDIA A100", "other")


def test_a_picture_is_drawn(cluster, tmp_path):
    (tmp_path / "trace.swf").write_text("1 0 0 60 2 -1 -1 2 120 -1 1 1 1 1 1 1 -1 -1\n")
    cluster.run("simulate", "trace.swf", "--cpus", 4, "--plot", "use.png")
    assert (tmp_path / "use.png").read_bytes().startswith(b"\x89PNG")


def test_a_certificate_is_made_once(installed, tmp_path):
    assert run(installed.python, "-c", MAKE_CERTIFICATE, cwd=tmp_path) == "False\n"


def test_a_conda_package_is_installed(installed, tmp_path):
    script = "from runrig_shared.conda import *; install('tzdata', Path('zones').absolute())"
    run(installed.python, "-c", script, cwd=tmp_path)
    assert (tmp_path / "zones/share/zoneinfo/UTC").exists()
