# Starts a batch script: sets the variables that only its node knows, and becomes its interpreter.
# It is plain sh, so that a node needs nothing of this package.
if [ -n "$SLURM_ARRAY_TASK_COUNT" ]; then
    export SLURM_ARRAY_JOB_ID="$RUNRIG_JOB_ID" SLURM_ARRAY_TASK_ID="$RUNRIG_TASK_INDEX"
    SLURM_JOB_ID=$(printf %s%010d "$RUNRIG_JOB_ID" "$RUNRIG_TASK_INDEX")
else
    SLURM_JOB_ID=$RUNRIG_JOB_ID
fi
export SLURM_JOB_ID SLURM_JOBID="$SLURM_JOB_ID" SLURM_TASK_PID=$$ SLURMD_NODENAME="$RUNRIG_NODE"
export SLURM_JOB_NODELIST="${RUNRIG_HOSTS:-$RUNRIG_NODE}"
export SLURM_NODELIST="$SLURM_JOB_NODELIST"
[ "$RUNRIG_ATTEMPT" -gt 1 ] && export SLURM_RESTART_COUNT=$((RUNRIG_ATTEMPT - 1))
[ -n "$SLURM_GPUS_ON_NODE" ] && export SLURM_JOB_GPUS="$CUDA_VISIBLE_DEVICES"
export RUNRIG_SLURM_JOB="$$ $RUNRIG_SLURM_JOB"

# Both files are deleted at once, so nothing is left however the job ends. The second is srun's.
runrig_file=$(mktemp "${TMPDIR:-/tmp}/runrig-slurm.XXXXXXXX" 2>/dev/null || mktemp /tmp/runrig-slurm.XXXXXXXX) || exit 1
runrig_part=0
while eval "[ -n \"\$RUNRIG_SLURM_SCRIPT_$runrig_part\" ]"; do
    eval "printf %s \"\$RUNRIG_SLURM_SCRIPT_$runrig_part\"" >>"$runrig_file" || { rm -f "$runrig_file"; exit 1; }
    unset "RUNRIG_SLURM_SCRIPT_$runrig_part"
    runrig_part=$((runrig_part + 1))
done
exec 7<"$runrig_file"
rm -f "$runrig_file"
runrig_file=$(mktemp "$runrig_file.XXXXXXXX") || exit 1
exec 8<"$runrig_file"
rm -f "$runrig_file"
eval "set -- $RUNRIG_SLURM_COMMAND"
unset RUNRIG_SLURM_COMMAND RUNRIG_SLURM_START $RUNRIG_SLURM_MISLEADING RUNRIG_SLURM_MISLEADING
exec "$@"
