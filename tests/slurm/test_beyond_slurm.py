"""What the recording cannot show: refusals, notices, several nodes, and other users."""

import hashlib
import os
import random
import signal
import subprocess
import sys

import pytest

from tests.slurm.invocations import PRELUDE
from tests.support.waiting import until


def shell(cluster, script, **env):
    argv = ["bash", "-c", PRELUDE + script]
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    done = subprocess.run(argv, cwd=cluster.cwd, env=cluster.env | env, **options)
    assert "Traceback" not in done.stderr
    return done


def newest(cluster):
    return cluster.job(cluster.get("/jobs", limit=1)["jobs"][0]["id"])


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("--deadline tomorrow", "--deadline"),
        ("-d 'afterok:1?afterok:2'", "? (either)"),
        ("-d after:1+10", "with a delay"),
        ("-C '(a|b)&c'", "--constraint=(a|b)&c"),
        ("-m plane=2", "--distribution=plane"),
        ("-N 2 -w node1", "--nodelist"),
        ("-x node1 -w node1", "node configuration"),
        ("-M other", "--clusters=other"),
        ("-d afterok:999999", "dependency problem"),
    ],
)
def test_an_option_that_would_change_the_result_is_refused_by_name(cluster, option, named):
    before = newest(cluster)["id"]
    for way in (f"sbatch {option} --wrap true", f'script "#SBATCH {option}"; sbatch job.sh'):
        done = shell(cluster, way)
        assert done.returncode
        assert named in done.stderr
    assert newest(cluster)["id"] == before


def test_a_script_is_refused_at_submission_for_every_cause_at_once(cluster):
    (cluster.cwd / "job.sh").write_text("""#!/bin/bash
#SBATCH --colour=red
#SBATCH -p nowhere -L matlab --reboot -t soon
srun -n $N $MORE ./fine --multi-prog && time srun --multi-prog \\
    plan.conf > out
cat <<END
srun --x11 xeyes
END
echo '
srun --x11 xeyes'
A=1 srun --mpi=cray_shasta ./solver # srun --x11
""")
    said = shell(cluster, "sbatch job.sh").stderr
    causes = ("--colour", "nowhere", "Invalid license", "--reboot", "Invalid --time")
    for cause in (*causes, "line 4: srun: --multi-prog", "line 11: srun: --mpi=cray_shasta"):
        assert said.count(cause) == 1, said
    assert "x11" not in said


def test_steps_and_jobs_choose_nodes_by_name_feature_and_resource(cluster, two_nodes):
    where = "printenv RUNRIG_NODE"
    for options in ("-w node2", "-x node1", "--gres scratch:2k"):
        assert shell(cluster, f"srun {options} {where}").stdout == "node2\n"
    assert shell(cluster, f"srun -C 'slow|fast' {where}").stdout == "node1\n"
    steps = f"srun -w node2 {where}; srun -x node2 {where}"
    assert shell(cluster, f"salloc -Q -N 2 sh -c '{steps}'").stdout == "node2\nnode1\n"


def test_the_mail_options_use_the_configured_destination_and_no_address(cluster):
    done = shell(cluster, "sbatch -H --mail-type BEGIN,FAIL --mail-user a@b.example --wrap true")
    assert (newest(cluster)["notify"], newest(cluster)["notify_on"]) == (
        ["mail"],
        ["start", "failure"],
    )
    assert "ignoring --mail-user" in done.stderr


def test_a_job_runs_in_the_reservation_that_it_names(cluster):
    before = cluster.get("/config")["text"]
    cluster.call("PUT", "/config", {"text": f'{before}\n[classes.whole]\npolicy = "reserve"'})
    try:
        cluster.run("reserve", "--name", "course", "--begin", "+1s", "--time", "1h")
        done = shell(cluster, "srun --reservation course echo ran; scontrol show res; squeue -h")
    finally:
        cluster.run("cancel", "all")
        cluster.call("PUT", "/config", {"text": before})
    assert newest(cluster)["reserved"]
    assert done.stdout.startswith("ran\nReservationName=course ")
    assert done.stdout.endswith("State=ACTIVE\n\n")


def test_a_logins_variables_go_beneath_the_jobs_own(cluster):
    (cluster.cwd / ".profile").write_text("export A=login B=login; echo noise")
    line = "sbatch -QW -o out --get-user-env --wrap 'echo $A $B'; cat out"
    assert shell(cluster, line, HOME=str(cluster.cwd), B="own").stdout == "login own\n"


