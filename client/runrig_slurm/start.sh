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
if [ -n "$RUNRIG_SLURM_WHOLE" ]; then
    export SLURM_CPUS_ON_NODE="${RUNRIG_CPUS%.*}" SLURM_JOB_CPUS_PER_NODE="${RUNRIG_CPUS%.*}"
    [ "$SLURM_NNODES" -gt 1 ] && SLURM_JOB_CPUS_PER_NODE="$SLURM_CPUS_ON_NODE(x$SLURM_NNODES)"
    RUNRIG_SLURM_JOB="$SLURM_CPUS_ON_NODE ${RUNRIG_SLURM_JOB#* }"
    if [ -n "$CUDA_VISIBLE_DEVICES" ] && [ "$CUDA_VISIBLE_DEVICES" != -1 ]; then
        export SLURM_GPUS_ON_NODE="$(IFS=,; set -- $CUDA_VISIBLE_DEVICES; echo $#)"
    fi
fi
[ -n "$SLURM_GPUS_ON_NODE" ] && export SLURM_JOB_GPUS="$CUDA_VISIBLE_DEVICES"
export RUNRIG_SLURM_JOB="$$ $RUNRIG_SLURM_JOB"

# For --get-user-env, a login's variables go beneath the job's own.
if [ -n "$RUNRIG_SLURM_LOGIN" ]; then
    runrig_own=$(export -p)
    runrig_shell=$(getent passwd "$(id -u)" | cut -d: -f7)
    eval "$(env -i HOME="$HOME" USER="$USER" "${runrig_shell:-/bin/sh}" -l -c \
        'exec /bin/sh -c "export -p >&3"' 3>&1 >/dev/null 2>&1 </dev/null)"
    runrig_path=$PATH
    eval "$runrig_own"
    [ "$RUNRIG_SLURM_LOGIN" = path ] && PATH=$runrig_path:$PATH
fi

# Python imports from its script's folder, even a deleted one, so no other user may write there.
runrig_folder=${TMPDIR:-/tmp}/runrig-slurm-$(id -u)
[ -d "$runrig_folder" ] || mkdir -m 700 "$runrig_folder" 2>/dev/null
if [ -L "$runrig_folder" ] || [ ! -O "$runrig_folder" ]; then
    runrig_folder=$(mktemp -d /tmp/runrig-slurm-XXXXXXXX) || exit 1
fi
# Both files are deleted at once, so nothing is left however the job ends. The second is srun's.
runrig_file=$(mktemp "$runrig_folder/runrig-slurm.XXXXXXXX") || exit 1
chmod u+x "$runrig_file"
runrig_script=/proc/$$/fd/7 # Any of the job's processes can open this.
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
unset RUNRIG_SLURM_COMMAND RUNRIG_SLURM_START RUNRIG_SLURM_LOGIN RUNRIG_SLURM_WHOLE
unset $RUNRIG_SLURM_MISLEADING RUNRIG_SLURM_MISLEADING
exec "$@"
