"""Tokens, and what users and their tasks may do."""

import contextlib
import http.client
import json
import pwd
import re
import subprocess
from urllib.parse import urlsplit

import pytest

from runrig_shared import limits
from runrig_shared.errors import Refused
from tests.support.described import routes
from tests.support.waiting import until

ROUTES = [
    (method, re.sub(r"\{\w+\}", "1", route.path)) for route in routes() for method in route.methods
]


def status_of(cluster, method, path, headers):
    address = urlsplit(cluster.get("/status")["url"])
    with contextlib.closing(http.client.HTTPConnection(address.hostname, address.port)) as link:
        link.request(method, path, headers=headers)
        response = link.getresponse()
        return response.status, json.loads(response.read())["error"]["code"]


def test_every_route_needs_a_token(cluster):
    assert len(ROUTES) > 20
    for method, path in [*ROUTES, ("GET", "/v1"), ("GET", "/metrics")]:
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert status_of(cluster, method, path, headers) == (401, "unauthorised"), path


def test_an_oversized_body_is_refused_before_it_is_read(cluster, new_user):
    headers = {
        "Authorization": f"Bearer {new_user()[1]['RUNRIG_TOKEN']}",
        "Content-Length": str(limits.MAX_BODY_BYTES + 1),
    }
    assert status_of(cluster, "POST", "/v1/jobs", headers) == (413, "too-large")


def test_tokens_are_stored_only_as_hashes(cluster, new_user):
    token = new_user()[1]["RUNRIG_TOKEN"].encode()
    assert not [path for path in cluster.home.state.iterdir() if token in path.read_bytes()]


def test_a_user_can_neither_change_nor_read_anothers_job(cluster, new_user):
    (name, alice), (_, bob) = new_user(), new_user()
    words = ("--sandbox", "--env", "PASSWORD=hunter2", "--", "sh", "-c", "echo $PASSWORD; false")
    ended, live = cluster.submit(*words, env=alice), cluster.submit("--hold", *words, env=alice)
    cluster.wait(ended)
    for action, job in (
        ("cancel", live),
        ("hold", live),
        ("release", live),
        ("retry", ended),
        ("logs", ended),
    ):
        assert f"belongs to {name}" in cluster.refused(action, job, env=bob)
    with pytest.raises(Refused, match="belongs to"):
        cluster.call("GET", f"/jobs/{ended}/logs", token=bob["RUNRIG_TOKEN"])
    for command in ("show", "tasks", "why"):
        assert "hunter2" not in str(cluster.json(command, ended, env=bob))
    cluster.run("cancel", "all", env=bob)
    assert cluster.json("jobs", env=bob) == []
    assert "no last job" in cluster.refused("show", "last", env=bob)
    assert cluster.job(live)["state"] == "held"

    assert cluster.json("show", ended, env=alice)["env"] == {"PASSWORD": "hunter2"}
    assert cluster.run("logs", ended).out == "hunter2\n"
    cluster.run("cancel", "all", "--user", name)
    assert cluster.job(live)["state"] == "cancelled"


def test_only_an_administrator_runs_the_cluster(cluster, new_user):
    (other, _), (_, user) = new_user(), new_user()
    for words in (
        ("user", "add", "friend"),
        ("user", "list"),
        ("user", "disable", other),
        ("user", "rotate-token", other),
        ("node", "invite"),
        ("node", "drain", next(iter(cluster.nodes()))),
        ("config", "apply", "-"),
        ("events",),
        ("events", "--follow"),
        ("events", "--dead-letters"),
        ("inject", "-"),
        ("submit", "--user", other, "--", "true"),
    ):
        assert "only an administrator" in cluster.refused(*words, env=user)
    with pytest.raises(Refused, match="only an administrator"):
        cluster.call("POST", "/pause", {"running": "requeue"}, token=user["RUNRIG_TOKEN"])


