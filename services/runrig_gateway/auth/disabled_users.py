"""Tells the orchestrator which users are disabled, so that it holds their jobs."""

import asyncio
import logging

from runrig_gateway.auth.accounts import Accounts
from runrig_gateway.store import GatewayStore
from runrig_shared.errors import Refused, StoreError
from runrig_shared.events.runtime import Done
from runrig_shared.events.storage import PauseUsers
from runrig_shared.service.runtime import Runtime

TRY_AGAIN_AFTER = 1.0
_TOLD = "paused_users"  # What the orchestrator has confirmed, or False while that is in doubt.

log = logging.getLogger("runrig.gateway")


class DisabledUsers:
    """A user is locked out at once, even if the orchestrator can be told only later."""

    def __init__(self, store: GatewayStore, accounts: Accounts, runtime: Runtime) -> None:
        self._store, self._accounts, self._runtime = store, accounts, runtime
        self._turn, self._untold = asyncio.Lock(), asyncio.Event()

    async def run(self) -> None:
        await self.tell()
        while await self._untold.wait():
            await asyncio.sleep(TRY_AGAIN_AFTER)
            await self.tell()

    async def tell(self) -> None:
        async with self._turn:
            names = tuple(user.name for user in self._accounts.everyone() if user.disabled)
            try:
                with self._store.transaction():
                    if not (is_told := self._store.fact(_TOLD, ()) == names):
                        self._store.set_fact(_TOLD, False)
                if not is_told:
                    await self._runtime.ask(PauseUsers(users=names), Done)
                    with self._store.transaction():
                        self._store.set_fact(_TOLD, names)
                self._untold.clear()
            except (Refused, StoreError) as error:
                log.debug("the jobs of disabled users will be held later: %s", error)
                self._untold.set()
