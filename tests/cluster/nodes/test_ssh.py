"""`node add` and `node upgrade`, against a real sshd on a second machine."""

import os
import subprocess

import psutil
import pytest

from tests.support.cluster import GATE, Cluster
from tests.support.net.machines import two_machines
from tests.support.net.web import need
from tests.support.paths import ROOT
from tests.support.programs.wheel import UV, run
from tests.support.waiting import lines_of, until

pytestmark = [pytest.mark.root, pytest.mark.long, pytest.mark.xdist_group("ssh")]

SSHD = """
ListenAddress 192.0.2.2
HostKey {0}/key
AuthorizedKeysFile {0}/key.pub
PidFile none
StrictModes no
SetEnv HOME={0}/account UV_CACHE_DIR={0}/cache UV_OFFLINE=1
"""
SSH = """
Host far
  HostName 192.0.2.2
  IdentityFile {0}/key
  UserKnownHostsFile {0}/known
  StrictHostKeyChecking accept-new
"""
# Its crontabs, and the folder that sshd needs, are not this machine's.
APART = "mount -t tmpfs own /run && mkdir /run/sshd && mount --bind $0 /var/spool/cron/crontabs"


@pytest.fixture(scope="module")
def far(tmp_path_factory):
    """Its network has no package index, so uv's cache stands for one."""
    folder, sshd = tmp_path_factory.mktemp("far"), need("/usr/sbin/sshd")
    need("crontab")
    for name in ("account", "crontabs"):
        (folder / name).mkdir()
    fill_cache(folder)
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
    (folder / "sshd").write_text(SSHD.format(folder))
    (folder / "ssh").write_text(SSH.format(folder))
    with two_machines() as (near, away):
        apart = ["unshare", "--mount", "sh", "-c", f'{APART} && exec "$@"', folder / "crontabs"]
        with subprocess.Popen([*away, *apart, sshd, "-D", "-f", folder / "sshd"]) as server:
            ssh = [*near, "ssh", "-F", folder / "ssh", "far"]
            until(lambda: subprocess.run([*ssh, "true"], capture_output=True).returncode == 0)
            yield folder, near, ssh
            server.terminate()


def fill_cache(folder):
    options = ("--quiet", "--system-certs", "--cache-dir", folder / "cache")
    run(UV, "venv", *options, "--python", "/usr/bin/python3", folder / "first")
    run(UV, "pip", "install", *options, "-p", folder / "first", "-r", ROOT / "pyproject.toml")


def agents(folder):
    found = psutil.process_iter(["cmdline"])
    lines = ((each, " ".join(each.info["cmdline"] or ())) for each in found)
    return [each for each, line in lines if f"agent --work-dir {folder}/account" in line]


@pytest.mark.parametrize("tunnel", [False, True])
def test_a_host_with_no_runrig_becomes_a_node_and_stays_one(far, tmp_path, tunnel):
    folder, near, ssh = far
    add = ("node", "add", "far", "--ssh-config", folder / "ssh")
    with Cluster(tmp_path) as cluster:
        cluster.prefix = near
        listen = () if tunnel else ("--listen", "0.0.0.0", "--advertise", "192.0.2.1")
        cluster.run("up", "--broker", "local", "--no-agent", *listen)
        if tunnel:
            assert "add --tunnel" in cluster.refused(*add)
        cluster.run(*add, *["--tunnel"] * tunnel, "--", "--cpus", 1)
        assert "already the node machine2" in cluster.refused(*add, "--name", "other")
        assert "--cpuz" in cluster.refused(*add, "--", "--cpuz")
        assert cluster.run("run", "--", "uname", "-n").out == "machine2\n"
        assert cluster.json("node", "invites") == []
        assert not any("--join" in " ".join(each.cmdline()) for each in agents(folder))

        script = f"echo started >> log; {GATE}"
        job, (before,) = cluster.submit("--", "sh", "-c", script, tmp_path / "go"), agents(folder)
        until(lambda: lines_of(tmp_path / "log"))
        assert "machine2 has Runrig" in cluster.run("node", "upgrade").err
        assert before not in agents(folder)
        (tmp_path / "go").touch()
        cluster.run("wait", job)
        assert lines_of(tmp_path / "log") == ["started"]

        # After a reboot, nothing runs there until cron runs its line.
        os.killpg(os.getpgid(agents(folder)[0].pid), 9)
        (line,) = (each for each in lines_of(folder / "crontabs/root") if each[0] != "#")
        run(*ssh, f"({line.removeprefix('@reboot')}) > /dev/null 2>&1 < /dev/null &")
        assert cluster.run("run", "--", "uname", "-n").out == "machine2\n"

        cluster.run("node", "remove", "machine2")
        until(lambda: not agents(folder) and "@reboot" not in run(*ssh, "crontab -l"))
        assert not list(cluster.home.path.glob("ssh/*"))