def test_a_python_script_can_spawn_and_imports_from_no_folder_that_others_may_write(cluster):
    (cluster.cwd / "job.py").write_text(f"""#!{sys.executable}
import multiprocessing, os, sys
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(abs, [-2]), oct(os.stat(sys.path[0]).st_mode & 0o777))
""")
    assert shell(cluster, "sbatch -QW -o out job.py; cat out").stdout == "2 0o700\n"


def test_a_script_that_loads_another_python_can_still_call_srun(cluster):
    (cluster.cwd / "enum.py").write_text("raise ImportError")
    line = "PYTHONHOME=$PWD PYTHONPATH=$PWD srun printenv PYTHONHOME LC_CTYPE"
    done = shell(cluster, f"unset LC_ALL LC_CTYPE LANG; sbatch -QW -o out --wrap '{line}'; cat out")
    assert done.stdout.splitlines()[0] == str(cluster.cwd)
    assert "UTF-8" not in done.stdout


def test_a_user_finds_their_jobs_by_their_accounts_name(cluster):
    token = cluster.call("POST", "/users", {"name": "ada-lovelace"})["token"]
    script = "held --wrap true; squeue -h -u $(id -un) -j $j -o %u; scancel -u $(id -un)"
    assert shell(cluster, script, RUNRIG_TOKEN=token).stdout == "ada-lovelace\n"
    assert newest(cluster)["state"] == "cancelled"


def test_what_is_passed_over_gets_a_notice(cluster):
    lines = "'#SBATCH --wckey=a' true '#SBATCH -t 5'"
    done = shell(cluster, f"script {lines}; SBATCH_COLOUR=red sbatch --parsable job.sh")
    assert cluster.wait(int(done.stdout)) == "succeeded"
    for words in ("--wckey", "SBATCH_COLOUR", "line 4 is after the first command"):
        assert words in done.stderr


def test_options_become_an_ordinary_job(cluster):
    options = "-A physics -p normal -t 1-0 -c 2 --mem-per-cpu 1G --gres gpu:a100:2 -C fast"
    shell(cluster, f"sbatch -H {options} --nice=5 --no-requeue --signal B:USR1@120 --wrap true")
    job = newest(cluster)
    wanted = {"project": "physics", "class": "normal", "time": 86400, "cpus": 2, "gpus": 2}
    wanted |= {"memory": 2 << 30, "priority": -5, "requeue": False, "state": "held"}
    assert {name: job[name] for name in wanted} == wanted
    assert job["require"] == {"fast": "true", "model": "a100"}
    assert job["warn"] == "SIGUSR1@120s:main"


def test_a_long_script_with_any_bytes_arrives_whole(cluster):
    text = b"#!/bin/sh\ncat <<'END'\n" + (body := b"\xe9 $x {index} '\\ %j\n" * 10_000) + b"END\n"
    (cluster.cwd / "job.sh").write_bytes(text)
    assert shell(cluster, "run -a 1 -o out job.sh").stdout == "status 0\n"
    assert (cluster.cwd / "out").read_bytes() == body


def test_a_script_requeues_itself_and_keeps_its_id(cluster):
    lines = "'echo $SLURM_JOB_ID ${SLURM_RESTART_COUNT:-0}' '[ $SLURM_RESTART_COUNT ] && exit'"
    requeue = "'scontrol requeue $SLURM_JOB_ID; sleep 600'"
    done = shell(
        cluster, f"script {lines} {requeue}; run -o out --open-mode=append job.sh; cat out"
    )
    job = newest(cluster)["id"]
    assert [line for line in done.stdout.splitlines() if "erminated" not in line] == [
        "status 0",
        f"{job} 0",
        f"{job} 1",
    ]


def test_a_huge_array_is_one_row(cluster):
    done = shell(cluster, "held -a 1-1000000%5 --wrap true; squeue -h -j $j -o %i")
    assert done.stdout == f"{newest(cluster)['id']}_[1-1000000%5]\n"


def test_a_name_cannot_forge_a_row_or_a_column(cluster):
    script = (
        "held -J 'a|b' --comment $'x\\ny\\e[2J' --wrap true; sacct -nP -j $j -o JobName,Comment"
    )
    assert shell(cluster, script).stdout == "a?b|x?y?[2J\n"


def test_only_its_user_may_cancel_a_job(cluster):
    token = cluster.call("POST", "/users", {"name": "stranger"})["token"]
    job = int(shell(cluster, "held --wrap true; echo $j").stdout)
    done = shell(cluster, f"scancel {job}", RUNRIG_TOKEN=token)
    assert (done.returncode, cluster.job(job)["state"]) == (1, "held")


