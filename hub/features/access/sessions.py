"""The sessions of people who signed in. Each keeps the claims, so a change to the grants counts at once."""

from __future__ import annotations

import hmac
import secrets

from sqlalchemy import select, update

from fleet_api.base import Page
from fleet_api.models.access import Session, SignInRequest
from hub.errors import NotFoundError, SessionEndedError, UnauthenticatedError
from hub.features.access.claims import Claims, matches, name_of, subject_of
from hub.features.access.grants import grants_of
from hub.features.access.tokens import hash_token
from hub.principal import Principal
from hub.store.paging import Window, page_by
from hub.store.rows import Values, view_of
from hub.store.schema import SessionRow, SignOutRow
from hub.store.transaction import Txn

PREFIX = "fhs_"
_CODE_SECONDS = 120


def _new_secret() -> str:
    return f"{PREFIX}{secrets.token_urlsafe(32)}"


def start_session(txn: Txn, claims: Claims, nonce: str, seconds: float, challenge: str | None) -> str:
    """Starts a session and returns its token or, with a challenge, a code that the command line exchanges for one."""
    if txn.scalar(select(SessionRow.id).where(SessionRow.nonce == nonce)):
        raise UnauthenticatedError("This sign-in was used before. Sign in again.")
    secret = _new_secret()
    columns: Values = {
        SessionRow.hash: hash_token(secret),
        SessionRow.nonce: nonce,
        SessionRow.challenge: challenge,
        SessionRow.client: "cli" if challenge else "console",
        SessionRow.name: name_of(claims),
        SessionRow.subject: subject_of(claims),
        SessionRow.claims: claims,
        SessionRow.created_at: txn.now,
        SessionRow.expires_at: txn.now + (_CODE_SECONDS if challenge else seconds),
    }
    txn.insert(SessionRow, [columns])
    return secret


def exchange_code(txn: Txn, request: SignInRequest, seconds: float) -> str:
    this = SessionRow.hash == hash_token(request.code), SessionRow.expires_at > txn.now
    row = txn.row(SessionRow.query().where(*this).with_for_update())
    if not (row and row.challenge and hmac.compare_digest(row.challenge, hash_token(request.verifier))):
        raise UnauthenticatedError("The sign-in code is unknown, expired or used. Sign in again.")
    token = _new_secret()
    started = {SessionRow.hash: hash_token(token), SessionRow.challenge: None, SessionRow.expires_at: txn.now + seconds}
    txn.update(SessionRow, {row.id: started})
    return token


def find_session(txn: Txn, token: str, issuer: str | None) -> SessionRow:
    row = txn.row(SessionRow.query().where(SessionRow.hash == hash_token(token), SessionRow.challenge.is_(None)))
    # Another provider's groups must not be read as this one's.
    if row is None or row.expires_at <= txn.now or str(row.claims["iss"]).rstrip("/") != (issuer or "").rstrip("/"):
        raise SessionEndedError("Your session has expired or was ended.")
    return row


def list_sessions(txn: Txn, window: Window) -> Page[Session]:
    live = SessionRow.query().where(SessionRow.expires_at > txn.now)
    rows, cursor = page_by(txn, live, SessionRow.id, window, descending=True)
    grants = grants_of(txn, None)
    items = [view_of(Session, row, grants=[g.name for g in grants if matches(g.claims, row.claims)]) for row in rows]
    return Page[Session](items=items, next=cursor)


def end_session(txn: Txn, principal: Principal, id: int) -> str:
    """Ends a session, and returns the name of its person."""
    name = txn.scalar(select(SessionRow.name).where(SessionRow.id == id, SessionRow.expires_at > txn.now))
    if name is None:
        raise NotFoundError(f"There is no session {id}. See fleethub session list.")
    # The row stays for a while, so that its sign-in cannot be replayed. No replica's clock is behind zero.
    txn.update(SessionRow, {id: {SessionRow.expires_at: 0}})
    txn.log("SessionEnded", f"A session of {name} was ended.", actor=principal.name)
    return name


def sign_out(txn: Txn, token: str) -> None:
    # A private caller sees no session, not even their own.
    with txn.every_row():
        txn.execute(update(SessionRow).where(SessionRow.hash == hash_token(token)).values({SessionRow.expires_at: 0}))


def revoke_cookie(txn: Txn, cookie: str, expires_at: float) -> None:
    with txn.every_row():
        if not is_revoked(txn, cookie):
            txn.insert(SignOutRow, [{SignOutRow.cookie: cookie, SignOutRow.expires_at: expires_at}])


def is_revoked(txn: Txn, cookie: str) -> bool:
    with txn.every_row():
        return txn.scalar(select(SignOutRow.cookie).where(SignOutRow.cookie == cookie)) is not None
