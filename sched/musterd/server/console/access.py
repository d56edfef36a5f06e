"""Who may look. A token is traded for a cookie that opens the console alone, and dies with the token."""

import hashlib
import hmac
import re

from aiohttp import web

from musterd.clock import DAY
from musterd.server.services import SERVICES, Services
from musterd.store.console import operator_digest
from musterd.store.tokens import find_token

SESSION_SECONDS = int(7 * DAY)

_SESSION = re.compile(r"((?:[0-9a-f]{2}){1,1024})\.([0-9]{1,12})\.([0-9a-f]{64})")


def bearer_of(request: web.Request) -> str:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def _cookie_name(services: Services) -> str:
    """Browsers share cookies between ports, and so between the projects of one machine."""
    return "musterd_" + hashlib.sha256(services.keys.code_sign_public.encode()).hexdigest()[:8]


def _seal(services: Services, token_digest: bytes, ends: int) -> str:
    return hmac.new(services.keys.upload_secret + token_digest, b"console %d" % ends, "sha256").hexdigest()


def _cookie(request: web.Request, value: str, seconds: int) -> str:
    """With no Path it holds for the console's folder, wherever a proxy has put that."""
    secure = "; Secure" if request.headers.get("Origin", "").startswith("https:") else ""
    return f"{_cookie_name(request.app[SERVICES])}={value}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"


async def opening_cookie(request: web.Request, secret: str) -> str | None:
    """None unless `secret` is an operator's token."""
    services = request.app[SERVICES]
    async with services.briefly_connected() as connection:
        token = await find_token(connection, secret)
        digest = token and await operator_digest(connection, token.name)
    if not (token and digest):
        return None
    ends = int(services.clock()) + SESSION_SECONDS
    session = f"{token.name.encode().hex()}.{ends}.{_seal(services, digest, ends)}"
    return _cookie(request, session, SESSION_SECONDS)


def closing_cookie(request: web.Request) -> str:
    return _cookie(request, "", 0)


async def is_operator(request: web.Request) -> bool:
    services = request.app[SERVICES]
    if secret := bearer_of(request):
        return await opening_cookie(request, secret) is not None
    session = _SESSION.fullmatch(request.cookies.get(_cookie_name(services), ""))
    if not session or int(session[2]) < services.clock():
        return False
    name = bytes.fromhex(session[1]).decode(errors="replace")
    if not name.isprintable():
        return False
    async with services.briefly_connected() as connection:
        digest = await operator_digest(connection, name)
    return digest is not None and hmac.compare_digest(session[3], _seal(services, digest, int(session[2])))
