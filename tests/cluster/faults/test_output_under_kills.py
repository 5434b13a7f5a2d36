"""Large output, while the processes that carry it are killed."""

import os
import signal

import pytest

from runrig_cluster.process import processes
from tests.support.waiting import until

TASKS = 900
# Most streams come whole and share a file. Every thirtieth comes in chunks.
SCRIPT = "seq -f '{index} %g' $(({index} % 30 ? 1500 + {index} : 100000))"


def expected(task):
    count = 1500 + task if task % 30 else 100_000
    return "".join(f"{task} {line}\n" for line in range(1, count + 1))


@pytest.mark.long
def test_every_stream_is_whole(own_cluster):
    cluster = own_cluster
    cluster.run("up", "--broker", "local", "--cpus", 2)
    job = cluster.submit("--array", f"1-{TASKS}", "--", "sh", "-c", SCRIPT)

    def stored():
        return sum(each.stat().st_size for each in cluster.home.output.glob(f"*/{job}/*"))

    for name in ("gateway", "agent", "gateway"):
        before = stored()
        until(lambda before=before: stored() > before, 60)
        pid = until(lambda name=name: processes.running(cluster.home).get(name))["pid"]
        os.kill(pid, signal.SIGKILL)
        until(
            lambda n=name, old=pid: (
                processes.running(cluster.home).get(n, {}).get("pid", old) != old
            )
        )
    assert cluster.wait(job, 120) == "succeeded"
    assert cluster.run("logs", job).out == "".join(map(expected, range(1, TASKS + 1)))
    assert len(list(cluster.home.output.glob(f"*/{job}/*"))) < TASKS / 5
