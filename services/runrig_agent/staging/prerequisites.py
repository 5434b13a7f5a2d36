"""What a runner must have before an allocation's first slot: the job's secrets, and its image."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from runrig_agent.runner.messages import Image, Message, Secrets, SettingUp
from runrig_agent.runner.process.launch import Account, StartFailed
from runrig_agent.staging.storage.images import NoImage
from runrig_agent.staging.storage.setups import SetupFailed
from runrig_agent.staging.storage.stores import Stores
from runrig_shared.errors import Refused
from runrig_shared.job.grant import Grant


class Prerequisites:
    def __init__(
        self,
        grant: Grant,
        account: Account,
        folder: Path,
        stores: Stores,
        send: Callable[[Message], None],
    ) -> None:
        self.image: Image | None = None
        self.hashed_secrets: dict[str, str] = {}
        self._grant, self._account, self._folder = grant, account, folder
        self._stores, self._send = stores, send
        self._is_pulling = False

    async def provide(self, attempt: int) -> None:
        """Send them to the runner, once. Raises `SetupFailed` if one cannot be had."""
        execution = self._grant.spec.execution
        if execution.secret_names and not self.hashed_secrets:
            secrets = await self._fetch_secrets(attempt)
            self._send(Secrets(secrets))
            self.hashed_secrets = self._stores.setups.hashed(secrets)
        if execution.image and not self.image:
            self.image = await self._find_image(attempt)
            self._send(self.image)

    async def _fetch_secrets(self, attempt: int) -> dict[str, str]:
        execution = self._grant.spec.execution
        ident, names = execution.secrets_id, execution.secret_names
        try:
            found = await self._stores.gateway.use(lambda transfer: transfer.get_secrets(ident))
        except Refused as error:
            raise SetupFailed(attempt, f"its secrets cannot be had: {error}") from None
        if missing := [name for name in names if name not in found]:
            flags = " ".join(f"--secret {name}" for name in missing)
            detail = (
                f"the cluster no longer has its secret {missing[0]}, which no backup holds: "
                f"give it again with `runrig retry {self._grant.job} {flags}`"
            )
            raise SetupFailed(attempt, detail)
        return {name: found[name] for name in names}

    async def _find_image(self, attempt: int) -> Image:
        """A failure is remembered, so that a sweep does not ask a registry once for each task."""
        grant, setups = self._grant, self._stores.setups
        setups.check_failure(grant.job, "image", attempt)
        try:
            pulling = partial(self._say_pulling, True)
            return await self._stores.images.get(grant, self._account, self._folder, pulling)
        except (NoImage, StartFailed, OSError) as error:
            failure = SetupFailed(attempt, str(error))
            setups.note_failure(grant.job, "image", failure)
            raise failure from None
        finally:
            self._say_pulling(False)

    def _say_pulling(self, is_pulling: bool) -> None:
        if is_pulling != self._is_pulling:
            self._is_pulling = is_pulling
            self._send(SettingUp("pulling" if is_pulling else ""))
