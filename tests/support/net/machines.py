"""Network namespaces that stand for machines."""

import contextlib
import shutil
import subprocess

import pytest


@contextlib.contextmanager
def two_machines():
    """Two network namespaces, joined by a cable. Gives the prefix that runs a command in each."""
    holder = ["unshare", "--net", "--uts", "sh", "-c", "echo; exec cat"]
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holders = [stack.enter_context(subprocess.Popen(holder, **pipes)) for _ in range(2)]
        if not shutil.which("ip") or not all(each.stdout.readline() for each in holders):
            pytest.skip("network namespaces need iproute2, and the right to make them")
        a, b = (each.pid for each in holders)
        prefixes = [["nsenter", "--net", "--uts", "--target", str(pid)] for pid in (a, b)]
        subprocess.run(
            f"ip link add eth0 netns {a} type veth peer name eth0 netns {b}".split(), check=True
        )
        for number, prefix in enumerate(prefixes, 1):
            script = f"ip address add 192.0.2.{number}/24 dev eth0; "
            script += f"ip link set eth0 up; ip link set lo up; hostname machine{number}"
            subprocess.run([*prefix, "sh", "-ec", script], check=True)
        yield prefixes
