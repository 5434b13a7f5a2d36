"""Users and their tokens."""

from typing import Literal

from fastapi import APIRouter

from runrig_gateway import views
from runrig_gateway.context import Authenticated, Body, Json

router = APIRouter()


class NewUser(Body):
    name: str
    admin: bool = False
    account: str | None = None
    team: str | None = None


@router.get("/me")
async def me(call: Authenticated) -> Json:
    return Json(views.user(call.user))


@router.get("/users")
async def list_users(call: Authenticated) -> Json:
    call.must_be_admin("list the users")
    return Json({"users": [views.user(user) for user in call.gateway.accounts.users()]})


@router.post("/users")
async def add_user(body: NewUser, call: Authenticated) -> Json:
    call.must_be_admin("add a user")
    accounts = call.gateway.accounts
    token = accounts.add_user(body.name, body.admin, body.account, body.team)
    return Json({**views.user(accounts.user(body.name)), "token": token}, 201)


@router.post("/users/{name}/rotate-token")
async def rotate_token(name: str, call: Authenticated) -> Json:
    if name != call.user.name:
        call.must_be_admin("change another user's token")
    accounts = call.gateway.accounts
    return Json({**views.user(accounts.user(name)), "token": accounts.rotate_token(name)})


@router.post("/users/{name}/{action}")
async def switch(name: str, action: Literal["disable", "enable"], call: Authenticated) -> Json:
    call.must_be_admin(f"{action} a user")
    call.gateway.accounts.set_disabled(name, action == "disable")
    return Json(views.user(call.gateway.accounts.user(name)))
