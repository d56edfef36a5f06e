"""The load tester against a server whose faults are known."""

import datetime
import hashlib
import ipaddress
import json
import socket
import ssl
import time
from collections import deque

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.structs import replace

from musterd.errors import MusterdError
from musterd.synthetic.fleet import Fleet, Group, load_fleet
from musterd.synthetic.load.address import AddressBook
from musterd.synthetic.load.pacing import OpenLoop
from musterd.synthetic.load.plan import Pace, Phase, Plan, Workload
from musterd.synthetic.load.session import load_test
from musterd.synthetic.load.tally import Latencies
from tests.support.commands import Cli
from tests.synthetic.stub_project import INPUT, StubProject

FORTY_TASKS = Phase(pace=Pace.CLOSED, seconds=60, concurrency=4, max_tasks=40)


def run(stub, phase=FORTY_TASKS, bound=None, **plan):
    defaults = {"url": stub.url, "keys": ("key",), "fleet": load_fleet("uniform"), "hosts": 8}
    return load_test(Plan(**defaults | plan), phase, bound)


def faults(findings):
    return {name: count for name, count in findings.faults.items() if count}


@pytest.mark.parametrize("workload", [Workload.STEADY, Workload.BULK, Workload.FLEET])
def test_counts_equal_the_servers(workload):
    with StubProject() as stub:
        found = run(stub, workload=workload)
    assert found.tasks >= 40
    assert (found.rpcs, found.tasks, found.acked) == tuple(stub.counts[n] for n in ("rpcs", "tasks", "acked"))
    assert found.acked == found.tasks
    assert not faults(found)


def test_hosts_take_turns_at_the_keys_and_count_their_calls():
    with StubProject() as stub:
        run(stub, keys=("a", "b"))
    assert {request.authenticator for request in stub.requests} == {"a", "b"}
    cpid = stub.requests[0].host_info.host_cpid
    numbers = [request.rpc_seqno for request in stub.requests if request.host_info.host_cpid == cpid]
    assert numbers == [0, *range(len(numbers) - 1)]


@pytest.mark.parametrize(
    ("planted", "field", "note"),
    [
        ("duplicate", "duplicates", "duplicate: job_1_0"),
        ("missing_ack", "missing_acks", None),
        ("stray_ack", "stray_acks", None),
        ("new_hostid", "hostid_changes", None),
        ("wrong_platform", "unrunnable", "unrunnable: it is for another platform"),
        ("missing_gpu", "unrunnable", "unrunnable: it needs a GPU that the host lacks"),
        ("too_big", "unrunnable", "unrunnable: it needs more memory than the host has"),
        ("http_error", "errors", "error: HTTP 500"),
        ("cut_reply", "errors", "error: the reply is cut short"),
        ("corrupt_download", "errors", "error: download: wrong MD5"),
        ("refused_upload", "errors", "error: upload: refused"),
    ],
)
def test_each_planted_fault_is_reported(planted, field, note):
    with StubProject(**{planted: 1}) as stub:
        found = run(stub, transfers=planted.endswith("load"))
    assert getattr(found, field) == 1
    assert sum(found.faults.values()) == 1
    assert found.notes == ({note: 1} if note else {})


def test_a_duplicate_is_seen_across_processes(tmp_path):
    with StubProject(duplicate=20) as stub:
        flags = "--key", "k", "--hosts", 8, "--seconds", 1, "--processes", 2, "--json"
        result = Cli(tmp_path)("loadtest", stub.url, *flags, check=False)
    found = json.loads(result.stdout)
    assert result.returncode == 1
    assert found["duplicates"] == 20 - max(stub.faults["duplicate"], 0) > 0
    assert (found["tasks"], found["acked"], found["errors"]) == (
        stub.counts["tasks"],
        stub.counts["acked"],
        0,
    )


def test_a_stall_shows_in_the_open_loop_p99():
    """Only one call meets the stall, but all that were due meanwhile count their wait."""
    with StubProject(stall=1) as stub:
        stub.stall = 1.0
        found = run(stub, Phase(pace=Pace.OPEN, seconds=1.5, rate=200, concurrency=1))
    assert found.latency_ms["p99"] > 900
    assert found.latency_ms["p75"] > 500
    assert len(stub.requests) - 2 * 8 + found.unsent == pytest.approx(300, abs=1)


def test_a_silent_server_cannot_hold_the_test_up():
    with StubProject(stall=8) as stub:  # or the first to time out would let the others through
        stub.stall = 200.0
        start = time.monotonic()
        found = run(
            stub, Phase(pace=Pace.CLOSED, seconds=1, concurrency=8), timeout=3, workload=Workload.IDLE
        )
    assert time.monotonic() - start < 60
    assert found.notes == {"error: timed out": 8}


def test_a_ramp_stops_below_what_the_server_can_do():
    with StubProject() as stub:
        stub.service_time = 0.02  # one at a time, so at most 50 a second
        phase = Phase(pace=Pace.OPEN, seconds=10, rate=10, concurrency=100)
        found = run(stub, phase, bound=200, hosts=100, workload=Workload.IDLE)
    # In a step of 1 s, 60 calls take the stub 1.2 s, so the last one waits for longer than the bound.
    assert 20 <= found.highest_rate <= 60
    assert {step.passed for step in found.ramp if step.rate > 60} == {False}


def test_errors_fail_a_step_whose_other_replies_are_quick():
    with StubProject(http_error=14) as stub:  # the warm-up meets 8 at most
        phase = Phase(pace=Pace.OPEN, seconds=1, rate=400, concurrency=4)
        found = run(stub, phase, bound=60_000, workload=Workload.IDLE)
    assert found.ramp[0].failures > 0 and found.ramp[0].p99_ms < 60_000
    assert not found.ramp[0].passed


