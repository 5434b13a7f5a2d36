"""Runs in the guest: takes shell scripts from the second serial port, and answers each in JSON."""

import json
import subprocess
import tty

with open("/dev/ttyS1", "rb") as requests, open("/dev/ttyS1", "w") as answers:
    tty.setraw(requests)
    print(json.dumps("booted"), file=answers, flush=True)
    for line in requests:
        done = subprocess.run(["bash", "-ec", json.loads(line)], capture_output=True, text=True)
        print(json.dumps([done.returncode, done.stdout, done.stderr]), file=answers, flush=True)
