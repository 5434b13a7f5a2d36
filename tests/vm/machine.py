"""A virtual machine, emulated so that it needs nothing of the host's processor or kernel."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

TIMEOUT = 600
KERNEL_OPTIONS = (
    "root=/dev/vda rw console=ttyS0 quiet mitigations=off no_timer_check systemd.getty_auto=no "
    "systemd.mask=getty.target systemd.mask=timers.target systemd.mask=e2scrub_reap.service "
    f"systemd.default_timeout_start_sec={TIMEOUT} systemd.journald.forward_to_console=1"
)


class Guest:
    def __init__(self, link):
        link.settimeout(TIMEOUT)
        self._link, self._answers = link, link.makefile()

    def close(self):
        self._answers.close()

    def wait_for_boot(self):
        while "booted" not in (line := self._answers.readline()):
            assert line, "QEMU has ended"

    def run(self, script):
        self._send(script)
        status, output, errors = json.loads(self._answers.readline())
        assert status == 0, f"{script} ended with {status}: {output}{errors}"
        return output.strip()

    def until(self, script):
        """Return its output once it succeeds."""
        deadline = time.monotonic() + TIMEOUT
        while True:
            self._send(script)
            status, output, errors = json.loads(self._answers.readline())
            if status == 0:
                return output.strip()
            assert time.monotonic() < deadline, f"{script} never succeeded: {output}{errors}"
            time.sleep(2)

    def reboot(self):
        self._send("systemctl reboot")
        self.wait_for_boot()

    def _send(self, script):
        self._link.sendall(json.dumps(script).encode() + b"\n")


@contextmanager
def booted(console):
    boot = Path(os.environ["RUNRIG_VM_ROOT"]) / "boot"
    ours, theirs = socket.socketpair()
    command = [
        *("qemu-system-x86_64", "-accel", "tcg", "-smp", "1", "-m", "1536"),
        *("-nodefaults", "-display", "none", "-append", KERNEL_OPTIONS),
        *("-kernel", *boot.glob("vmlinuz-*"), "-initrd", *boot.glob("initrd.img-*")),
        *("-drive", f"file={os.environ['RUNRIG_VM_DISK']},format=raw,if=virtio,cache=unsafe"),
        *("-nic", "user,model=virtio-net-pci,ipv6=off", "-device", "virtio-rng-pci"),
        *("-chardev", f"socket,id=commands,fd={theirs.fileno()}"),
        *("-serial", f"file:{console}", "-serial", "chardev:commands"),
    ]
    with ours, theirs, subprocess.Popen(command, pass_fds=[theirs.fileno()]) as qemu:
        theirs.close()
        guest = Guest(ours)
        try:
            guest.wait_for_boot()
            yield guest
        finally:
            guest.close()
            qemu.kill()
