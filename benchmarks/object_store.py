"""A large input through SeaweedFS: its time beside boto3's, and its bytes through the gateway.

`python -m benchmarks.object_store 200M` tries it at another size.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks import report
from benchmarks.files import fill
from benchmarks.rig import rig
from runrig_shared.net.tokens import JoinToken
from runrig_shared.units import format_size, parse_size
from tests.support.net.wire import Wire
from tests.support.programs.seaweed import BUCKET, running_seaweed

SIZE, ROUNDS = 2 << 30, 2


def main(size=SIZE):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        store = stack.enter_context(running_seaweed(folder))
        cluster = stack.enter_context(rig("--broker", "local", "--no-agent")).cluster
        cluster.run("up", "--files", f"s3://{BUCKET}/bench", env=store.env)
        invitation = JoinToken.parse(cluster.run("node", "invite").out)
        wire = stack.enter_context(Wire(invitation.url))
        offer = ("--shared-account", "--cache-size", f"{2 * size}B")
        cluster.join("one", *offer, token=str(invitation._replace(url=wire.url)))
        tokens = {
            "An administrator": cluster.call("POST", "/users", {"name": "ada", "admin": True}),
            "An ordinary user": cluster.call("POST", "/users", {"name": "ann"}),
        }
        rows, shares = [], []
        for who, added in tokens.items():
            login = {"RUNRIG_URL": wire.url, "RUNRIG_TOKEN": added["token"]}
            peer, ours, before = [], [], sum(wire.passed.values())
            for _ in range(ROUNDS):
                fill(path := cluster.folder / "input", size)
                peer.append(up_and_down(store.client, path))
                began = time.time()
                done = cluster.run("run", "--input", "input", "--", "date", "+%s.%N", env=login)
                ours.append(float(done.out) - began)
            shares.append((sum(wire.passed.values()) - before) / size / ROUNDS)
            speed = f"{median(peer) / median(ours):.2f}"
            rows.append((who, report.spread(peer, 1), report.spread(ours, 1), speed))
    report.table(
        f"An input of {format_size(size)}, {ROUNDS} rounds: median (range)",
        ("sender", "boto3 up and down, s", "submit to the task's start, s", "speed / boto3's"),
        rows,
    )
    report.target("percent of the bytes through the gateway", 100 * max(shares), at_most=1)


def up_and_down(client, path):
    began = time.perf_counter()
    client.upload_file(path, BUCKET, "peer")
    client.download_file(BUCKET, "peer", copy := path.with_name("copy"))
    seconds = time.perf_counter() - began
    copy.unlink()
    client.delete_object(Bucket=BUCKET, Key="peer")
    return seconds


if __name__ == "__main__":
    main(*map(parse_size, sys.argv[1:]))
