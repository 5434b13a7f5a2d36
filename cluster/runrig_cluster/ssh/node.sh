# What `runrig node add` does on a host. The caller appends variables, and a call of one function.
# Folders have the host's name or kind in them, since machines often share users' home folders.
set -eu
base=$HOME/.local/share/runrig

node_folder() { echo "$base/nodes/$cluster-$(uname -n)"; }
version_folder() { echo "$base/versions/$build-$(uname -m)"; }
fail() { echo "$1" >&2; exit 1; }

describe() {
    [ "$(uname -s)" = Linux ] || fail "a node needs Linux, and this is $(uname -s)"
    for program in flock setsid; do
        command -v $program > /dev/null || fail "$program is missing: it comes with util-linux"
    done
    [ -e "$(version_folder)/complete" ] && has=installed || has=missing
    echo "$has $(uname -m) $(uname -n)"
}

make_room() { mktemp -d "${TMPDIR:-/tmp}/runrig.XXXXXXXX"; }

# It takes the folder of the wheel, which may also hold uv.
install() {
    sent=$1 version=$(version_folder)
    trap 'rm -rf "$sent"' EXIT
    mkdir -p "$base/versions"
    exec 9> "$version.lock"
    flock 9
    [ ! -e "$version/complete" ] || return 0
    rm -rf "$version"
    if chmod +x "$sent/uv" 2> /dev/null && "$sent/uv" --version > /dev/null 2>&1; then
        export UV_SYSTEM_CERTS=1 UV_NATIVE_TLS=1
        "$sent/uv" venv --quiet --no-project --python '>=3.11' "$version"
        "$sent/uv" pip install --quiet --compile-bytecode --python "$version" "$sent"/*.whl
    else
        python3 -m venv "$version" >&2
        "$version/bin/pip" install --quiet "$sent"/*.whl
    fi
    touch "$version/complete"
}

# These are below the range from which the kernel gives out ports.
free_ports() {
    "$(version_folder)/bin/python" -c '
import contextlib, random, socket
found = []
while len(found) < 2:
    with contextlib.suppress(OSError):
        found.append(socket.create_server(("127.0.0.1", random.randrange(20000, 32000))))
print(*(each.getsockname()[1] for each in found))'
}

joined_as() {
    work=$(node_folder)/work
    "$(version_folder)/bin/python" -c 'import json, sys; print(json.load(open(sys.argv[1]))["name"])' \
        "$work/node.json" 2> /dev/null || echo
}

# The agent holds the lock until it has gone. Its tasks are in sessions of their own.
stop() {
    cd "$(node_folder)" 2> /dev/null || return 0
    flock -n lock true || kill -TERM "-$(cat pid)"
    flock -w 120 lock true || fail "its agent does not stop"
}

# It takes the agent's options, which the agent remembers.
start() {
    stop
    node=$(node_folder)
    mkdir -p "$node"
    cd "$node"
    ln -sfn "$(version_folder)" version
    [ ! -e agent.log ] || mv agent.log agent.log.1
    : > agent.log
    chmod 600 agent.log
    cat > start <<'END'
#!/bin/sh
# This keeps a Runrig agent running, until its node is removed or its options are refused.
cd "$(dirname "$0")" && exec 9> lock >> agent.log 2>&1 && flock -w 5 9 || exit
echo $$ > pid
while version/bin/runrig agent --work-dir "$PWD/work" "$@"; [ $? != 2 ] && [ -e work/node.json ]; do
    unset RUNRIG_JOIN
    set --
    sleep 2
done
if [ ! -e work/node.json ] && crontab -l 2> /dev/null | grep -qF "$PWD/start"; then
    crontab -l | grep -vF "$PWD/start" | crontab -
fi
END
    rm -f pid
    RUNRIG_JOIN=$invitation setsid sh "$node/start" "$@" > /dev/null 2>&1 &
    until [ -e pid ] || ! kill -0 $! 2> /dev/null; do sleep 0.1; done
}

start_at_boot() {
    start=$(node_folder)/start
    others=$(crontab -l 2> /dev/null | grep -vF "$start" || true)
    line="@reboot [ \"\$(uname -n)\" != '$(uname -n)' ] || setsid sh -l '$start'"
    printf '%s\n' ${others:+"$others"} "$line" | crontab - > /dev/null 2>&1 && echo yes || echo no
}

has_connected() {
    cd "$(node_folder)"
    ! flock -n lock true || fail "the agent has stopped: $(grep -v '^{' agent.log | tail -n 3)"
    ! grep -q 'connected to the broker' agent.log || echo yes
}

wait_until_stopped() { flock -w 30 "$(node_folder)/lock" true; }

is_listening() {
    "$(version_folder)/bin/python" -c '
import socket, sys, time
for _ in range(150):
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", int(sys.argv[1]))) == 0:
            sys.exit(print("yes"))
    time.sleep(0.1)' "$1"
}
