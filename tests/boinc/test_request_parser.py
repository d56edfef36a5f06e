import random
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from musterd.boinc import request as wire
from musterd.boinc import request_parser
from musterd.boinc.request_parser import MalformedRequest, parse_request
from musterd.synthetic.writer import render_request
from tests.boinc import samples
from tests.boinc.checks import check_request, check_upload
from tests.boinc.samples import EVERYTHING, PIECES, report_of, request_of


def mutate(body, chance):
    for _ in range(chance.choice((1, 1, 2, 5))):
        start, other = chance.randrange(len(body) + 1), chance.randrange(len(body) + 1)
        if chance.random() < 0.5:
            start = body.find(b">", start) + 1
        insertion = chance.choice(
            (b"", chance.choice(PIECES), chance.choice(PIECES), body[other : other + 99])
        )
        body = body[:start] + insertion + body[start + chance.choice((0, 0, 1, 30)) :]
    return body


def test_reads_back_every_part_of_a_request():
    body = render_request(EVERYTHING)
    assert check_request(body) == EVERYTHING
    assert parse_request(b'\xef\xbb\xbf<?xml version="1.0"?>\n<!-- <a> -->' + body) == EVERYTHING


def test_an_absent_list_differs_from_an_empty_one():
    assert parse_request(request_of(b"")) == wire.SchedulerRequest()
    request = parse_request(request_of(b"<other_results>\n</other_results><in_progress_results/>"))
    assert request.held == request.workload == ()


def test_unknown_and_raw_elements_are_skipped_whole():
    content = (
        b"<hostid>7</hostid><new a='1'><new></new><hostid>8</hostid></new><flag/>"
        b"<client_opaque><![CDATA[<client_opaque></scheduler_request><hostid>9</hostid>]]></client_opaque>"
    )
    assert parse_request(request_of(content)) == wire.SchedulerRequest(hostid=7)


def test_reads_older_and_newer_spellings():
    content = (
        b"<in_progress_results><ip_result><cpu_time_remaining>5</cpu_time_remaining></ip_result>"
        b"</in_progress_results><host_info><wsl><distro><distro_version>4</distro_version></distro></wsl>"
        b"</host_info><coprocs><coproc_apple_gpu><model>M2</model><coproc_opencl><name>CL</name>"
        b"</coproc_opencl></coproc_apple_gpu><coproc_intel_gpu/><coproc><type>asic</type></coproc></coprocs>"
    )
    request = parse_request(request_of(content))
    assert request.workload[0].time_remaining == 5
    assert request.host_info.wsl_distros[0].boinc_buda_runner_version == 4
    assert [coproc.type for coproc in request.coprocs] == ["apple_gpu", "intel_gpu", "asic"]
    assert (request.coprocs[0].name, request.coprocs[0].opencl.name) == ("M2", "CL")


@pytest.mark.parametrize(
    ("tag", "fields", "peak_flops"),
    [
        ("coproc_cuda", {"peak_flops": 5e12}, 5e12),
        ("coproc_cuda", {"major": 1, "clockRate": 1500000, "multiProcessorCount": 30}, 1.08e12),
        ("coproc_cuda", {"major": 2, "minor": 1, "clockRate": 1000000, "multiProcessorCount": 2}, 1.92e11),
        ("coproc_ati", {"numberOfSIMD": 10, "wavefrontSize": 64, "engineClock": 750}, 2.4e12),
        ("coproc_ati", {"peak_flops": 1e21}, 1e11),
        ("coproc_cuda", {"peak_flops": "nan"}, 1e11),
    ],
)
def test_a_gpu_always_has_a_plausible_speed_and_a_runtime(tag, fields, peak_flops):
    content = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
    (coproc,) = parse_request(request_of(f"<coprocs><{tag}>{content}</{tag}></coprocs>".encode())).coprocs
    assert coproc.peak_flops == pytest.approx(peak_flops)
    assert (coproc.have_cuda, coproc.have_cal) == (tag == "coproc_cuda", tag == "coproc_ati")


@pytest.mark.parametrize(
    "stderr",
    [
        "</result> ]]> <![CDATA[ &lt; &#60;",
        "one </stderr_out> two",
        "]]>\n</stderr_out>\nmore",
        "</stderr_txt>\n]]>\n</stderr_out>\n</result>",
        "<stderr_out>a</stderr_out><stderr_out>b</stderr_out></result><hostid>5</hostid>",
        "</scheduler_request>",
    ],
)
def test_a_stderr_may_hold_any_tag(stderr):
    request = check_request(request_of(report_of(stderr.encode()) * 2))
    assert request == wire.SchedulerRequest(reports=(wire.Report("t", stderr=stderr),) * 2)


