"""What must hold for any bytes whatever. The tests and the fuzzers share these."""

import math
from contextlib import suppress

import msgspec

from musterd.boinc import request_parser, uploads
from musterd_ext.request import ScanError, scan
from tests.boinc import reference


def check_request(body):
    """Returns the request, or None if it is refused."""
    compiled = plain = None
    with suppress(ScanError):
        compiled = scan(request_parser.REQUEST_RULE, body, request_parser.MAX_ITEMS)
    with suppress(ScanError):
        plain = reference.scan(request_parser.REQUEST_RULE, body)
    assert compiled == plain, body
    try:
        request = request_parser.parse_request(body)
    except request_parser.MalformedRequest as error:
        assert str(error).isascii() and str(error).isprintable()
        return None
    assert abs(request.hostid) < 2**63
    check_storable(msgspec.structs.replace(request, hostid=0))
    return request


def check_storable(value):
    match value:
        case msgspec.Struct():
            check_storable(msgspec.structs.astuple(value))
        case tuple():
            for item in value:
                check_storable(item)
        case str():
            assert b"\0" not in value.encode()
            assert len(value) <= request_parser.MAX_LOG_BYTES
        case float():
            assert math.isfinite(value) and abs(value) <= 1e30
        case _:
            assert value is None or -(2**31) <= value < 2**31


def check_upload(body):
    """Returns the header, or None if it is refused."""
    text, rest = uploads.split_header(body) or (body, b"")
    assert text + rest == body
    if quick := uploads.parse_whole_upload(body):
        assert quick == (uploads.parse_header(text), rest)
    try:
        header = uploads.parse_header(text)
    except uploads.UploadRefused as refusal:
        assert refusal.reply().isascii()
        return None
    name = header.name
    assert b"/" not in name.text and "\0" not in name.task
    assert name.job_id < 2**63 and name.replica < 2**31
    if isinstance(header, uploads.UploadHeader):
        assert 0 <= header.offset <= header.nbytes <= header.max_nbytes < 2**63
    return header
