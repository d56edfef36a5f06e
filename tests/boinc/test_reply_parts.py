"""The compiled parts of a reply, against plain formatting."""

import random
from types import SimpleNamespace

import pytest

from musterd.boinc.host_state import Account, HostState
from musterd.boinc.signing import certifier, upload_certificate
from musterd.model.jobs import InputFile
from musterd_ext import reply_parts
from musterd_ext.text import escape

ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\t": "\t", "\n": " ", "\r": " "}
SECRET = bytes(range(32))


@pytest.fixture
def rng():
    return random.Random(1)


def plain_escape(text, limit=None):
    escaped = b""
    for character in text:
        piece = ENTITIES.get(character, character if character >= " " else "").encode(errors="replace")
        if limit is not None and len(escaped + piece) > limit:
            break
        escaped += piece
    return escaped


def line(tag, text, limit=255):
    return f"<{tag}>{plain_escape(text, limit).decode()}</{tag}>\n"


def some_text(rng):
    return "".join(rng.choices("ab ;'<>&\"é€😀\t\n\r\0\x1f\x7f\ud800", k=rng.choice((0, 1, 5, 40, 300))))


def some_amount(rng):
    return rng.choice((0.0, -0.0, 7.0, -7.0, 1e15, 1e300, 5e-7, rng.uniform(0, 1e9), rng.randrange(10**15)))


def test_escaping(rng):
    for _ in range(1000):
        text, limit = some_text(rng), rng.choice((None, 0, rng.randrange(20), 255))
        assert escape(text, limit) == plain_escape(text, limit)


def test_identity(rng):
    for _ in range(200):
        user = Account(rng.choice((1, 2**63 - 1)), name=some_text(rng), cross_project_id=some_text(rng))
        user.team_id, user.team_name = rng.choice(((None, None), (12, some_text(rng))))
        host = HostState(3, user, venue=some_text(rng))
        for each in user, host:
            each.total_credit, each.expavg_credit = some_amount(rng), some_amount(rng)
            each.created_at = rng.uniform(-10, rng.choice((10, 2e9)))
        assert reply_parts.identity(host, b"e", b"x").decode() == (
            f"<userid>{user.id}</userid>\n{line('user_name', user.name)}"
            f"<user_total_credit>{user.total_credit:f}</user_total_credit>\n"
            f"<user_expavg_credit>{user.expavg_credit:f}</user_expavg_credit>\n"
            f"<user_create_time>{int(user.created_at)}</user_create_time>\n<email_hash>e</email_hash>\n"
            f"{line('cross_project_id', user.cross_project_id, 63)}<external_cpid>x</external_cpid>\n"
            f"<teamid>{user.team_id or 0}</teamid>\n{line('team_name', user.team_name or '')}"
            f"<host_total_credit>{host.total_credit:f}</host_total_credit>\n"
            f"<host_expavg_credit>{host.expavg_credit:f}</host_expavg_credit>\n"
            f"<host_create_time>{int(host.created_at)}</host_create_time>\n{line('host_venue', host.venue)}"
        )


def test_acks(rng):
    names = [some_text(rng) for _ in range(100)]
    expected = "".join(f"<result_ack>\n{line('name', name)}</result_ack>\n" for name in names)
    assert reply_parts.acks(names).decode() == expected


def test_task_elements(rng):
    certify = certifier(SECRET)
    for _ in range(200):
        outputs = [
            (rng.randrange(2**40), b"<i%d/>" % n, b"<r%d/>" % n) for n in range(rng.choice((0, 1, 30)))
        ]
        description, flags = b"d" * rng.choice((0, 300, 5000)), rng.choice(("", "<old/>"))
        job = SimpleNamespace(id=rng.randrange(2**63), name=b"job", description=description, outputs=outputs)
        task = SimpleNamespace(
            job=job,
            bounds=b"<bounds/>",
            replica=rng.randrange(12),
            deadline=rng.choice((rng.uniform(0, 2e9), 1e30)),
            program=SimpleNamespace(text=SimpleNamespace(label=b"<label/>")),
            report_immediately=rng.random() < 0.5,
        )
        infos = refs = ""
        for index, (max_nbytes, info, ref) in enumerate(outputs):
            upload = f"job_{task.replica}_{job.id}_{index}"
            certificate = upload_certificate(SECRET, upload.encode(), max_nbytes).decode()
            infos += f"<file_info>\n<name>{upload}</name>\n{info.decode()}{flags}"
            infos += f"<xml_signature>\n{certificate}\n</xml_signature>\n</file_info>\n"
            refs += f"<file_ref>\n<file_name>{upload}</file_name>\n{ref.decode()}</file_ref>\n"
        hurry = "<report_immediately/>\n" * task.report_immediately
        assert reply_parts.task_elements(task, flags.encode(), certify).decode() == (
            f"{description.decode()}<bounds/></workunit>\n{infos}<result>\n<name>job_{task.replica}</name>\n"
            f"<wu_name>job</wu_name>\n<report_deadline>{int(task.deadline)}</report_deadline>\n"
            f"<label/>{hurry}{refs}</result>\n"
        )


def test_input_files(rng):
    files = [
        InputFile(
            name=some_text(rng),
            open_name=some_text(rng),
            nbytes=rng.choice((0, 2**40)),
            md5=some_text(rng),
            signature=rng.choice(("", "0f\n.\n")),
            urls=tuple(some_text(rng) for _ in range(rng.randrange(3))),
            **{flag: rng.random() < 0.5 for flag in ("copy", "sticky", "executable", "main_program")},
        )
        for _ in range(100)
    ]
    infos = refs = ""
    for file in files:
        infos += f"<file_info>\n{line('name', file.name, None)}<nbytes>{file.nbytes}</nbytes>\n"
        ours = f"<url>\0download/{plain_escape(file.name).decode()}</url>\n"
        infos += "".join(line("url", url, None) for url in file.urls) or ours
        infos += f"<file_signature>\n{file.signature}</file_signature>\n" * bool(file.signature)
        infos += line("md5_cksum", file.md5) + "<executable/>\n" * file.executable
        infos += "<sticky/>\n" * file.sticky + "</file_info>\n"
        refs += f"<file_ref>\n{line('file_name', file.name)}"
        refs += line("open_name", file.open_name, None) * bool(file.open_name)
        refs += "<main_program/>\n" * file.main_program + "<copy_file/>\n" * file.copy + "</file_ref>\n"
    assert reply_parts.file_infos(files).decode() == infos
    assert reply_parts.file_refs(files).decode() == refs
