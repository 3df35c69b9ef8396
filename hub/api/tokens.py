"""Routes for people's and programs' tokens."""

from fastapi import APIRouter, Request

from fleet_api.base import Page
from fleet_api.models.members import IssuedToken, RotateRequest, Token, TokenRequest
from hub.api.bodies import GuardedRoute
from hub.api.dependencies import Admin, Paging, Store, Viewer, bearer_token
from hub.services.access import tokens

router = APIRouter(route_class=GuardedRoute, tags=["tokens"])


@router.get("/whoami")
def whoami(_: Viewer, request: Request, store: Store) -> Token:
    return store.read(tokens.whoami, bearer_token(request))


@router.get("/tokens")
def list_tokens(_: Admin, store: Store, window: Paging) -> Page[Token]:
    return store.read(tokens.list_tokens, window)


@router.post("/tokens", status_code=201)
def create_token(request: TokenRequest, caller: Admin, store: Store) -> IssuedToken:
    return store.write(tokens.create, caller, request)


@router.post("/tokens/{name}/rotate")
def rotate_token(name: str, caller: Admin, store: Store, request: RotateRequest | None = None) -> IssuedToken:
    return store.write(tokens.rotate, caller, name, request.grace_seconds if request else 0)


@router.delete("/tokens/{name}", status_code=204)
def revoke_token(name: str, caller: Admin, store: Store) -> None:
    store.write(tokens.revoke, caller, name)
