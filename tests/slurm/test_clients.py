"""Real, unmodified tools, from an environment of their own."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.slurm.test_beyond_slurm import shell

CLIENTS = Path(sys.prefix, "clients", "bin")
SCRIPTS = Path(__file__).with_name("clients")


def run(cluster, program, *words, status=0):
    env = cluster.env | {"HOME": str(cluster.cwd), "PATH": f"{CLIENTS}:{cluster.env['PATH']}"}
    argv = [CLIENTS / program, *words]
    done = subprocess.run(argv, cwd=cluster.cwd, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    "case", ["function", "array", "exception", "cancel", "preempt", "time_out"]
)
def test_submitit(cluster, case):
    run(cluster, "python", SCRIPTS / "with_submitit.py", case)


def test_dask_scales_up_computes_and_scales_down(cluster):
    run(cluster, "python", SCRIPTS / "with_dask.py")


@pytest.mark.timeout(600)  # it pauses for tens of seconds between its looks at a job
def test_snakemake_reports_a_failing_rule_and_goes_on_once_it_is_mended(cluster):
    words = ("--executor=slurm", "--jobs=2", "--seconds-between-status-checks=1")
    words += ("--slurm-init-seconds-before-status-checks=1", "--default-resources", "mem_mb=500")
    rules, folder = (SCRIPTS / "Snakefile").read_text(), cluster.cwd
    (folder / "Snakefile").write_text(rules)
    said = run(cluster, "snakemake", *words, status=1)
    assert "Error in rule total" in said
    assert "SLURM status is: 'FAILED'" in said
    (log,) = folder.glob(".snakemake/slurm_logs/rule_total/*.log")
    assert "misspelt.txt" in log.read_text()
    square, job = (folder / "3.txt").read_text().split()
    assert (square, cluster.job(job)["state"]) == ("9", "succeeded")

    (folder / "Snakefile").write_text(rules.replace(" misspelt.txt", ""))
    run(cluster, "snakemake", *words)
    assert (folder / "total.txt").read_text() == "13\n"
    assert (folder / "3.txt").read_text().split()[1] == job


def test_a_wrapper_like_nextflows_learns_of_a_kill_for_memory_and_its_retry_succeeds(cluster):
    """Nextflow asks squeue for its jobs, reads .exitcode, and retries on 137 with more memory."""
    task = f"{sys.executable} -c 'import time; x = b\"x\" * (300 << 20); time.sleep(1)'"
    (cluster.cwd / ".command.sh").write_text(f"{task}\necho done\n")
    for memory, status, state in (("100M", "137", "OOM"), ("500M", "0", "CD")):
        submit = f"j=$(sbatch --mem {memory} {SCRIPTS}/nextflow_wrapper.sh | grep -o '[0-9]*$')"
        ask = "squeue --noheader -o '%i %t' -t all -u $(id -un) | sed -n \"s/^$j //p\""
        said = shell(cluster, f"{submit}; gone; {ask}; cat .exitcode").stdout
        assert said.split() == [state, status]
    assert (cluster.cwd / ".command.out").read_text() == "done\n"
