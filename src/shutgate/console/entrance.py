"""Who may come in: operators, by cookie or by Bearer token, and never on another site's behalf."""

import re
from urllib.parse import urlsplit

from starlette.responses import HTMLResponse, Response

from shutgate.console import sessions
from shutgate.console.jobs import Jobs
from shutgate.console.rendering import render
from shutgate.console.visit import Arrival, Refusal, Visit, see, wants_json

_CHALLENGE = {"www-authenticate": 'Bearer realm="shutgate"'}


def admit(arrival: Arrival, jobs: Jobs) -> Visit | None:
    """Raises Refusal for a change that has an operator's cookie, but was not made on their page."""
    request, store, session = arrival.request, arrival.desk.store, None
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    operator = sessions.operator_with(arrival.policy, token.strip()) if scheme.lower() == "bearer" else None
    if operator is None:
        cookie = request.cookies.get(_cookie_name(arrival))
        session = sessions.find(store, arrival.policy, cookie) if cookie else None
        if session is None:
            return None
        operator = session.operator
        if request.method == "POST" and not (_from_own_page(arrival) and session.made_by(arrival.field("page_key"))):
            raise Refusal(403, "That did not come from the page that you signed in on, so nothing was changed.")
    return Visit(request, arrival.fields, arrival.edition, arrival.desk, operator, session, jobs, store.now())


def turn_away(arrival: Arrival) -> Response:
    """Asks for a token at the address that was wanted, so that a link in an alert still leads there."""
    request = arrival.request
    if wants_json(request):
        raise Refusal(401, "You are signed out. Reload the page, or send an operator's token as a Bearer header.")
    wanted = request.url.path + f"?{request.url.query}" * bool(request.url.query)
    if request.method == "POST":
        return _form(arrival, 401, "/", "You are signed out, so nothing was changed.")
    return _form(arrival, 401, wanted)


def show(arrival: Arrival) -> Response:
    """Opening a one-time link does not use it, since chats and terminals fetch links to preview them."""
    return _form(arrival, 200, "/", code=arrival.field("code"))


def sign_in(arrival: Arrival) -> Response:
    origin, page_key = arrival.request.headers.get("origin"), arrival.field("page_key")
    if origin is not None and not _from_own_page(arrival):
        raise Refusal(403, "Sign in on the console's own page.")
    wanted = arrival.field("next")
    wanted = wanted if re.fullmatch(r"/(?:[a-z][!-~]*|\?[!-~]*)", wanted) else "/"
    if code := arrival.field("code"):
        cookie = sessions.open_by_link(arrival.desk, arrival.policy, code, page_key)
        problem = "That link has been used, or has run out."
    else:
        cookie = sessions.open_by_token(arrival.desk, arrival.policy, arrival.field("token"), page_key)
        problem = "That is not an operator's token."
    if cookie is None:
        return _form(arrival, 401, wanted, problem)
    response = see(wanted)
    # Lax, so that a link in an alert arrives signed in. No GET changes anything.
    secure = (origin or str(arrival.request.url)).startswith("https:")
    response.set_cookie(
        _cookie_name(arrival), cookie, sessions.SESSION_SECONDS, httponly=True, samesite="lax", secure=secure
    )
    return response


def sign_out(visit: Visit) -> Response:
    if visit.session:
        sessions.close(visit.desk, visit.session)
    response = see("/sign-in")
    response.delete_cookie(_cookie_name(visit), httponly=True)
    return response


def _form(arrival: Arrival, status: int, wanted: str, problem: str = "", code: str = "") -> Response:
    by_token = arrival.policy.rules.operators is not None
    page = render("sign_in.html", by_token=by_token, wanted=wanted, problem=problem, code=code)
    return HTMLResponse(page, status, _CHALLENGE if status == 401 else None)


def _from_own_page(arrival: Arrival) -> bool:
    """Browsers send Sec-Fetch-Site over HTTPS and on loopback, and Origin with every POST."""
    headers = arrival.request.headers
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    own = {headers.get("host"), urlsplit(arrival.policy.rules.alerts.console_url or "").netloc or None}
    return (headers.get("origin", "").partition("://")[2] or "?") in own


def _cookie_name(arrival: Arrival) -> str:
    """Two gateways on one host share a cookie jar."""
    return f"shutgate_{arrival.desk.store.id[:8]}"