def test_login_rotation_and_disabling(cluster, tmp_path):
    name, url = tmp_path.name[-30:], cluster.get("/status")["url"]
    token, elsewhere = (
        cluster.run("user", "add", name).stdout,
        {"RUNRIG_HOME": str(tmp_path / "home")},
    )
    assert "wrong" in cluster.refused("login", url, "--token", "guess", env=elsewhere)
    cluster.run("jobs", env=elsewhere, status=3)
    cluster.run("login", url, stdin=token, env=elsewhere)
    assert (tmp_path / "home" / "login.json").stat().st_mode & 0o077 == 0
    cluster.run("user", "rotate-token", env=elsewhere)
    cluster.run("jobs", env=elsewhere)
    assert "no longer valid" in cluster.refused("jobs", env={"RUNRIG_TOKEN": token.decode()})
    cluster.run("user", "disable", name)
    cluster.refused("jobs", env=elsewhere)
    assert {"name": name, "disabled": True}.items() <= next(
        user for user in cluster.json("user", "list") if user["name"] == name
    ).items()


@pytest.mark.root
class TestUnderAnAgentThatIsRoot:
    def account(self, cluster, *options, env=None):
        script = "touch file && id -u > /dev/stdout && id -G"
        uid, groups = cluster.run(
            "run", "--sandbox", *options, "--", "sh", "-c", script, env=env
        ).out.split("\n", 1)
        assert uid == "0" or "0" not in groups.split()
        return int(uid)

    def uid_of(self, cluster, name):
        return next(user["uid"] for user in cluster.get("/users")["users"] if user["name"] == name)

    def test_a_task_runs_as_its_users_account_or_else_as_their_own_uid(self, cluster, new_user):
        daemon = pwd.getpwnam("daemon").pw_uid
        assert self.account(cluster, env=new_user(account="daemon")[1]) == daemon
        name, env = new_user()
        assert self.account(cluster, env=env) == self.uid_of(cluster, name)

    def test_users_with_no_account_cannot_touch_each_others_tasks(self, cluster, new_user):
        (cluster.cwd / "data").write_text("hers")
        options = ("--input", "data", "--env", "SECRET=hers", "--setup", "true")
        script = "echo $$ $PWD $RUNRIG_SETUP; exec sleep 600"
        job = cluster.submit(*options, "--", "sh", "-c", script, env=new_user()[1])
        pid, slot, setup = until(lambda: cluster.run("logs", job).out).split()
        tries = (f"cat /proc/{pid}/environ", f"cat {slot}/data", f"touch {slot}/out")
        tries += (f"touch {setup}/planted", f"kill -0 {pid}")
        script = "".join(f"{each} || echo refused; " for each in tries)
        done = cluster.run("run", "--sandbox", "--", "sh", "-c", script, env=new_user()[1])
        assert done.out.split() == ["refused"] * len(tries)

    def test_a_task_does_not_see_another_users_arguments(self, cluster, new_user):
        if subprocess.run(["unshare", "--mount-proc", "true"]).returncode:
            pytest.skip("needs the right to make a mount namespace")
        (_, hers), (_, his) = new_user(), new_user()
        script = "echo started; sleep 600; : --token=canary"
        job = cluster.submit("--sandbox", "--", "sh", "-c", script, env=hers)
        until(lambda: cluster.run("logs", job).out)
        look = ("run", "--sandbox", "--", "sh", "-c", "cat /proc/[0-9]*/cmdline")
        assert "canary" in cluster.run(*look, env=hers, status=None).out
        assert "canary" not in cluster.run(*look, env=his, status=None).out

    def test_only_roots_own_submission_runs_as_root(self, cluster, new_user):
        assert self.account(cluster) == 0
        assert self.account(cluster, env=new_user(account="root", admin=True)[1]) != 0
        assert self.account(cluster, "--user", "root", env=new_user(admin=True)[1]) != 0

    def test_another_administrators_retry_does_not_run_as_root(self, cluster, new_user):
        job = cluster.submit("--sandbox", "--", "sh", "-c", "id -u; false")
        cluster.wait(job)
        again = cluster.run("retry", job, "--wait", env=new_user(admin=True)[1], status=1)
        assert int(again.out) != 0

    def test_a_task_cannot_start_in_a_folder_closed_to_its_account(
        self, cluster, new_user, tmp_path
    ):
        (tmp_path / "open").mkdir(mode=0o755)
        tmp_path.chmod(0o700)
        done = cluster.run("run", "--chdir", "open", "--", "/bin/ls", env=new_user()[1], status=126)
        assert "Permission denied (as runrig-" in done.err
