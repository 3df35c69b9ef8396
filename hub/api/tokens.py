"""Routes for people's and programs' tokens."""

from fastapi import APIRouter, Request

from fleet_api.base import Page
from fleet_api.models.members import IssuedToken, RotateRequest, Token, TokenRequest
from hub.features.access import tokens
from hub.features.access.callers import Caller
from hub.http.audited import audited
from hub.http.bodies import GuardedRoute
from hub.http.dependencies import Admin, Paging, Store, Viewer

router = APIRouter(route_class=GuardedRoute, tags=["tokens"])


@router.get("/whoami")
def whoami(_: Viewer, request: Request) -> Token:
    caller: Caller = request.state.caller
    return caller.view()


@router.get("/tokens")
def list_tokens(_: Admin, store: Store, window: Paging) -> Page[Token]:
    return store.read(tokens.list_tokens, window)


@router.post("/tokens", status_code=201)
@audited("create_token")
def create_token(request: TokenRequest, principal: Admin, store: Store) -> IssuedToken:
    return store.write(tokens.create, principal, request)


@router.post("/tokens/{name}/rotate")
@audited("rotate_token")
def rotate_token(name: str, principal: Admin, store: Store, request: RotateRequest | None = None) -> IssuedToken:
    return store.write(tokens.rotate, principal, name, request.grace_seconds if request else 0)


@router.delete("/tokens/{name}", status_code=204)
@audited("revoke_token")
def revoke_token(name: str, principal: Admin, store: Store) -> None:
    store.write(tokens.revoke, principal, name)
