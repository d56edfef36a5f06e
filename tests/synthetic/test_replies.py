from contextlib import suppress
from random import Random

import pytest

from musterd.synthetic.replies import MalformedReply, Message, parse_reply

REPLY = b"""Content before the root is skipped.
<scheduler_reply>
<hostid>7</hostid>
<dont_use_dcf/>
<message priority="notice">a &lt; b</message>
<rss_feeds><rss_feed><url>http://127.0.0.1/?a=1&b=2</url><name>not an ack</name></rss_feed></rss_feeds>
<result_ack>
    <name>old_0</name>
</result_ack>
<file_info><name>out</name><url>http://127.0.0.1/file_upload_handler</url></file_info>
<result>
    <name>new_0</name>
    <plan_class></plan_class>
    <file_ref><file_name>out</file_name><optional/></file_ref>
</result>
</scheduler_reply>
"""


def test_a_reply_is_read():
    reply = parse_reply(REPLY)
    assert (reply.hostid, reply.dont_use_dcf, reply.acked) == (7, True, ["old_0"])
    assert reply.messages == [Message("notice", "a < b")]
    assert (reply.files[0].upload_url, reply.files[0].download_url) == (
        "http://127.0.0.1/file_upload_handler",
        "",
    )
    assert (reply.results[0].name, reply.results[0].files[0].optional) == ("new_0", True)
    assert [ref.file_name for ref in parse_reply(REPLY, brief=True).results[0].files] == ["out"]


@pytest.mark.parametrize(
    "body", [b"<html>", REPLY[:-10], REPLY.replace(b"</result>", b""), REPLY.replace(b">7<", b">seven<")]
)
def test_a_broken_reply_is_refused(body):
    with pytest.raises(MalformedReply):
        parse_reply(body)


def test_a_damaged_reply_is_read_or_refused():
    random, read = Random(1), 0
    for _ in range(5000):
        body = bytearray(REPLY)
        for _ in range(random.randint(1, 3)):
            at = random.randrange(len(body))
            body[at : at + random.randint(0, 20)] = random.choice(
                [b"", b"<", b">", b"/>", b"</", b"\xff", b"\0"]
            )
        with suppress(MalformedReply):
            read += parse_reply(bytes(body)).hostid == 7
    assert 0 < read < 5000
