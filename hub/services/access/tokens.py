"""Issuing, rotating and revoking tokens. Only their hashes are stored."""

from __future__ import annotations

import secrets
from typing import Any

from sqlalchemy import delete, select, update

from fleet_api.base import Page
from fleet_api.errors import FleethubError
from fleet_api.models.members import IssuedToken, Token, TokenRequest
from hub.errors import ConflictError, NotFoundError
from hub.services.access.caller import Caller, find_token, hash_token
from hub.services.paging import Window, page_by
from hub.store.schema import hub_state, tokens
from hub.store.transaction import Lock, Record, Txn

_FIRST_ADMIN = "admin"


def new_token() -> str:
    # The prefix lets secret scanners find one, and keeps it from looking like a flag.
    return f"fh_{secrets.token_urlsafe(32)}"


def issue(txn: Txn, token: str | None = None, **columns: Any) -> str:
    token = token or new_token()
    txn.insert(tokens, [{"hash": hash_token(token), "created_at": txn.now, **columns}])
    return token


def has_first_admin(txn: Txn) -> bool:
    return txn.scalar(select(hub_state.c.first_admin_hash)) is not None


def set_first_admin(txn: Txn, token: str) -> None:
    """Each value counts once: a restart does not revive a revoked token, and a new value lets an operator back in."""
    if not (token.isascii() and token.isprintable()) or " " in token:
        raise FleethubError("The admin token must be printable ASCII without spaces.")
    txn.lock(Lock.TOKENS)
    if txn.scalar(select(hub_state.c.first_admin_hash)) == hash_token(token):
        return
    txn.execute(update(hub_state).values(first_admin_hash=hash_token(token)))
    txn.execute(delete(tokens).where(tokens.c.name == _FIRST_ADMIN, tokens.c.member_id.is_(None)))
    if not txn.first(select(tokens.c.id).where(tokens.c.hash == hash_token(token))):
        issue(txn, token, name=_FIRST_ADMIN, handle=_FIRST_ADMIN, role="admin")
        txn.log("TokenCreated", f"Token {_FIRST_ADMIN} was set at start-up.")


def whoami(txn: Txn, token: str) -> Token:
    return Token.model_validate(find_token(txn, token)._mapping)


def list_tokens(txn: Txn, window: Window) -> Page[Token]:
    rows, cursor = page_by(txn, select(tokens).where(tokens.c.handle.is_not(None)), tokens.c.handle, window)
    return Page[Token](items=[Token.model_validate(row._mapping) for row in rows], next=cursor)


def create(txn: Txn, caller: Caller, request: TokenRequest) -> IssuedToken:
    if txn.first(select(tokens.c.id).where(tokens.c.handle == request.name)):
        raise ConflictError(f"A token named {request.name} exists. Rotate or revoke it, or choose another name.")
    txn.log("TokenCreated", f"Token {request.name} has the role {request.role}.", actor=caller.name)
    return _issue_named(txn, request.name, request.role, request.scope.to_json(), request.expires_in_seconds)


def rotate(txn: Txn, caller: Caller, name: str, grace_seconds: int) -> IssuedToken:
    """The new token has the role, scope and lifetime of the old."""
    old = _locked(txn, name)
    ends = min(txn.now + grace_seconds, old.expires_at or float("inf"))
    txn.update(tokens, {old.id: {"handle": None, "expires_at": ends}})
    txn.log("TokenRotated", f"Token {name} was replaced; the old one has {grace_seconds} s left.", actor=caller.name)
    return _issue_named(txn, name, old.role, old.scope, old.expires_at and old.expires_at - old.created_at)


def revoke(txn: Txn, caller: Caller, name: str) -> None:
    revoked = _locked(txn, name)
    ends = txn.scalars(select(tokens.c.expires_at).where(tokens.c.role == "admin", tokens.c.handle != name))
    if revoked.role == "admin" and not any(end is None or end > txn.now for end in ends):
        raise ConflictError(f"{name} is the last admin token. Rotate it, or create another first.")
    txn.execute(delete(tokens).where(tokens.c.name == name, tokens.c.member_id.is_(None)))
    txn.log("TokenRevoked", f"Token {name} was revoked.", actor=caller.name)


def _locked(txn: Txn, name: str) -> Record:
    txn.lock(Lock.TOKENS)
    row = txn.first(select(tokens).where(tokens.c.handle == name))
    if row is None:
        raise NotFoundError(f"There is no token named {name}. See fleethub token list.")
    return row


def _issue_named(txn: Txn, name: str, role: str, scope: dict[str, Any], lifetime: float | None) -> IssuedToken:
    columns = {"name": name, "role": role, "scope": scope, "expires_at": lifetime and txn.now + lifetime}
    return IssuedToken.model_validate(
        {**columns, "created_at": txn.now, "token": issue(txn, None, handle=name, **columns)}
    )