def test_srun_spreads_its_tasks_over_the_nodes_of_a_job(cluster, two_nodes):
    step = "srun sh -c 'echo \\$SLURM_PROCID \\$SLURM_LOCALID \\$SLURMD_NODENAME'"
    done = shell(cluster, f'run -N2 --ntasks-per-node 2 -o out --wrap "{step}"; sort out')
    (cluster.cwd / "in").write_text("given\n")
    (cluster.cwd / "look").write_text(
        'read word; echo $word "$SECRET" $(cat /proc/*/cmdline | grep -c "canar[y]")'
    )
    looking = "sbatch -QW -N2 -o seen --wrap 'srun -i in sh look 2>/dev/null'"
    shell(cluster, looking, SECRET="a 'canary'")
    status, *lines = (line.split() for line in done.stdout.splitlines())
    assert status == ["status", "0"]
    assert [line[:2] for line in lines] == [["0", "0"], ["1", "1"], ["2", "0"], ["3", "1"]]
    assert {lines[0][2], lines[2][2]} == {"node1", "node2"}
    assert (cluster.cwd / "seen").read_text().splitlines() == ["given a 'canary' 0"] * 2


def test_interrupting_srun_cancels_its_job(cluster):
    argv = ["srun", "sh", "-c", "touch ready; exec sleep 600"]
    with subprocess.Popen(argv, cwd=cluster.cwd, env=cluster.env, stdin=subprocess.DEVNULL) as srun:
        until((cluster.cwd / "ready").exists)
        srun.terminate()
    assert newest(cluster)["state"] == "cancelled"


def test_srun_passes_on_a_stdin_that_is_slow_large_and_binary(cluster):
    data = random.Random(1).randbytes(3 << 20)
    argv = ["srun", "sh", "-c", "touch ready; sha256sum"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=cluster.cwd, env=cluster.env, **pipes) as srun:
        until((cluster.cwd / "ready").exists)
        said, _ = srun.communicate(data)
    assert (srun.returncode, said.split()[0].decode()) == (0, hashlib.sha256(data).hexdigest())


def test_srun_ends_with_its_task_though_its_stdin_is_open_or_endless(cluster):
    options = {"cwd": cluster.cwd, "env": cluster.env, "stdin": subprocess.PIPE}
    with subprocess.Popen(["srun", "true"], **options) as srun:
        assert srun.wait(60) == 0
    done = shell(cluster, "yes | srun head -1; echo ${PIPESTATUS[1]}; echo a | srun -n 2 cat")
    assert done.stdout.split() == ["y", "0", "a"]


def test_srun_fails_if_its_stdin_is_cut(cluster):
    argv = ["srun", "sh", "-c", "read line; touch ready; cat"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=cluster.cwd, env=cluster.env, bufsize=0, **pipes) as srun:
        srun.stdin.write(b"the first half\n")
        until((cluster.cwd / "ready").exists)
        os.kill(*cluster.pids("gateway"), signal.SIGKILL)
        assert srun.wait(60) == 1
        assert b"its stdin was cut" in srun.stderr.read()


def test_the_number_of_threads_is_that_of_the_cpus_unless_somebody_chose_it(cluster):
    say = "printenv OMP_NUM_THREADS"
    scripts = {
        f"-n 2 --wrap '{say}'": "2",
        f"-n 2 --wrap 'srun -n 1 -c 2 {say}'": "2",
        f"-n 2 --wrap 'srun {say}'": "1 1",
        f"-n 2 --wrap 'OMP_NUM_THREADS=7 srun {say}'": "7 7",
        f"--export ALL,OMP_NUM_THREADS=2 -n 2 --wrap 'srun {say}'": "2 2",
    }
    for options, threads in scripts.items():
        assert shell(cluster, f"sbatch -QW -o out {options}; xargs <out").stdout == f"{threads}\n"
    cluster.run("run", "--", "sbatch", "-QW", "-c", 2, "-o", "nested", "--wrap", say)
    assert (cluster.cwd / "nested").read_text() == "2\n"


def test_an_arrays_tasks_do_not_empty_a_file_that_they_share(cluster):
    done = shell(cluster, "sbatch -QW -a 1-3%1 -o out --wrap 'echo $SLURM_ARRAY_TASK_ID'; sort out")
    assert done.stdout.split() == ["1", "2", "3"]
    assert "they append to it" in done.stderr


def test_installing_replaces_nothing_but_its_own(cluster):
    cluster.run("slurm", "install", "bin")
    cluster.run("slurm", "install", "bin")
    (real := cluster.cwd / "bin" / "sinfo").write_text("the real one")
    assert "is not Runrig's" in cluster.refused("slurm", "install", "bin")
    assert real.read_text() == "the real one"
