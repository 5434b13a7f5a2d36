"""Routes that add, list and deprecate app versions."""

import asyncio
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, Field, StrictInt

from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas.parameters import Authenticated, Body
from runrig_gateway.api.schemas.submission import Name
from runrig_gateway.context import Call
from runrig_gateway.files import manifests
from runrig_gateway.http.errors import disk_errors
from runrig_shared import limits
from runrig_shared.answers import cluster as answers
from runrig_shared.answers.cluster import AppVersions, Speed
from runrig_shared.config import table
from runrig_shared.errors import BadInput, Refused
from runrig_shared.events.apps import AppVersion
from runrig_shared.events.base import Digest
from runrig_shared.events.census import NodesListed
from runrig_shared.events.feeder import AppRecord, AppsListed
from runrig_shared.events.gateway import AddApp, DeprecateApp, ListApps, ListNodes
from runrig_shared.files import manifest
from runrig_shared.scheduling import platforms, speeds

MAX_AT_ONCE = 1000

Number = Annotated[StrictInt, Field(ge=0, lt=1 << 62)]
Platform = Annotated[str, AfterValidator(platforms.parse)]
PlanClass = Annotated[str, AfterValidator(lambda name: name and table.name(name))]

router = new_router()


class Version(Body):
    number: Number
    platform: Platform
    plan_class: PlanClass = ""
    files: Digest
    main: str = Field(max_length=limits.MAX_PATH)


class Addition(Body):
    app: Name
    versions: list[Version] = Field(min_length=1, max_length=MAX_AT_ONCE)


class Deprecation(Body):
    app: Name
    number: Number | None = None
    platform: Platform | None = None
    plan_class: PlanClass | None = None


@router.get("/apps")
async def list_apps(call: Authenticated, app: Name | None = None) -> AppVersions:
    """List app versions."""
    return await _shown(call, await records_of(call, app))


@router.post("/apps")
async def add_app(body: Addition, call: Authenticated) -> AppVersions:
    """Add app versions."""
    call.must_be_admin("add an app")
    claimed = call.gateway.files.holds.submitting(call.user.name)
    with disk_errors():
        for each in body.versions:
            await asyncio.to_thread(_check_files, call, each, claimed)
    versions = tuple(AppVersion(app=body.app, **each.model_dump()) for each in body.versions)
    return await _answer(call, AddApp(versions=versions, user=call.user.name))


@router.post("/apps/deprecate")
async def deprecate(body: Deprecation, call: Authenticated) -> AppVersions:
    """Deprecate app versions."""
    call.must_be_admin("deprecate an app")
    return await _answer(call, DeprecateApp(**body.model_dump()))


async def records_of(call: Call, app: str | None) -> Sequence[AppRecord]:
    """List the versions of all apps, or of one, which must exist."""
    records = (await call.gateway.runtime.ask(ListApps(app=app), AppsListed)).records
    if app is not None and not records:
        names = sorted({each.version.app for each in await records_of(call, None)})
        hint = table.suggest(app, names) or ": `runrig app add` registers one"
        raise Refused("not-found", f"there is no app {app}{hint}")
    return records


async def _answer(call: Call, request: AddApp | DeprecateApp) -> AppVersions:
    return await _shown(call, (await call.gateway.runtime.ask(request, AppsListed)).records)


async def _shown(call: Call, records: Sequence[AppRecord]) -> AppVersions:
    views = {record.version.id: _view(record) for record in records}
    nodes = (await call.gateway.runtime.ask(ListNodes(), NodesListed)).nodes if records else ()
    for node in nodes:
        for ident, device, pace in node.paces:
            if ident in views and pace.samples > speeds.MEASURED and pace.mean:
                views[ident].speeds.append(Speed(node.name, device, flops=1 / pace.mean))
    return AppVersions(list(views.values()))


def _view(record: AppRecord) -> answers.AppVersion:
    version, rest = record.version, record.model_dump(exclude={"version"})
    return answers.AppVersion(id=version.id, **version.model_dump(), **rest, speeds=[])


def _check_files(call: Call, version: Version, claimed: set[int]) -> None:
    store, main = call.gateway.files, version.main
    manifests.check(store, version.files, call.user, claimed)
    entries, pages = manifest.decode(store.read(version.files, call.user))
    if pages:
        raise BadInput("an app's files are for every task, so its manifest cannot have pages")
    if not main.isprintable() or "{" in main or "}" in main:  # a command is a template
        raise BadInput(f"the main program {main!r} has braces or unprintable letters: rename it")
    entry = next((each for each in entries if each.path == main.encode()), None)
    if entry is None:
        raise BadInput(f"the main program {main} is not among the version's files")
    if entry.kind != "file":
        raise BadInput(f"the main program {main} is a {entry.kind}: name the program's own file")
    if not entry.mode & 0o100:
        raise BadInput(f"the main program {main} is not executable: use chmod +x")
