"""The thread that opens the job, uploads blobs and adds items."""

import secrets
import time

from runrig.errors import Refused
from runrig.executor.ledger import Batch
from runrig.executor.link import Link, notice
from runrig.executor.pickling.blobs import Blob, listing
from runrig.executor.pool import Job, Pool
from runrig.executor.task_results import WorkerFailed
from runrig.submit.options import body_of
from runrig_shared.answers.jobs import Accepted
from runrig_shared.answers.output import ItemsAdded
from runrig_shared.errors import NO_JOB


class Sender:
    def __init__(self, pool: Pool) -> None:
        self._pool, self._link = pool, Link(pool.login, stop=pool.stopped)

    def run(self) -> None:
        with self._link:
            while self._wait():
                self._step()

    def _wait(self) -> bool:
        pool = self._pool
        with pool.lock:
            while not pool.stopped.is_set():
                if not pool.ledger.can_send or (pool.job and pool.job.closed):
                    pool.to_send.wait()
                elif (held := pool.hold_until - time.monotonic()) > 0:
                    pool.to_send.wait(min(held, 1))
                else:
                    return True
        return False

    def _step(self) -> None:
        pool = self._pool
        if (job := pool.job) is None:
            self._open()
            return
        with pool.lock:
            count, blobs = pool.ledger.peek(job.id)
        parcels = self._upload(blobs) if blobs else []
        with pool.lock:
            if pool.job is not job or time.monotonic() < pool.hold_until:
                return
            batch = pool.ledger.send(count, job.id, blobs)
            pool.posting, first = bool(batch.calls), batch.calls[0].index if batch.calls else 0
            held_up = None if first else next(iter(pool.ledger.unsent), None)
            pool.to_receive.notify()
        try:
            if first:
                self._add(job, batch, first, blobs, parcels)
        finally:
            self._posted()
            pool.settle(batch.failed)
        for parent in held_up.packed.parents if held_up else ():
            if not parent.address:  # Another pool has yet to send it.
                parent.wait_for_address(0.1)  # The wait is short, as its child may be cancelled.
                break

    def _open(self) -> None:
        pool = self._pool
        self._link.upload(pool.launch.files)
        with pool.lock:
            if pool.stopped.is_set():
                return
            pool.posting = True
        try:
            body = body_of(pool.launch.spec.to_fields()) | {"key": secrets.token_hex(16)}
            opened = self._link.post(Accepted, "/jobs", body)
            with pool.lock:
                pool.job, pool.latest_job = Job(opened.id), opened.id
        finally:
            self._posted()
        for text in opened.notices:
            notice(text)

    def _upload(self, blobs: set[Blob]) -> list[str]:
        """Return the digests of the manifests that name them."""
        payloads = [*filter(None, (blob.unsent for blob in blobs)), listing(blobs)]
        self._link.upload([payload.source() for payload in payloads])
        with self._pool.lock:
            for blob in blobs:
                blob.unsent = None
                self._pool.ledger.release(blob)
            self._pool.changed.notify_all()
        return [payloads[-1].digest]

    def _add(
        self, job: Job, batch: Batch, first: int, blobs: set[Blob], parcels: list[str]
    ) -> None:
        body = {
            "items": [call.packed.item for call in batch.calls],
            "parents": batch.edges,
            "key": f"executor-{first}",
            "parcels": parcels,
        }
        if self._pool.keys:
            body["call_keys"] = [call.packed.key.hex() for call in batch.calls]
        try:
            while (
                given := self._link.post(ItemsAdded, f"/jobs/{job.id}/items", body).first
            ) is None:
                pass  # The backlog is full.
        except Refused as refusal:
            if refusal.code != "conflict" and refusal.cause != NO_JOB:
                raise
            with self._pool.lock:  # The receiver will see the job end, and then another is opened.
                job.closed = True
                self._pool.ledger.take_back([call for call in batch.calls if call.index])
                self._pool.to_receive.notify()
            return
        if given != first:
            raise WorkerFailed(f"job {job.id} was given items by something other than its executor")
        for blob in blobs:
            blob.job = job.id
        with self._pool.lock:
            for call in batch.calls:
                call.show_address(job.id)

    def _posted(self) -> None:
        with self._pool.lock:
            self._pool.posting = False
            self._pool.changed.notify_all()
