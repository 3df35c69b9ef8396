"""Signing in and out."""

import secrets

from fastapi import APIRouter, Request, Response

from hub.api.dependencies import database_of
from hub.console.session import SESSION, SIGN_IN, keep, proof_of, recall, require_own_form
from hub.console.templating import render
from hub.console.visit import ConsoleRoute, Form, SignedIn, go_to
from hub.errors import ForbiddenError, UnauthenticatedError
from hub.services.access.caller import authenticate

router = APIRouter(route_class=ConsoleRoute)


@router.get("/sign-in")
def show_sign_in(request: Request, next: str = "/") -> Response:
    return _form_page(request, next)


@router.post("/sign-in")
def sign_in(request: Request, form: Form) -> Response:
    token, next = form.get("token", "").strip(), form.get("next", "/")
    try:
        require_own_form(request, form.get("proof", ""), recall(request, SIGN_IN))
        database_of(request).read(authenticate, token)
    except (ForbiddenError, UnauthenticatedError) as error:
        return _form_page(request, next, str(error), error.status)
    response = go_to(next)
    keep(request, response, SESSION, token)
    return response


@router.post("/sign-out")
def sign_out(visit: SignedIn, form: Form) -> Response:
    require_own_form(visit.request, form.get("proof", ""), visit.session_token)
    response = go_to("/sign-in")
    response.delete_cookie(SESSION)
    return response


def _form_page(request: Request, next: str, refusal: str | None = None, status: int = 200) -> Response:
    # Kept from one page to the next, so that the form works in several tabs.
    secret = recall(request, SIGN_IN) or secrets.token_urlsafe()
    response = render(request, "sign_in.html", {"proof": proof_of(secret), "next": next, "refusal": refusal}, status)
    keep(request, response, SIGN_IN, secret)
    return response
