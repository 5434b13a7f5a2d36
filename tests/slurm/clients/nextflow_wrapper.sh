#!/bin/bash
# It behaves as the script in which Nextflow runs a task: the task is a background child whose
# output goes through tee, and only the EXIT trap tells Nextflow how it ended.
#SBATCH -J nf-ALIGN_1
#SBATCH -o .command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH -t 01:00:00
set -eu
record() {
    status=${task_status:-$?}
    printf %s "$status" >.exitcode
    exit "$status"
}
trap record EXIT
trap 'set +e; kill "$task" 2>/dev/null' TERM INT USR2
trap '' USR1
touch .command.begin
set +e
(set -o pipefail; (bash -ue .command.sh | tee .command.out) 3>&1 1>&2 2>&3 | tee .command.err) &
task=$!
wait "$task" || task_status=$?
