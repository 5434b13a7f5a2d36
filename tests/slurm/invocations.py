"""Common uses of Slurm's commands, as shell scripts, for both Slurm and Runrig to run.

Each cluster has one node, `node1`, with 4 CPUs and 4G, in one partition, `normal`, and two
licences named `db`. Job ids start at 1000, so that they are equally wide.
`python -m tests.slurm.record` records Slurm's side.
"""

import getpass
import os
import re
import subprocess
from pathlib import Path

RECORDING = Path(__file__).with_name("recorded.json")
FIRST_JOB = 1000

PRELUDE = r"""
script() { printf '%s\n' '#!/bin/bash' "$@" >job.sh; }
until_() { for _ in $(seq 1200); do eval "$1" && return; sleep 0.05; done; echo "never: $1"; }
run() { j=$(sbatch --parsable --wait "$@"); echo "status $?"; }
held() { j=$(sbatch --parsable --hold "$@"); }
started() { j=$(sbatch --parsable "$@"); until_ '[ -e ready ]'; }
gone() { until_ "[ -z \"\$(squeue -h -j $j)\" ]"; }
final() { sacct -nXP -j $j -o JobName,State | grep -cv -e ^allocation -e PENDING -e RUNNING; }
ended() { gone; until_ "[ \$(final) = ${1:-1} ]"; }
show() { for name; do echo "$name=$(printenv "$name" || echo unset)"; done; }
export -f show
"""
STAYS = "--wrap 'touch ready; exec sleep 600'"

