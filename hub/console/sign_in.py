"""Signing in and out."""

from fastapi import APIRouter, Request, Response

from hub.console.request import ConsoleRoute, Form, SignedIn, go_to, sign_in_page
from hub.console.session import SESSION, SIGN_IN, read_cookie, require_own_form, set_cookie
from hub.features.access import sessions
from hub.http.audited import audited
from hub.http.dependencies import admit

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
def sign_out(request: SignedIn, form: Form) -> Response:
    require_own_form(request.http, form.get("csrf_token", ""), request.session_token)
    request.store.write(sessions.sign_out, str(request.session_token))
    response = go_to("/sign-in")
    response.delete_cookie(SESSION)
    return response
