"""The example workers, as docs/reference/workers.md runs them."""

import json
import math
import sys

from tests.support.paths import ROOT
from tests.support.transports import ON_EMBEDDED

EXAMPLES = ROOT / "examples" / "workers"

# For what does not depend on the transport.
pytestmark = ON_EMBEDDED


def results(done):
    return [json.loads(line) for line in done.out.splitlines()]


def test_the_shell_example_answers_in_order_and_an_error_costs_one_item(cluster, tmp_path):
    (tmp_path / "a b").write_text("abc")
    (tmp_path / "é").write_text("")
    words = ("--worker", "--each-line", "-", "--", EXAMPLES / "sizes.sh")
    job = cluster.submit(*words, stdin='a b\nmissing\n"quoted"\né\n'.encode())
    assert cluster.wait(job) == "failed"
    assert results(cluster.run("logs", job)) == [3, 0]
    assert [task["outcome"] for task in cluster.tasks(job)] == ["ok", "exit", "exit", "ok"]
    assert "missing" in cluster.run("logs", job, "--task", 2, "--stderr").out


def test_the_python_example_answers_a_sweep_from_a_slot(cluster):
    words = ("--worker", "--array", "1-2000", "--input", EXAMPLES / "factors.py")
    factors = results(cluster.run("run", *words, "--", sys.executable, "factors.py"))
    assert list(map(math.prod, factors)) == list(range(1, 2001))
    assert factors[1000] == [7, 11, 13]


def test_a_driver_lists_files_for_the_language_model_to_score(cluster):
    driver = f"{sys.executable} {EXAMPLES / 'list_sources.py'} 20"
    command = (sys.executable, "-B", EXAMPLES / "surprise.py", "--learn-from", EXAMPLES)
    scores = results(cluster.run("run", "--worker", "--driver", driver, "--", *command))
    assert len({score["file"] for score in scores}) == 20
    (learnt,) = results(cluster.run("run", "--", *command, EXAMPLES / "factors.py"))
    assert all(
        learnt["bits_per_token"] < each["bits_per_token"] for each in scores if each["tokens"]
    )


def test_a_worker_that_cannot_initialise_fails_its_job_with_its_stderr(cluster):
    command = (sys.executable, "-c", "import no_such_model")
    job = cluster.submit("--worker", "--array", "1-1000", "--", *command)
    assert "No module named 'no_such_model'" in cluster.run("wait", job, status=1).err
