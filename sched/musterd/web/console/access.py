"""Who may use the console. A token is exchanged for a session cookie, valid only there."""

import hashlib
import hmac

from aiohttp import web

from musterd.accounts import console_sessions
from musterd.accounts.api_tokens import Token, find_token
from musterd.clock import DAY
from musterd.web.services import SERVICES

SESSION_SECONDS = int(7 * DAY)


def bearer_of(request: web.Request) -> str:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def _cookie_name(request: web.Request) -> str:
    """Browsers share cookies between ports, and so between the projects of one machine."""
    return "musterd_" + hashlib.sha256(request.app[SERVICES].keys.code_sign_public.encode()).hexdigest()[:8]


def _session_of(request: web.Request) -> str:
    return request.cookies.get(_cookie_name(request), "")


def _cookie(request: web.Request, value: str, seconds: int) -> str:
    """With no Path it holds for the console's folder, wherever a proxy has put that."""
    secure = "; Secure" if request.headers.get("Origin", "").startswith("https:") else ""
    return f"{_cookie_name(request)}={value}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"


async def open_session(request: web.Request, secret: str) -> str | None:
    """Returns the cookie to set, or None unless `secret` is a token."""
    services = request.app[SERVICES]
    async with services.briefly_connected() as connection:
        if not (token := await find_token(connection, secret)):
            return None
        if replaced := _session_of(request):  # the browser will forget it, and could never sign it out
            await console_sessions.end_session(connection, replaced)
        session = await console_sessions.open_session(
            connection, token.name, services.clock(), SESSION_SECONDS
        )
    return _cookie(request, session, SESSION_SECONDS)


async def end_session(request: web.Request) -> str:
    """Returns the cookie to set, if the request had one to clear."""
    if not (session := _session_of(request)):
        return ""
    async with request.app[SERVICES].briefly_connected() as connection:
        await console_sessions.end_session(connection, session)
    return _cookie(request, "", 0)


async def token_of(request: web.Request) -> Token | None:
    services, secret, session = request.app[SERVICES], bearer_of(request), _session_of(request)
    if not (secret or session):
        return None
    async with services.briefly_connected() as connection:
        if secret:
            return await find_token(connection, secret)
        return await console_sessions.session_token(connection, session, services.clock())


def csrf_token(request: web.Request) -> str:
    """What a session's forms must send back. Another site can neither read it nor derive it."""
    return hmac.new(_session_of(request).encode(errors="replace"), b"form", hashlib.sha256).hexdigest()


def is_cross_origin(request: web.Request) -> bool:
    """SameSite cookies let in other ports and subdomains. Origin is no help if a proxy changes Host."""
    return request.headers.get("Sec-Fetch-Site", "same-origin") not in ("same-origin", "none")


def is_forged(request: web.Request, given: str) -> bool:
    """`given` is the form's CSRF token. No browser adds a bearer token by itself, so that needs none."""
    is_right = hmac.compare_digest(given.encode(errors="replace"), csrf_token(request).encode())
    return is_cross_origin(request) or not (is_right or bearer_of(request))
