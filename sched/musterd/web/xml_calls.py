"""What BOINC's web RPCs have in common: their parameters, their rate limit and their errors."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager

from aiohttp import web
from aiohttp.typedefs import Handler

from musterd.accounts.password_throttle import Throttled, caller_of
from musterd.boinc.accounts import AccountError, ErrorNumber, error_reply
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.jobs.progress import as_id
from musterd.web.forms import read_form, read_query
from musterd.web.services import SERVICES, DatabaseAway

CALLS_PER_MINUTE = 60
"""From one address, of calls and forms that may take a password."""
LOOKUPS_PER_MINUTE = 1200
"""Of the other calls. An account manager makes them for all of its users."""

Lender = Callable[..., AbstractAsyncContextManager[Connection]]


class Call:
    def __init__(self, request: web.Request, query: Mapping[str, str]) -> None:
        self.services = services = request.app[SERVICES]
        self.settings = services.project.settings
        self.connected: Lender = services.connected_for_visitor
        self.now = services.clock()
        self.request, self.query = request, query

    @property
    def caller(self) -> str:
        return caller_of(self.request, self.settings.server.trusted_proxies)

    @property
    def master_url(self) -> str:
        return self.services.master_url(self.request.headers.get("Host", ""))

    def number(self, name: str) -> int:
        """0 if it is absent."""
        if (number := as_id(self.query.get(name, "").strip() or "0")) is None:
            raise MusterdError(f"{name} must be a whole number")
        return number


def xml_response(body: bytes) -> web.Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return web.Response(body=body, content_type="text/xml", charset="utf-8", headers=headers)


def xml_call(answer: Callable[[Call], Awaitable[bytes]], per_minute: int = LOOKUPS_PER_MINUTE) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        call = Call(request, {**read_query(request), **await read_form(request)})
        try:
            call.services.throttle.count_call(f"{per_minute} {call.caller}", call.now, per_minute)
            return xml_response(await answer(call))
        except AccountError as error:
            refusal = error
        except MusterdError as error:
            refusal = AccountError(ErrorNumber.OTHER, str(error))
        except Throttled as error:
            refusal = AccountError(ErrorNumber.PROJECT_DOWN, f"too many account calls: {error}")
        except DatabaseAway:
            refusal = AccountError(ErrorNumber.PROJECT_DOWN, "the project is down: try again later")
        return xml_response(error_reply(refusal))

    return handle
