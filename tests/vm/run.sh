#!/usr/bin/env bash
# Boots Debian in QEMU with this checkout's Runrig and units. It needs root, on Debian.
# SUITE chooses the guest: bookworm has systemd 252, and trixie has 257.
set -euo pipefail
cd "$(dirname "$0")/../.."
export PATH="$PWD/.venv/bin:$PATH"
suite=${SUITE:-bookworm}
work=/var/tmp/runrig-tests-$UID/vm
root=$work/$suite

packages=(qemu-system-x86 debootstrap e2fsprogs iproute2)
dpkg --status "${packages[@]}" >/dev/null 2>&1 ||
    { apt-get update && apt-get install --yes --no-install-recommends "${packages[@]}"; }
python -c 'from runrig_cluster.provision import rabbitmq; rabbitmq.install(print)'
mkdir -p "$work"
exec 9>"$root.lock"
flock 9
bash tests/vm/root.sh "$suite" "$root"

rm -rf "$root/tmp/wheel"
uv build --quiet --wheel --out-dir "$root/tmp/wheel"
cp constraints.txt "$root/tmp/wheel/"
PIP_CERT=/etc/ssl/certs/ca-certificates.crt PIP_FIND_LINKS='' chroot "$root" sh -ec '
    /opt/runrig/bin/pip uninstall --quiet --quiet --yes runrig
    /opt/runrig/bin/pip install --quiet --no-cache-dir -c /tmp/wheel/constraints.txt /tmp/wheel/*.whl'

cp systemd/*.service tests/vm/guest/commands.service "$root/etc/systemd/system/"
cp tests/vm/guest/commands.py "$root/opt/"
printf '[Match]\nType=ether\n[Network]\nDHCP=ipv4\nLinkLocalAddressing=no\n' \
    >"$root/etc/systemd/network/wired.network"
chroot "$root" systemctl --quiet enable commands.service systemd-networkd.service

export RUNRIG_VM_ROOT=$root RUNRIG_VM_DISK=$root.img
trap 'rm -f "$RUNRIG_VM_DISK"' EXIT
rm -f "$RUNRIG_VM_DISK"
mke2fs -q -t ext4 -d "$root" "$RUNRIG_VM_DISK" 3G

# The head runs outside the guest, for speed. In a network of their own, nothing else reaches it.
unshare --net sh -ec 'ip link set lo up; ip address add 192.0.2.1/32 dev lo; exec "$@"' - \
    pytest -o python_files='check_*.py' --timeout 1200 --verbose --durations 0 tests/vm "$@"
