"""Bodies for the tests and the fuzzers to start from."""

from pathlib import Path

from musterd.boinc import request as wire
from musterd.synthetic.writer import render_request
from tests.support.uploads import size_query, upload_body

RECORDINGS = Path(__file__).parent.parent / "recordings"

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


def requests():
    reports = request_of(report_of(b"text", b"<message>m</message>") * 3)
    return [render_request(EVERYTHING), reports, *map(Path.read_bytes, sorted(RECORDINGS.glob("*.xml")))]


def uploads():
    written = upload_body("job_0_1_0", "c" * 32, 100, b"content"), size_query("job_0_1_0")
    return [*written, *map(Path.read_bytes, sorted(RECORDINGS.glob("*.txt")))]
