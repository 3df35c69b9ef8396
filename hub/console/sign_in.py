"""Signing in and out."""

import secrets

from fastapi import APIRouter, Request, Response

from hub.access.tokens import authenticate
from hub.console.request import ConsoleRoute, Form, SignedIn, go_to
from hub.console.session import SESSION, SIGN_IN, csrf_token_of, read_cookie, require_own_form, set_cookie
from hub.console.templating import render
from hub.errors import ForbiddenError, UnauthenticatedError
from hub.http.dependencies import database_of

router = APIRouter(route_class=ConsoleRoute)


@router.get("/sign-in")
def show_sign_in(request: Request, next: str = "/") -> Response:
    return _form_page(request, next)


@router.post("/sign-in")
def sign_in(request: Request, form: Form) -> Response:
    token, next = form.get("token", "").strip(), form.get("next", "/")
    try:
        require_own_form(request, form.get("csrf_token", ""), read_cookie(request, SIGN_IN))
        database_of(request).read(authenticate, token)
    except (ForbiddenError, UnauthenticatedError) as error:
        return _form_page(request, next, str(error), error.status)
    response = go_to(next)
    set_cookie(request, response, SESSION, token)
    return response


@router.post("/sign-out")
def sign_out(request: SignedIn, form: Form) -> Response:
    require_own_form(request.http, form.get("csrf_token", ""), request.session_token)
    response = go_to("/sign-in")
    response.delete_cookie(SESSION)
    return response


def _form_page(request: Request, next: str, refusal: str | None = None, status: int = 200) -> Response:
    # Kept from one page to the next, so that the form works in several tabs.
    secret = read_cookie(request, SIGN_IN) or secrets.token_urlsafe()
    response = render(
        request, "sign_in.html", {"csrf_token": csrf_token_of(secret), "next": next, "refusal": refusal}, status
    )
    set_cookie(request, response, SIGN_IN, secret)
    return response