def test_a_stderr_keeps_the_clients_messages_and_its_own_tail():
    def read(*parts):
        return check_request(request_of(report_of(*parts))).reports[0].stderr

    message = b"<message>\nexit 7</message>\n"
    tail = "é" * (request_parser.MAX_STDERR_BYTES // 2)
    assert read(b"head" + b"&#195;&#169;" * 100_000, message) == message.decode() + tail
    assert read(b"out", b"", b"\n</stderr_txt>\n" + message) == "out\n" + message.decode().strip()
    assert read(b"cut by the client", b"", b"\n</std\n") == "cut by the client\n</std"


def test_two_hundred_long_awkward_reports_are_all_kept():
    stderr = b"\xff ]]> </result>\0\n" * 3500 + b"end"
    reports = parse_request(request_of(report_of(stderr) * 200)).reports
    assert [report.stderr for report in reports] == ["\ufffd ]]> </result>\ufffd\n" * 3500 + "end"] * 200


def test_a_request_cut_anywhere_is_refused():
    body = render_request(EVERYTHING).rstrip()
    for size in range(len(body)):
        with pytest.raises(MalformedRequest):
            parse_request(body[:size])


@pytest.mark.parametrize(
    ("opening", "item", "closing", "limit"),
    [
        (b"", b"<result/>", b"", request_parser.MAX_TASKS),
        (b"<coprocs>", b"<coproc/>", b"</coprocs>", request_parser.MAX_DEVICES),
        (b"<result>", b"<file_info/>", b"</result>", request_parser.MAX_VERSIONS),
        (b"", b"<net_stats/>", b"", request_parser.MAX_ITEMS),
    ],
)
def test_counts_are_limited(opening, item, closing, limit):
    parse_request(request_of(opening + item * limit + closing))
    with pytest.raises(MalformedRequest, match=f"more than {limit:,} "):
        parse_request(request_of(opening + item * (limit + 1) + closing))


def test_long_text_is_cut():
    tags = ("platform_name", "global_preferences", "job_log", "msg_from_host")
    lines = "1700000000 a line\n" * 100_000
    request = parse_request(request_of("".join(f"<{tag}>{lines}</{tag}>" for tag in tags).encode()))
    assert request.platform_name == lines[: request_parser.MAX_NAME_BYTES]
    assert request.global_preferences == ""
    assert request.job_log == lines[: request_parser.MAX_LOG_BYTES // 18 * 18]
    assert request.trickles[0].text == lines[: request_parser.MAX_TRICKLE_BYTES]


@pytest.mark.parametrize(
    "unit",
    [
        b"<x>",
        b"<",
        b"<!--",
        b"<result><stderr_out><![CDATA[</stderr_out></result>" + b" " * 50,
        b"<result><stderr_out><![CDATA[" + b" " * 50 + b"]]></stderr_out>",
    ],
)
def test_repetition_costs_neither_stack_nor_quadratic_time(unit):
    started = time.process_time()
    with pytest.raises(MalformedRequest):
        parse_request(b"<scheduler_request>" + unit * (8_000_000 // len(unit)))
    assert time.process_time() - started < 10  # a quadratic scan would take many minutes


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from(PIECES), max_size=12).map(b"".join)
    | st.floats().map(b"%f".__mod__)
    | st.decimals(-(10**12), 10**12, places=6).map(lambda number: str(number).encode())
    | st.integers().map(b"%d".__mod__)
)
def test_values_agree_with_the_reference(value):
    for tag in b"hostid", b"rpc_seqno", b"cpu_req_secs", b"dont_send_work", b"platform_name":
        check_request(request_of(b"<%b>%b</%b>" % (tag, value, tag)))
    check_request(request_of(b"<host_info><os_name>%b</os_name></host_info>" % value))
    check_request(request_of(b"<result><stderr_out>%b</stderr_out></result>" % value + report_of(value)))


def test_mutated_requests_agree_with_the_reference():
    chance = random.Random(1)
    bodies = samples.requests()
    read = [check_request(mutate(body, chance)) is not None for body in bodies for _ in range(300)]
    assert 0.1 < sum(read) / len(read) < 0.9


def test_mutated_upload_headers_are_read_or_refused():
    chance = random.Random(1)
    bodies = samples.uploads()
    read = [check_upload(mutate(body, chance)) is not None for body in bodies for _ in range(1000)]
    assert 0.1 < sum(read) / len(read) < 0.9
