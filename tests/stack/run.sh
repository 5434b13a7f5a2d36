#!/usr/bin/env bash
# Runs compose.yaml on podman, in a network of its own. It needs root, on Debian 12.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=${XDG_CACHE_HOME:-$HOME/.cache}/runrig/stack
compose=$(.venv/bin/python -c 'from tests.support.programs.conda import *; print(installed("docker-compose"))')
export PATH="$PWD/.venv/bin:$compose/bin:$PATH"
export CONTAINERS_CONF=$work/containers.conf CONTAINERS_STORAGE_CONF=$work/storage.conf

if [ "${1:-}" != inside ]; then
    packages=(podman runc netavark aardvark-dns debootstrap iptables iproute2 catatonit)
    dpkg --status "${packages[@]}" >/dev/null 2>&1 ||
        { apt-get update && apt-get install --yes --no-install-recommends "${packages[@]}"; }
    mkdir -p "$work"
    cat >"$CONTAINERS_CONF" <<FILE
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
tmp_dir = "$work/tmp"
[network]
network_backend = "netavark"
network_config_dir = "$work/networks"
FILE
    printf '[storage]\ndriver = "overlay"\ngraphroot = "%s"\nrunroot = "%s"\n' \
        "$work/storage" "$work/run" >"$CONTAINERS_STORAGE_CONF"
    bash tests/stack/images.sh "$work"
    exec unshare --net bash "$0" inside
fi

ip link set lo up
# The containers stay under the caller's own limits. Given one ulimit, podman drops those above.
parent=$(awk -F: '$2 == "memory" || $1 == "0" { print $3; exit }' /proc/self/cgroup)
{
    echo services:
    for service in $(docker-compose config --services); do
        limits=$([ "$service" != rabbitmq ] || echo "nproc: 4096")
        echo "  $service: { cgroup_parent: $parent, ulimits: { $limits } }"
    done
} >"$work/cgroups.yaml"

podman system service --time 0 "unix://$work/podman.sock" 2>"$work/podman.log" &
engine=$!
# podman leaves health checks to systemd's timers, which may not be here.
while sleep 2; do
    for container in $(podman ps --quiet); do podman healthcheck run "$container" || true; done
done >/dev/null 2>&1 &
checks=$!
export DOCKER_HOST=unix://$work/podman.sock COMPOSE_FILE=compose.yaml:$work/cgroups.yaml
export RUNRIG_OPEN_FILES=5000 # This may not pass the caller's hard limit.
export RUNRIG_RABBITMQ_IMAGE=localhost/stand-in-rabbitmq RUNRIG_POSTGRES_IMAGE=localhost/stand-in-postgres
trap 'kill $checks; docker-compose --progress quiet down --volumes --timeout 2; kill $engine' EXIT
until docker-compose ps >/dev/null 2>&1; do sleep 0.2; done
pytest -o python_files='check_*.py' --timeout 900 tests/stack
