"""Run by the clients' Python, with the name of one of these functions."""

import os
import sys
import time
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError


def until(condition):
    while not condition():
        time.sleep(0.1)


def state(job):
    return job.watcher.get_state(job.job_id, mode="force")


def stay():
    Path("started").touch()
    time.sleep(600)


class Counter:
    """Its first attempt stays until it is warned, and its second goes on from the checkpoint."""

    def __init__(self):
        self.attempts = 0

    def __call__(self):
        self.attempts += 1
        if self.attempts == 1:
            stay()
        return self.attempts, os.environ["SLURM_JOB_ID"], os.environ["SLURM_RESTART_COUNT"]

    def checkpoint(self):
        return submitit.helpers.DelayedSubmission(self)


def function():
    def place(value):
        env = submitit.JobEnvironment()
        return value * 2, env.job_id, env.global_rank, env.num_tasks, env.hostnames

    executor.update_parameters(tasks_per_node=2, mem_gb=1, slurm_partition="normal")
    job = executor.submit(place, 21)
    assert job.results() == [(42, job.job_id, rank, 2, ["node1"]) for rank in (0, 1)]
    until(lambda: state(job) == "COMPLETED")


def array():
    executor.update_parameters(slurm_array_parallelism=2)
    jobs = executor.map_array(
        lambda a, b: (a * b, submitit.JobEnvironment().job_id), *[range(4)] * 2
    )
    assert [job.result() for job in jobs] == [(n * n, jobs[n].job_id) for n in range(4)]
    assert jobs[3].job_id.endswith("_3")
    until(lambda: {state(job) for job in jobs} == {"COMPLETED"})


def exception():
    job = executor.submit(lambda: 1 / 0)
    assert isinstance(error := job.exception(), FailedJobError)
    assert "ZeroDivisionError" in str(error)
    until(lambda: state(job) == "FAILED")
    assert "ZeroDivisionError" in job.stderr()


def cancel():
    job = executor.submit(stay)
    until(Path("started").exists)
    assert state(job) == "RUNNING"
    job.cancel()
    until(lambda: state(job) == "CANCELLED")
    assert job.done(force_check=True)


def preempt():
    job = executor.submit(Counter())
    until(Path("started").exists)
    job._interrupt(timeout=False)  # submitit's own way to try a checkpoint: scancel --signal
    assert job.result() == (2, job.job_id, "1")


def time_out():
    executor.update_parameters(timeout_min=1, slurm_signal_delay_s=50)
    job = executor.submit(Counter())
    assert job.result() == (2, job.job_id, "1")
    assert "SIGUSR2" in job.stdout()


if __name__ == "__main__":
    executor = submitit.AutoExecutor(folder="logs/%j")
    assert executor.cluster == "slurm"
    executor.update_parameters(timeout_min=5)
    globals()[sys.argv[1]]()
