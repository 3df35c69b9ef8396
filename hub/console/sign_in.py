"""Signing in and out."""

import contextlib

from fastapi import APIRouter, Request, Response

from hub.console.request import ConsoleRoute, Form, SignedOutError, go_to, sign_in_page
from hub.console.session import SESSION, SIGN_IN, open_cookie, read_cookie, require_own_form, set_cookie
from hub.errors import RefusedError
from hub.features.access import sessions
from hub.http.audited import audited
from hub.http.dependencies import admit, database_of

router = APIRouter(route_class=ConsoleRoute)


@router.get("/sign-in")
def show_sign_in(request: Request, next: str = "/") -> Response:
    return sign_in_page(request, next)


@router.post("/sign-in")
@audited("sign_in")
def sign_in(request: Request, form: Form) -> Response:
    token, next = form.get("token", "").strip(), form.get("next", "/")
    request.state.next = next
    require_own_form(request, form.get("csrf_token", ""), read_cookie(request, SIGN_IN))
    admit(request, token)
    response = go_to(next)
    set_cookie(request, response, SESSION, token)
    return response


@router.post("/sign-out")
@audited("sign_out")
def sign_out(request: Request, form: Form) -> Response:
    """Needs no rights. A session that has lost its grants must end too, or a later grant would revive it."""
    cookie, store = open_cookie(request, SESSION), database_of(request)
    if cookie is None:
        raise SignedOutError
    with contextlib.suppress(RefusedError):
        admit(request, cookie.text)
    require_own_form(request, form.get("csrf_token", ""), cookie.text)
    store.write(sessions.sign_out, cookie.text)
    store.write(sessions.revoke_cookie, cookie.id, cookie.expires_at)
    response = go_to("/sign-in")
    response.delete_cookie(SESSION)
    return response
