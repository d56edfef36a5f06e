"""The compiled splitter of a request's head, against a plain one."""

import random
import re

from musterd_ext.http_head import split_head

HEADS = (
    b"GET /project/download/in_j01.dat HTTP/1.1\r\nHost: x\r\nAccept: */*\r\n\r\n",
    b"POST /cgi HTTP/1.1\r\nHost: x\r\nContent-Length: 4711\r\ncontent-length: 123456789012345678\r\n\r\nab",
)


def plain_split(head):
    name = re.match(rb"GET [^ ]*?([\w.]*) ", head)
    start, end = name.span(1) if name else (0, 0)
    length = re.compile(rb"\r\n[Cc]ontent-[Ll]ength: (\d{1,18})(?=\r\n)").search(head, end)
    rest = head[end : length.start()] + head[length.end() :] if length else head[end:]
    return head[:start] + rest, head[start:end].decode(), int(length[1]) if length else 0


def test_only_the_name_and_the_length_are_taken_out():
    download, call = HEADS
    assert split_head(download, len(download)) == (download.replace(b"in_j01.dat", b""), "in_j01.dat", 0)
    assert split_head(call, len(call) - 2) == (call[:-2].replace(b"Content-Length: 4711\r\n", b""), "", 4711)


def test_it_agrees_with_the_plain_one():
    rng = random.Random(1)
    for _ in range(10_000):
        data = rng.choice(HEADS)
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(data))
            noise = bytes(rng.choices(b"09aZ_.@[`{/ \r\n\0\xff", k=rng.randrange(3)))
            data = data[:at] + noise + data[at + rng.randrange(3) :]
        size = rng.choice([len(data), rng.randrange(len(data) + 9)])
        assert split_head(data, size) == plain_split(data[:size])
