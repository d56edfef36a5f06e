"""Calls about files on hosts. Only an operator's token may make them."""

import asyncio
from http import HTTPStatus

from aiohttp import web
from msgspec.structs import replace

from musterd.errors import MusterdError
from musterd.files.small_inputs import find_missing
from musterd.host_files import requests, transfers
from musterd.model.small_inputs import is_small_name
from musterd.model.transfers import HostFiles, Kind, NewTransfers, TransferQuery, Transfers, TransferStatus
from musterd.transfers.send_file import send_file
from musterd.web.api.calls import Call, Endpoint, Refusal
from musterd.web.api.following import FILE_HEADERS
from musterd.web.api.submitting import uploaded_file


def _require_operator(call: Call) -> None:
    if call.token.owner is not None:
        raise Refusal(HTTPStatus.FORBIDDEN, "files on hosts need an operator's token, made without --owner")


def _number(call: Call, name: str) -> int:
    _require_operator(call)
    text = call.request.match_info[name]
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise Refusal(HTTPStatus.NOT_FOUND, f"there is no such {name}")
    return int(text)


async def list_host_files(call: Call) -> HostFiles:
    """List a host's sticky files. The first call asks for the list, which comes with the host's next call."""
    host = _number(call, "host")
    async with call.services.briefly_connected() as connection:
        return await requests.list_files(connection, host, call.services.clock())


async def add_transfers(call: Call) -> Transfers:
    """Put a file on hosts, get one from them, or delete one there."""
    _require_operator(call)
    asked, services = await call.json(NewTransfers), call.services
    if bool(asked.upload) != (asked.kind == Kind.PUT):
        raise MusterdError("a put needs `upload`, and a get or a delete takes only `name`")
    file = uploaded_file(services.keys.upload_secret, asked.upload) if asked.upload else None
    async with services.connected_for_long() as connection, connection.transaction():
        if file is None:
            ids = await requests.ask_for_file(
                connection, asked.kind, asked.hosts, asked.name, services.clock()
            )
        else:
            labelled = replace(file, open_name=asked.name)
            ids = await requests.put_file(connection, asked.hosts, labelled, services.clock())
            if is_small_name(file.name):
                is_gone = bool(await find_missing(connection, [file.name]))
            else:
                is_gone = not await asyncio.to_thread(services.files.stat, file.name)
            if is_gone:
                raise MusterdError("that upload has expired; post the file to inputs again")
        return Transfers(await transfers.read_transfers(connection, ids))


async def list_transfers(call: Call) -> Transfers:
    """List transfers, oldest first."""
    _require_operator(call)
    query = call.query(TransferQuery)
    async with call.services.briefly_connected() as connection:
        return Transfers(await transfers.list_transfers(connection, query.host, query.after, query.limit))


async def get_transfer(call: Call) -> TransferStatus:
    """Read a transfer's state."""
    transfer = _number(call, "transfer")
    async with call.services.briefly_connected() as connection:
        return await requests.find_transfer(connection, transfer)


async def cancel_transfer(call: Call) -> TransferStatus:
    """Cancel a transfer, unless it has ended."""
    transfer = _number(call, "transfer")
    async with call.services.briefly_connected() as connection:
        return await requests.cancel_transfer(connection, transfer, call.services.clock())


async def get_transferred_file(call: Call) -> web.StreamResponse:
    """Download the file of a get that is done."""
    transfer = _number(call, "transfer")
    async with call.services.briefly_connected() as connection:
        key, _ = await requests.fetched_file(connection, transfer)
    response = await send_file(call.request, call.services.files, key, FILE_HEADERS)
    if response is None:
        raise Refusal(HTTPStatus.NOT_FOUND, "the file is no longer stored; get it again")
    return response


ENDPOINTS = (
    Endpoint("GET", "/hosts/{host}/files", list_host_files, HostFiles),
    Endpoint("POST", "/transfers", add_transfers, Transfers, body=NewTransfers),
    Endpoint("GET", "/transfers", list_transfers, Transfers, query=TransferQuery),
    Endpoint("GET", "/transfers/{transfer}", get_transfer, TransferStatus),
    Endpoint("POST", "/transfers/{transfer}/cancel", cancel_transfer, TransferStatus),
    Endpoint("GET", "/transfers/{transfer}/file", get_transferred_file, bytes),
)
