import random
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from musterd.protocol import request as wire
from musterd.protocol import scanner
from musterd.protocol.scanner import MalformedRequest, parse_request
from musterd.synthetic.writer import render_request
from tests.support.uploads import size_query, upload_body
from tests.wire.checks import check_request, check_upload

OPENCL = wire.OpenCL("Arc", "Intel", 2.0**33, 63, 96, 2400, "cl_khr_fp64", "OpenCL 3.0", "23.1")
EVERYTHING = wire.SchedulerRequest(
    authenticator="7_" + "a" * 32,
    hostid=2**62 + 1,
    rpc_seqno=9,
    major_version=8,
    minor_version=2,
    release=4,
    platform_name="windows_x86_64",
    alt_platforms=("windows_intelx86", "x86_64-pc-linux-gnu"),
    work_req_seconds=1.5,
    cpu_req_secs=86400.25,
    cpu_req_instances=0.5,
    estimated_delay=3.0,
    dont_send_work=True,
    allow_multiple_clients=True,
    client_cap_plan_class=True,
    dont_use_docker=True,
    code_sign_key="1024\nabcd\n.",
    cross_project_id="c" * 32,
    working_preferences=wire.Preferences(1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0),
    global_preferences='\n<mod_time>99</mod_time>\n<venue name="home"><hostid>1</hostid></venue>\n',
    global_prefs_source_email_hash="e" * 32,
    time_stats=wire.TimeStats(0.9, 0.8, 0.7),
    net_stats=wire.NetStats(1e5, 1e6),
    disk_usage=wire.DiskUsage(1e9),
    host_info=wire.HostInfo(
        timezone=-3600,
        domain_name="R&amp;D <lab>",
        p_ncpus=8,
        p_model="Core™ <i7> & co",
        p_features="sse " * 750 + "avx512f",
        p_fpops=4321987654.123456,
        m_nbytes=2.0**36,
        os_name="Windows",
        opencl_cpus=(OPENCL,),
        wsl_distros=(wire.WslDistro("Ubuntu", "Linux", "24.04", "2.39", "27", 3, True),),
    ),
    reports=(
        wire.Report("a_0", 5, 0, 1.25, 2.5, "é\n<b>", (wire.ReportedFile("a_0_1_0", 12.0, "f" * 32),)),
        wire.Report("b_1", 3, -1073741819),
    ),
    held=(wire.HeldTask("c_0", "cuda", 1), wire.HeldTask("d_0")),
    app_versions=(
        wire.HostVersion("other", 100, "windows_x86_64", "", 1.0, 1e9),
        wire.HostVersion("app", 205, "windows_x86_64", "cuda", 0.5, 1e11, "NVIDIA", 0.5),
    ),
    workload=(wire.QueuedTask(1.7e9, 60.0, 1.0, 1.0, 2.0, 3.0),),
    sticky_files=(wire.ReportedFile("big", 1e9, "", 0),),
    trickles=(wire.Trickle("c_0", 1.7e9, "progress", "<result><time>5</time> & so on"),),
    time_stats_log="1700000000 power_on\n",
    job_log="1700000000 nm <result>\n",
    keywords_yes=(1, 2),
    keywords_no=(3,),
)
PIECES = (
    *(b"<", b">", b"/", b"</", b"/>", b"<!--", b"-->", b"<?", b"<x>", b"</x>", b" ", b"\r\n", b"\0", b"\xff"),
    *(b"&", b"&#", b"&#0;", b"&#195;", b"&#169;", b"&#999;", b"&lt;", b"&amp;", b"\xed\xa0\x80"),
    *(b"-", b".", b"0", b".000000", b"e", b"nan", b"inf", b"1e400", b"9" * 20, b"1e31"),
    *(b"<![CDATA[", b"]]>", b"<stderr_out>", b"</stderr_out>", b"<stderr_txt>", b"</stderr_txt>"),
    *(b"<message>", b"</message>", b"<result>", b"</result>", b"<file_info>", b"</file_info>", b"<data>\n"),
)


def request_of(content):
    return b"<scheduler_request>\n" + content + b"\n</scheduler_request>\n"


def report_of(stderr, before=b"", after=b"\n</stderr_txt>\n"):
    return (
        b"<result><name>t</name><stderr_out>\n<core_client_version>7.20.5</core_client_version>\n<![CDATA[\n"
        b"%b<stderr_txt>\n%b%b]]>\n</stderr_out>\n</result>\n" % (before, stderr, after)
    )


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
    tail = "é" * (scanner.MAX_STDERR_BYTES // 2)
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
        (b"", b"<result/>", b"", scanner.MAX_TASKS),
        (b"<coprocs>", b"<coproc/>", b"</coprocs>", scanner.MAX_DEVICES),
        (b"<result>", b"<file_info/>", b"</result>", scanner.MAX_VERSIONS),
        (b"", b"<net_stats/>", b"", scanner.MAX_ITEMS),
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
    assert request.platform_name == lines[: scanner.MAX_NAME_BYTES]
    assert request.global_preferences == ""
    assert request.job_log == lines[: scanner.MAX_LOG_BYTES // 18 * 18]
    assert request.trickles[0].text == lines[: scanner.MAX_TRICKLE_BYTES]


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
    bodies = render_request(EVERYTHING), request_of(report_of(b"text", b"<message>m</message>") * 3)
    read = [check_request(mutate(body, chance)) is not None for body in bodies for _ in range(700)]
    assert 0.1 < sum(read) / len(read) < 0.9


def test_mutated_upload_headers_are_read_or_refused():
    chance = random.Random(1)
    bodies = upload_body("job_0_1_0", "c" * 32, 100, b"content"), size_query("job_0_1_0")
    read = [check_upload(mutate(body, chance)) is not None for body in bodies for _ in range(2000)]
    assert 0.1 < sum(read) / len(read) < 0.9
