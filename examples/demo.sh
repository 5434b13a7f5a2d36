#!/bin/sh
# Counts the primes below three million, in 60 tasks, on a cluster that it then throws away.
set -eu
cd "$(dirname "$0")"
unset RUNRIG_URL RUNRIG_TOKEN
RUNRIG_HOME=$(mktemp -d)
export RUNRIG_HOME
trap 'runrig down --requeue; rm -rf "$RUNRIG_HOME"' EXIT
trap 'exit 130' INT TERM

show() {
    echo "\$ $*" >&2
    "$@"
}

show runrig up
show runrig nodes
show runrig run --array 0-59 -- python count_primes.py '{index}' >"$RUNRIG_HOME/counts"
show runrig jobs

total=0
while read -r count; do total=$((total + count)); done <"$RUNRIG_HOME/counts"
echo "There are $total primes below 3,000,000."