def test_a_stampede_honours_the_delay_and_ends_when_all_are_served():
    with StubProject(down=30) as stub:
        phase = Phase(pace=Pace.STAMPEDE, seconds=60, concurrency=100, speedup=200)
        found = run(stub, phase, hosts=50, workload=Workload.FLEET)
    assert (found.refused, found.stampede.served) == (30, 50)
    assert 100 / 200 <= found.stampede.all_seconds < 60
    assert not faults(found)


def test_each_job_can_have_an_output_of_its_own():
    with StubProject() as stub:
        found = run(stub, transfers=True, distinct_outputs=True)
    reported = {
        file.name: file.md5_cksum for r in stub.requests for report in r.reports for file in report.files
    }
    assert reported == {name: hashlib.md5(content).hexdigest() for name, content in stub.uploads.items()}
    assert len(set(reported.values())) == found.tasks > 1


def test_transfers_move_every_file_and_cheats_upload_something_else():
    fleet = Fleet(groups=(Group(cheat=0.5),))
    with StubProject() as stub:
        found = run(stub, fleet=fleet, transfers=True, output_bytes=300_000)
    assert found.uploads == len(stub.uploads) == found.tasks
    assert found.download_bytes == len(INPUT) * stub.counts["downloads"] > 0
    assert {len(content) for content in stub.uploads.values()} == {300_000}
    reported = {
        file.name: file.md5_cksum for r in stub.requests for report in r.reports for file in report.files
    }
    assert reported == {name: hashlib.md5(content).hexdigest() for name, content in stub.uploads.items()}
    assert len(set(reported.values())) > 1


@pytest.mark.parametrize("workload", [Workload.STEADY, Workload.FLEET])
def test_unreliable_hosts_are_not_blamed_on_the_server(workload):
    fleet = Fleet(groups=(Group(cpus=1, extra_buffer_hours=0, fail=0.3, vanish=0.1, lose_replies=0.1),))
    with StubProject() as stub:
        found = run(stub, replace(FORTY_TASKS, max_tasks=200), fleet=fleet, workload=workload)
    assert found.lost_replies > 0
    assert stub.counts["hosts"] > 8
    assert {0, 1} <= {report.exit_status for request in stub.requests for report in request.reports}
    assert not faults(found)


def test_a_redirect_keeps_the_request():
    with StubProject() as stub:
        stub.links = {"cgi": stub.url + "moved", "moved": "/cgi"}
        assert run(stub).acked == stub.counts["tasks"] > 0


def test_https_is_spoken_and_verified(tmp_path, monkeypatch):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=stub")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1)
        .not_valid_before(datetime.datetime(2020, 1, 1))
        .not_valid_after(datetime.datetime(2120, 1, 1))
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "stub.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    with StubProject(tls=context) as stub:
        with pytest.raises(MusterdError, match="certificate verify failed"):
            run(stub)
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
        found = run(stub, transfers=True, output_bytes=300_000)
    assert found.uploads == found.acked == stub.counts["tasks"] > 0


@pytest.fixture
def lookups(monkeypatch):
    """Lets no name be looked up, so that a broken guard could not connect either."""
    asked, look_up = [], socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            asked.append(host)
            raise socket.gaierror(socket.EAI_NONAME, "not looked up")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    return asked


@pytest.mark.parametrize(
    "host", ["far.invalid", "192.0.2.1", "[2001:db8::1]", "127.0.0.1.invalid", "127.0.0.1@a.invalid"]
)
def test_only_the_flag_lets_another_address_through(host, lookups):
    with pytest.raises(MusterdError, match="--allow-remote"):
        AddressBook(allow_remote=False).locate(f"http://{host}/")
    assert not lookups
    with pytest.raises(MusterdError, match="not looked up"):
        AddressBook(allow_remote=True).locate(f"http://{host}/")


@pytest.mark.parametrize("link", ["cgi", "download/input", "file_upload_handler", "moved"])
def test_urls_from_the_server_are_guarded_too(link, lookups):
    with StubProject() as stub:
        stub.links = {"cgi": stub.url + "moved", "moved": "/cgi", link: f"http://far.invalid/{link}"}
        with pytest.raises(MusterdError, match="--allow-remote"):
            run(stub, transfers=True)
    assert not lookups


def test_a_redirect_to_no_url_is_refused():
    with StubProject() as stub:
        stub.links = {"cgi": stub.url + "moved", "moved": "http://["}
        with pytest.raises(MusterdError, match="is not a URL"):
            run(stub)


def test_billions_of_missed_calls_are_counted_in_little_memory():
    missed = OpenLoop(deque(), start=0.0, rate=1e6).missed(3600.0)
    assert sum(count for _, count in missed) == 3_600_000_000 and len(missed) <= 200_000


def test_a_closed_port_gets_one_line(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/"
        assert f"cannot read {url}: Connection refused" in Cli(tmp_path).refused(
            "loadtest", url, "--key", "k"
        )


def test_another_page_or_a_wrong_key_gets_one_line(tmp_path):
    with StubProject() as stub:
        cli = Cli(tmp_path)
        assert "not a BOINC project" in cli.refused("loadtest", stub.url + "blog", "--key", "k")
        assert "Invalid key" in cli.refused("loadtest", stub.url, "--key", "wrong", "--hosts", 2)


def test_percentiles_are_within_one_percent():
    latencies = Latencies()
    for milliseconds in range(1, 1001):
        latencies.record(milliseconds / 1000)
    assert [latencies.percentile_ms(p) for p in (50, 99, 100)] == pytest.approx([500, 990, 1000], rel=0.01)
    assert Latencies().percentile_ms(50) is None
