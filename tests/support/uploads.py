"""The bodies that a client posts to the upload handler."""

import hashlib


def upload_body(name, certificate, max_nbytes, content, *, offset=0, **fields):
    """`fields` replace `nbytes` or `md5_cksum`."""
    fields = {
        "nbytes": len(content),
        "md5_cksum": hashlib.md5(content).hexdigest(),
        "offset": offset,
    } | fields
    header = (
        "<data_server_request>\n    <core_client_major_version>7</core_client_major_version>\n"
        f"<file_upload>\n<file_info>\n<name>{name}</name>\n<xml_signature>\n{certificate}</xml_signature>\n"
        f"<max_nbytes>{max_nbytes}</max_nbytes>\n</file_info>\n"
        + "".join(f"<{tag}>{value}</{tag}>\n" for tag, value in fields.items())
        + "<data>\n"
    )
    return header.encode() + content[offset:]


def size_query(name):
    return (
        f"<data_server_request>\n    <get_file_size>{name}</get_file_size>\n</data_server_request>\n".encode()
    )
