"""Output that the gateway once stored, and no longer has whole."""

import os


def test_it_is_an_error_after_all_that_came_before_it(cluster):
    job = cluster.submit("--array", "1-3", "--", "head", "-c", "600000", "/dev/zero")
    assert cluster.wait(job) == "succeeded"
    (log,) = cluster.home.output.glob(f"*/{job}/2.*.stdout")
    os.truncate(log, 10_000)
    done = cluster.run("logs", job, status=2)
    assert len(done.stdout) == 600_000
    assert "task 2 of job" in done.err
    assert len(cluster.run("logs", job, "--task", 3).stdout) == 600_000
    log.unlink()
    assert "no longer has all of it" in cluster.refused("logs", job, "--task", 2)


def test_so_is_output_that_shared_a_file(cluster):
    job = cluster.submit("--", "head", "-c", "20000", "/dev/zero")
    assert cluster.wait(job) == "succeeded"
    (file,) = cluster.home.output.glob(f"*/{job}/*")
    os.truncate(file, 10_000)
    assert "no longer has all of it" in cluster.refused("logs", job)
