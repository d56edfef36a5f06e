"""Bodies that Debian's client really sent: see tests/recordings/record.py."""

import hashlib

from musterd.boinc.request import HeldTask
from musterd.boinc.uploads import split_header
from tests.boinc.checks import check_request, check_upload
from tests.boinc.samples import RECORDINGS

AWKWARD = "awkward: </result> ]]> & café \ufffd"
SMALL = b"hello\nhello\n"


def read(name):
    return (RECORDINGS / name).read_bytes()


def test_first_contact():
    request = check_request(read("first_contact.xml"))
    assert (request.hostid, request.code_sign_key, request.cpu_req_secs, request.held) == (0, "", 1, ())
    assert (request.client_version, len(request.authenticator)) == (72005, 32)
    assert (request.host_info.p_ncpus, request.host_info.p_fpops) == (4, 1e9)
    assert request.working_preferences.disk_max_used_pct == 90
    assert [(each.type, each.count, each.peak_flops) for each in request.coprocs] == [("miner_asic", 1, 1e12)]


def test_anonymous_platform():
    request = check_request(read("anonymous_platform.xml"))
    assert request.platform_name == "anonymous"
    assert [(each.app_name, each.version_num) for each in request.app_versions] == [("own", 100)]


def test_reports():
    request = check_request(read("reports.xml"))
    failed, _, small = sorted(request.reports, key=lambda report: report.name)
    assert (small.name, small.state, small.exit_status, small.stderr) == ("small_0_0", 5, 0, AWKWARD)
    assert [(file.nbytes, file.md5_cksum) for file in small.files] == [(12, hashlib.md5(SMALL).hexdigest())]
    assert (failed.state, failed.exit_status, failed.files) == (3, 7, ())
    assert failed.stderr == f"<message>\nprocess exited with code 7 (0x7, -249)</message>\n{AWKWARD}"
    assert request.held == (HeldTask("slow_0_0", "", 0),)


def test_upload_and_size_query():
    header = check_upload(read("upload.txt"))
    assert (header.name.task, header.name.replica, header.name.number) == ("small_0_0", 0, 0)
    assert (header.nbytes, header.offset, header.md5) == (12, 0, hashlib.md5(SMALL).hexdigest())
    assert split_header(read("upload.txt"))[1] == SMALL
    assert check_upload(read("size_query.txt")).name.task == "large_0_0"
