"""Routes that manage users and their tokens."""

import time
from typing import Annotated, Literal

from fastapi import Query

from runrig_gateway.api import user_removal
from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas.parameters import Authenticated, Body
from runrig_gateway.auth.sessions import CODE_LASTS
from runrig_gateway.context import Call
from runrig_shared.answers.conversion import from_attributes
from runrig_shared.answers.users import DashboardLogin, User, UsersPage
from runrig_shared.net.tokens import with_fingerprint

router = new_router()


class NewUser(Body):
    name: str
    admin: bool = False
    account: str | None = None
    team: str | None = None


@router.get("/me")
async def me(call: Authenticated) -> User:
    """Show the token's user."""
    return from_attributes(User, call.user)


@router.post("/dashboard-logins", status_code=201)
async def dashboard_login(call: Authenticated) -> DashboardLogin:
    """Make a link that logs a browser in."""
    code = call.gateway.sessions.new_code(call.user, now := time.time())
    return DashboardLogin(f"/login?code={code}", expires=now + CODE_LASTS)


@router.get("/users")
async def list_users(
    call: Authenticated,
    after: str = "",
    limit: Annotated[int | None, Query(ge=1, le=1_000_000)] = None,
) -> UsersPage:
    """List users, by name."""
    call.must_be_admin("list the users")
    found = [user for user in call.gateway.accounts.users() if user.name > after]
    more = found[limit - 1].name if limit and len(found) > limit else None
    return UsersPage([from_attributes(User, user) for user in found[:limit]], more)


@router.post("/users", status_code=201)
async def add_user(body: NewUser, call: Authenticated) -> User:
    """Add a user."""
    call.must_be_admin("add a user")
    accounts = call.gateway.accounts
    token = accounts.add_user(body.name, body.admin, body.account, body.team)
    return _with_token(call, body.name, token)


@router.post("/users/{name}/rotate-token")
async def rotate_token(name: str, call: Authenticated) -> User:
    """Replace a user's token."""
    if name != call.user.name:
        call.must_be_admin("change another user's token")
    return _with_token(call, name, call.gateway.accounts.rotate_token(name))


@router.post("/users/{name}/remove")
async def remove_user(name: str, call: Authenticated) -> User:
    """Remove a user. The answer has the name that their jobs and files now have."""
    call.must_be_admin("remove a user")
    return from_attributes(User, await user_removal.remove(call, name))


@router.post("/users/{name}/{action}")
async def switch_user(name: str, action: Literal["disable", "enable"], call: Authenticated) -> User:
    """Disable or enable a user."""
    call.must_be_admin(f"{action} a user")
    gateway = call.gateway
    if action == "enable" and gateway.accounts.current(name).disabled:
        gateway.sessions.end_all(name)  # None has worked while they were disabled.
    gateway.accounts.set_disabled(name, action == "disable")
    user = gateway.accounts.user(name)
    await gateway.disabled_users.tell()
    return from_attributes(User, user)


def _with_token(call: Call, name: str, secret: str) -> User:
    token = with_fingerprint(secret, call.gateway.fingerprint)
    return from_attributes(User, call.gateway.accounts.user(name), token=token)
