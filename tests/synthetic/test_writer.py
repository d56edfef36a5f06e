"""Synthetic requests beside recordings of the stock client."""

import re
from pathlib import Path
from random import Random

import pytest
from msgspec.structs import replace

from musterd.boinc.request_parser import parse_request
from musterd.synthetic.fleet import Fleet, Group, load_fleet
from musterd.synthetic.load.hosts import FixedHost, ModelHost, Site
from musterd.synthetic.offers import Output
from musterd.synthetic.replies import FileRef, Result, SchedulerReply, VersionInfo, Workunit
from musterd.synthetic.writer import render_request

RECORDINGS = {path.stem: path for path in sorted((Path(__file__).parents[1] / "recordings").glob("*.xml"))}
PLATFORM = "x86_64-pc-linux-gnu"

# The client writes these only if it happened to measure the task while it ran.
_PEAKS = re.compile(r" *<final_peak_.*\n")
_PROGRAM_OUTPUT = re.compile(r"<!\[CDATA\[.*?\n</stderr_out>", re.S)
_FORMATS = {r"-?\d{1,20}": "%d", r"-?\d+\.\d{6}": "%f", r"-?\d+\.\d\d": "%.2f"}


def shape(body):
    """The path of every element in order, with the format of its number if it holds one."""
    text = _PEAKS.sub("", _PROGRAM_OUTPUT.sub("</stderr_out>", body.decode("latin-1")))
    path, found = [], []
    for closing, tag, empty, content in re.findall(r"<(/?)(\w+)(/?)>([^<]*)", text):
        if closing:
            assert path.pop() == tag
            continue
        kind = next((name for pattern, name in _FORMATS.items() if re.fullmatch(pattern, content)), "")
        found.append(("/".join([*path, tag]), kind))
        path += [] if empty else [tag]
    return found


@pytest.mark.parametrize("name", ["first_contact", "anonymous_platform", "reports"])
def test_a_recording_is_written_again_in_the_same_shape(name):
    recorded = RECORDINGS[name].read_bytes()
    assert shape(render_request(parse_request(recorded))) == shape(recorded)


@pytest.mark.parametrize("kind", [FixedHost, ModelHost])
def test_a_hosts_report_has_the_shape_of_a_recorded_one(kind):
    (machine,) = Fleet(groups=(Group(client="7.20.5", buffer_hours=0, cpus=1),)).machines(1)
    host = kind(Site("site", Random(1), Output(), 1, "http://127.0.0.1/upload"), machine, 0, "key")
    host.request()
    reply = SchedulerReply(
        hostid=1,
        cross_project_id="abc",
        code_sign_key="1024\nabc\n.",
        versions=[VersionInfo("app", 100, PLATFORM, flops=1e9)],
        workunits=[Workunit(name, "app", 1e14) for name in "ab"],
        results=[Result(name, name, 4e9, PLATFORM, 100, "", True, [FileRef("out")]) for name in "ab"],
    )
    host.receive(reply, set())
    body, reported = host.request()
    assert reported

    def common(body):
        """Leaves out what depends on the machine, its options and its other tasks."""
        varying = "alt_platform|coprocs|domain_name|ip_addr|other_results/"
        return {element for element in shape(body) if not re.search(varying, element[0])}

    assert common(body) == common(RECORDINGS["reports"].read_bytes())


def test_the_scanner_reads_back_every_kind_of_machine():
    for machine in {machine.group.name: machine for machine in load_fleet("mixed").machines(500)}.values():
        request = replace(machine.blank_request, host_info=machine.identified("abc"))
        read = parse_request(render_request(request))
        assert (read.coprocs, read.alt_platforms) == (request.coprocs, request.alt_platforms)
        assert (read.host_info.p_model, read.client_version) == (machine.info.p_model, request.client_version)
        assert read.time_stats.on_frac == pytest.approx(machine.time_stats.on_frac, abs=1e-6)
