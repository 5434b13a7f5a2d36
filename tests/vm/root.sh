#!/usr/bin/env bash
# Builds a Debian root with systemd, a kernel and Runrig's dependencies, unless it is there already.
set -euo pipefail
suite=$1 root=$2
[ -e "$root/etc/built" ] && exit

rm -rf "$root"
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
debootstrap --variant=minbase \
    --include=systemd,systemd-sysv,udev,dbus,python3-venv,ca-certificates,linux-image-cloud-amd64 \
    "$suite" "$root" "$mirror" >"$root.log"
rm -rf "$root"/var/cache/apt/archives/*.deb
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
chroot "$root" python3 -m venv /opt/runrig
echo guest >"$root/etc/hostname"
echo 127.0.0.1 localhost guest >"$root/etc/hosts"
touch "$root/etc/built"
