"""The values of jobs' secrets, in files that backups leave out.

They never pass over the bus. A job has only its file's id, by which a trusted node asks for it.
"""

import asyncio
import contextlib
import hmac
import json
import logging
import secrets
import time
from collections.abc import Mapping
from pathlib import Path

from runrig_gateway.files.disk import listed
from runrig_shared import limits
from runrig_shared.errors import Refused
from runrig_shared.events.gateway import CheckSecrets
from runrig_shared.events.orchestrator import SecretsChecked
from runrig_shared.files.private_files import read_record, write_record
from runrig_shared.service.runtime import Runtime

FORMAT = 1
FOLDER = "secrets"
UNCLAIMED_FOR = 3600.0  # A submission that no job came of may have been slow, and not refused.
SWEEP_EVERY = 60.0
SWEEP_PAUSE = 1.0
AT_ONCE = 500
_KEY = "key"  # It is the one file that belongs to no job.

log = logging.getLogger("runrig.gateway")


class SecretStore:
    def __init__(self, output: Path) -> None:
        self.folder = output / FOLDER
        self.jobs_ended = asyncio.Event()

    def add(self, values: Mapping[str, str]) -> str:
        self.update(ident := secrets.token_hex(16), values)
        return ident

    def update(self, ident: str, values: Mapping[str, str]) -> None:
        write_record(self.folder / ident, FORMAT, {"values": self.get(ident) | dict(values)})

    def get(self, ident: str) -> dict[str, str]:
        """There are none once they have been deleted, or after a restore."""
        record = read_record(self.folder / ident, FORMAT)
        return dict(record["values"]) if record else {}

    def digest(self, values: Mapping[str, str]) -> str:
        """Its key is in no backup, so a stored digest cannot be used to guess a value."""
        if not (key := self.get(_KEY)):
            self.update(_KEY, key := {"key": secrets.token_hex(32)})
        text = json.dumps(values, sort_keys=True)
        return hmac.new(key["key"].encode(), text.encode(), "sha256").hexdigest()

    async def keep_sweeping(self, runtime: Runtime) -> None:
        await runtime.active.wait()  # A standby shares the folder, but not the store's lock.
        while True:
            self.jobs_ended.clear()
            began = time.monotonic()
            try:
                await self.sweep(runtime)
            except (Refused, OSError) as error:
                log.debug("unused secrets are left for later: %s", error)
            # While jobs keep ending, it takes at most a tenth of the time.
            await asyncio.sleep(max(SWEEP_PAUSE, 10 * (time.monotonic() - began)))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.jobs_ended.wait(), SWEEP_EVERY)

    async def sweep(self, runtime: Runtime) -> None:
        """Delete those that no job can use any more, either as it is or in a retry."""
        now = time.time()
        written = await asyncio.to_thread(self._times)
        names = sorted(written)
        for start in range(0, len(names), AT_ONCE):
            asked = tuple(names[start : start + AT_ONCE])
            request = CheckSecrets(ids=asked, failed_since=now - limits.KEEP_SECRETS)
            found = await runtime.ask(request, SecretsChecked)
            for name in set(asked).difference(found.needed):
                # One that was given again, for a retry, counts as new.
                is_done = written[name] < found.last_ended.get(name, 0)
                if is_done or written[name] < now - UNCLAIMED_FOR:
                    await asyncio.to_thread(self._delete, name, written[name])

    def _times(self) -> dict[str, float]:
        return {
            each.name: each.stat().st_mtime for each in listed(self.folder) if each.name != _KEY
        }

    def _delete(self, name: str, written: float) -> None:
        if (path := self.folder / name).stat().st_mtime == written:
            path.unlink()