INVOCATIONS = {
    # sbatch
    "a script": "script 'echo out; echo err >&2'; sbatch --wait job.sh; cat slurm-*.out; ls",
    "a script on stdin": "script 'echo ran'; run <job.sh; cat slurm-$j.out",
    "a script's arguments": """script 'printf "<%s>" "$@"'; run job.sh 'a b' --c '{index}'
        cat slurm-$j.out""",
    "a script is copied": """script 'echo first'; held job.sh; rm job.sh; scontrol release $j; gone
        cat slurm-$j.out""",
    "another interpreter": """printf '#!/usr/bin/env python3\\nprint(6 * 7)\\n' >job.py; run job.py
        cat slurm-$j.out""",
    "directives": """script '#SBATCH -J "two words" # why' '#SBATCH --output=%x.%j -c 2' \\
        'show SLURM_JOB_NAME SLURM_CPUS_PER_TASK'; run job.sh; cat two\\ words.$j""",
    "which option wins": """script '#SBATCH -J script -c 2 -o out' 'show SLURM_JOB_NAME'
        SBATCH_JOB_NAME=env run job.sh; cat out; SBATCH_JOB_NAME=env run -J flag job.sh; cat out""",
    "a failure's status": "run --wrap 'exit 7'",
    "an array's worst status": "run -a 1-3 --wrap 'exit $((SLURM_ARRAY_TASK_ID % 3))'",
    "separate streams": "run -o o -e e --wrap 'echo out; echo err >&2'; head o e",
    "appending": """echo before | tee a >b; run -o a --open-mode=append --wrap 'echo after'
        run -o b --wrap 'echo after'; head a b""",
    "an input file": "echo given >in; run -i in -o out --wrap cat; cat out",
    "another folder": "mkdir d; run -D d --wrap 'basename $PWD'; cat d/slurm-$j.out",
    "output patterns": "run -J n -o '%x_%N_%t_%6j_%%.txt' --wrap true; ls | sed s/$j/ID/",
    "an array": """run --array=2-8:3%2 --wrap 'env | grep ARRAY_TASK | sort'
        head slurm-${j}_*.out""",
    "an array's patterns": "run -a 0,7 -o '%A.%3a' --wrap true; ls",
    "variables": """run -n 2 -c 2 --mem 1G -o out --wrap "env | grep -E \\
        '^SLURMD?_(NTASKS|NPROCS|NNODES|CPUS_|MEM_|JOB_(CPUS|NUM|NODEL|PART)|TASKS_|PROCID|NODE)' \\
        | grep -v ALIASES | sort"; cat out""",
    "variables by default": """script 'show SLURM_NTASKS SLURM_CPUS_PER_TASK SLURM_ARRAY_TASK_ID' \\
        'show SLURM_RESTART_COUNT RANK' 'echo $SLURM_JOB_ID $SLURM_JOBID $SLURM_LOCALID' \\
        '[ $SLURM_SUBMIT_DIR = $PWD ] && echo here'; run -o out job.sh; cat out""",
    "exports": """export A=1 B=2; for how in ALL NONE A ALL,B=3 A,C=4; do
        run --export=$how -o out --wrap 'echo "$A,$B,$C"'; cat out; done""",
    "a dependency": """held --wrap 'echo first >file'; first=$j
        j=$(sbatch --parsable -d afterok:$first -o out --wrap 'cat file')
        until_ "squeue -h -j $j -o %r | grep -q Dep"; squeue -h -j $j -o '%T %r %E'
        scontrol release $first; gone; cat out""",
    "after any end": """j=$(sbatch --parsable --wrap false)
        run -d afterany:$j -o out --wrap 'echo ran'; cat out""",
    "after a failure": """held --wrap false; first=$j
        j=$(sbatch --parsable -d afternotok:$first -o out --wrap 'echo ran')
        until_ "squeue -h -j $j -o %r | grep -q Dep"; squeue -h -j $j -o '%T %r %E'
        scontrol release $first; gone; cat out""",
    "after a start": f"""held {STAYS}; first=$j
        j=$(sbatch --parsable -d after:$first -o out --wrap 'echo ran')
        until_ "squeue -h -j $j -o %r | grep -q Dep"; squeue -h -j $j -o '%T %r %E'
        scontrol release $first; gone; cat out; squeue -h -j $first -o %T; scancel $first""",
    "after one task": """first=$(sbatch --parsable -a 1-2 \\
            --wrap '[ $SLURM_ARRAY_TASK_ID = 1 ] || exec sleep 600')
        run -d afterok:${first}_1 -o out --wrap 'echo ran'; cat out; scancel $first""",
    "after each task": """held -a 1-2 --wrap 'echo $SLURM_ARRAY_TASK_ID >made.$SLURM_ARRAY_TASK_ID'
        first=$j; j=$(sbatch --parsable -a 1-2 -d aftercorr:$first -o out.%a \\
            --wrap 'cat made.$SLURM_ARRAY_TASK_ID')
        scontrol release $first; gone; cat out.*""",
    "one at a time": f"""started -J only {STAYS}; first=$j
        j=$(sbatch --parsable -J only -d singleton -o out --wrap 'echo ran')
        until_ "squeue -h -j $j -o %r | grep -q Dep"; squeue -h -j $j -o '%T %r %E'
        scancel $first; gone; cat out""",
    "licences": f"""started -L db:2 {STAYS}; first=$j
        j=$(sbatch --parsable -L db -o out --wrap 'echo ran')
        until_ "squeue -h -j $j -o %r | grep -q Lic"; squeue -h -j $first,$j -o '%T %r %W' | sort
        scancel $first; gone; cat out""",
    "a later beginning": """j=$(sbatch --parsable --begin 2090-03-01T18:30 --wrap true)
        until_ "squeue -h -j $j -o %r | grep -q Beg"; squeue -h -j $j -o '%T %r %S'
        SLURM_TIME_FORMAT='%d.%m. %H' squeue -h -j $j -o %S
        SLURM_TIME_FORMAT=relative squeue -h -j $j -o %S; scancel $j
        run --begin now+1 -o out --wrap 'echo ran'; cat out""",
    "a named node": "run -w node1 -o out --wrap 'echo $SLURMD_NODENAME'; cat out",
    "a whole node": """run --exclusive -o out \\
        --wrap 'echo $SLURM_CPUS_ON_NODE $SLURM_JOB_CPUS_PER_NODE; srun -n 4 echo x'; cat out""",
    "options of many scripts": """run --qos=normal --mem=0 --distribution=block -o out \\
        --wrap 'echo $SLURM_JOB_QOS; srun --mpi=pmi2 echo ran'; cat out""",
    "a trial": "sbatch --test-only -n 2 --wrap true 2>&1 | cut -d ' ' -f 1,2,4-6,8-",
    "a trial that cannot fit": "sbatch --test-only -c 64 --wrap true 2>&1 | tail -1",
    "a script's own path": """script 'if [ $1 ]; then exec echo $1; fi; srun bash $0 a; "$0" b' \\
        'scontrol show job $SLURM_JOB_ID | grep -c "Command=$PWD/job.sh"'
        run -o out $PWD/job.sh; cat out""",
    "variables that choose options": """script 'show SLURM_JOB_NAME; umask'
        SBATCH_WAIT=1 SBATCH_OUTPUT=out SBATCH_NO_REQUEUE=0 SLURM_UMASK=0077 sbatch -Q job.sh
        cat out; held -J listed --wrap true; SQUEUE_FORMAT='%j %T' SQUEUE_NAMES=listed squeue
        SQUEUE_FORMAT=%j squeue -h -j $j -o %T; SINFO_FORMAT=%P sinfo; scancel $j""",
    "an allocation": """salloc -n 2 sh -c 'srun printenv SLURM_PROCID | sort; exit 3' 2>err
        echo $?; grep -e Granted -e Relinquishing err""",
    # What sbatch refuses
    "an unknown licence": "sbatch -L matlab --wrap true",
    "too many licences": "sbatch -L db:3 --wrap true",
    "an unknown node": "sbatch -w node9 --wrap true",
    "an unknown reservation": "sbatch --reservation course --wrap true",
    "an unknown resource": "sbatch --gres fpga:1 --wrap true",
    "an unknown kind of dependency": "sbatch -d before:1 --wrap true",
    "no first line": "echo true >job.sh; sbatch job.sh",
    "CRLF": "printf '#!/bin/sh\\r\\ntrue\\r\\n' >job.sh; sbatch job.sh",
    "an empty script": "touch job.sh; sbatch job.sh",
    "a missing script": "sbatch job.sh",
    "an unknown option": "sbatch --colour=red --wrap true",
    "an unknown directive": "script '#SBATCH --colour=red' true; sbatch job.sh",
    "an unknown partition": "sbatch -p nowhere --wrap true",
    "a bad time": "sbatch -t soon --wrap true",
    "bad memory": "sbatch --mem lots --wrap true",
    "two kinds of memory": "sbatch --mem 1G --mem-per-cpu 1G --wrap true",
    "a bad array": "sbatch -a 5-1 --wrap true",
    "a script with --wrap": "script true; sbatch --wrap true job.sh",
    # squeue
    "a held job": "held -J waits --wrap true; squeue -j $j; scancel $j",
    "a running job": f"""started -J runs {STAYS}; squeue -j $j -o '%.8i %9P %j %T %.2t %D %C %N %R'
        scancel $j; gone""",
    "a held array": """held -J many -a 1-9%2 --wrap true; squeue -h -n many; scancel ${j}_3
        squeue -h -j $j -o %i; squeue -hr -j $j -o '%i %F %K'; scancel $j""",
    "units": """for t in 30 1:30 2:03:04 1-2 1-2:03 1-02:03:00; do held -t $t --mem 2048 --wrap true
        squeue -h -j $j -o '%l %m'; scancel $j; done""",
    "as Nextflow asks": """held --wrap true; squeue --noheader -o '%i %t' -t all -u $USER | grep $j
        scancel $j; squeue --noheader -o '%i %t' -t all -p normal -u $USER | grep $j""",
    "as Snakemake asks": """run -J uuid --wrap false; ended
        squeue '--format=%i|%T' --states=all --noheader --name uuid
        sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State \\
            --starttime $(date -d yesterday +%FT%H:00) --endtime now --name uuid""",
    "the long format": "held -J n --wrap true; squeue -j $j -O JobID:8,Name:.6,State; scancel $j",
    "what a job asks for": """held -c 2 --mem 1G -w node1 --wrap true
        squeue -j $j -o '%c %Q %n'; squeue -j $j -O tres-alloc:19; scancel $j""",
    "an empty queue": "squeue -n nothing",
    "an unknown job": "squeue -j 99999",
    # sacct
    "accounting": """run -J fine --wrap true; ended
        sacct -X -j $j -o JobID,JobName,Partition,AllocCPUS,State,ExitCode""",
    "a failure's record": """run -J a-long-name-indeed --wrap 'exit 3'; ended
        sacct -X -j $j -o JobID,JobName,State%-12,ExitCode,NodeList; sacct -Xbp -j $j""",
    "a signal's record": """run --wrap 'kill -USR1 $$'; ended
        sacct -XnP -j $j -o State,ExitCode""",
    "as submitit asks": """run -a 0-1 --wrap 'exit $SLURM_ARRAY_TASK_ID'; ended 2
        sacct -X -o JobID,State,NodeList --parsable2 -j $j""",
    "sizes and days": """run -J sized --mem 2560 --wrap true; ended
        for unit in K M G; do sacct -XnP -j $j --units $unit -o ReqMem,AllocNodes,MaxVMSize; done
        for day in midnight $(date +%m/%d) $(date +%m/%d/%y-00:00); do
            sacct -XnP -S $day --name sized -o JobName; done""",
    "an unknown field": "sacct -o Colour",
    "no record": "sacct -j 99999",
    # scancel and scontrol
    "cancelling": f"""started {STAYS}; scancel $j; echo $?; gone; squeue -h -t all -j $j -o %T
        scancel $j; echo $?""",
    "cancelling by name": """held -J doomed --wrap true; held -J spared --wrap true
        scancel -n doomed; squeue -h -n doomed,spared -o %j; scancel $j""",
    "cancelling nothing": "scancel",
    "cancelling an unknown job": "scancel 99999",
    "cancelling a word": "scancel last",
    "a signal for the script": """script 'trap "echo caught; exit" USR1' 'touch ready' \\
        'while sleep 0.05; do :; done'
        started -o out job.sh; scancel -b -s USR1 $j; gone; cat out""",
    "a signal for the steps": """script 'trap "echo the script" USR2' \\
        "srun bash -c 'trap \\"echo the step; exit\\" USR2; touch ready; while :; do :; done'"
        started -o out job.sh; scancel --signal=USR2 $j; gone; cat out""",
    "updating": """held -t 5 --wrap true; scontrol update JobId=$j TimeLimit=2:00:00
        squeue -h -j $j -o %l; scontrol show job $j | grep -oE '(JobState|TimeLimit|Reason)=\\S*'
        scancel $j""",
    "showing an unknown job": "scontrol show job 99999",
    "host lists": """scontrol show hostnames 'a[08-10,3],b'
        scontrol show hostlist n1,n2,n3,n7,m""",
    "the configuration": "scontrol show config | grep MinJobAge",
    "the partition": """scontrol show partition \\
        | grep -oE '\\b(PartitionName|Default|MaxTime|Nodes)=\\S*'""",
    # sinfo
    "the cluster": "until_ 'sinfo | grep -q idle'; sinfo; sinfo -s; sinfo -N; sinfo -o %P",
    "a node in use": f"started {STAYS}; sinfo -h -o '%n %t %T %c %m %C'; scancel $j; gone",
    "draining": """scontrol update NodeName=node1 State=DRAIN Reason=dusty; sinfo -h -o '%t %E'
        scontrol update NodeName=node1 State=RESUME; until_ 'sinfo | grep -q "idle "'""",
    # srun
    "a command": "srun -Q sh -c 'echo out; echo err >&2'",
    "a command that fails": "srun -Q sh -c 'exit 4'",
    "a command's stdin": "echo given >in; srun -Q cat <in",
    "several tasks": "srun -Q -l -n 3 sh -c 'echo $SLURM_PROCID of $SLURM_NTASKS' | sort",
    "no command": "srun",
    "steps": """script 'srun printenv SLURM_LOCALID | sort' 'srun -n1 printenv SLURM_STEP_ID' \\
        'srun -n1 false; echo $?' 'srun -o step.%s.%t echo hello'
        run -n 2 -o out job.sh; cat out; head step.*""",
    "steps side by side": """script \\
        'srun -n1 --exact sh -c "until [ -e a ]; do sleep 0.05; done" &' \\
        'srun -n1 --exact touch a; wait; echo both'; run -n 2 -o out job.sh; cat out""",
    "a step appends as its job does": """echo before >step
        run --open-mode=append --wrap 'srun -o step echo after'; cat step""",
    "variables that choose a step's options": """script 'SLURM_LABELIO=1 srun echo a | sort' \\
        'SLURM_NTASKS=1 srun echo b' 'srun -w $SLURM_JOB_NODELIST -n 1 -t 5 echo c'
        run -n 2 -o out job.sh; cat out""",
    "a step that is too big": "run -n 1 -o out --wrap 'srun -n 2 true'; cat out",
}


def outcome(name, folder, env):
    """What it printed, and its status, with ids and the user's name made alike."""
    user = getpass.getuser()
    env = {k: v for k, v in env.items() if not k.startswith(("SLURM_J", "SBATCH_"))}
    done = subprocess.run(
        ["bash", "-c", PRELUDE + INVOCATIONS[name]],
        cwd=folder,
        env=env | {"USER": user, "LC_ALL": "C", "PWD": os.fspath(folder)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=170,
    )

    def lines(text):
        text = re.sub(r"(?<![0-9])1[0-9]{3}(?![0-9])(?<!=1024)", "1000", text)
        return text.replace(f" {user[:8]:>8} ", "     USER ").splitlines()

    return {"stdout": lines(done.stdout), "stderr": lines(done.stderr), "status": done.returncode}
