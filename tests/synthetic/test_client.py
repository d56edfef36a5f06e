"""The model client's work fetch, pacing and scheduling."""

from collections import Counter
from itertools import count
from math import ceil
from random import Random

import pytest

from musterd.boinc.request import TimeStats
from musterd.clock import DAY, HOUR
from musterd.synthetic.attachment import CPU, GPU, Reason
from musterd.synthetic.client import Client
from musterd.synthetic.fleet import Fleet, Group
from musterd.synthetic.offers import Output
from musterd.synthetic.replies import (
    CoprocUse,
    FileInfo,
    Named,
    Result,
    SchedulerReply,
    VersionInfo,
    Workunit,
)
from musterd.synthetic.work_fetch import Task, availability, look_ahead

PLATFORM, FLOPS = "x86_64-pc-linux-gnu", 1e9


class Exact(Random):
    """Tasks take just as long as their estimates."""

    def lognormvariate(self, mu, sigma):
        return 1.0


def new_client(projects=1, **group):
    defaults = {"cpus": 2, "gflops": 1, "buffer_hours": 1, "extra_buffer_hours": 3}
    (machine,) = Fleet(groups=(Group(**defaults | group),)).machines(1)
    client = Client(machine, 0, "cpid", 0.0, Exact(1), Output())
    for number in range(projects):
        client.attach(f"http://p{number}/", "key")
    return client


def reply(*tasks, gpu=False, **fields):
    """A task is its name, its hours of work and its deadline."""
    version = VersionInfo("app", 1, PLATFORM, flops=FLOPS, coproc=CoprocUse("NVIDIA", 1) if gpu else None)
    return SchedulerReply(
        versions=[version],
        workunits=[Workunit(name, "app", hours * HOUR * FLOPS) for name, hours, _ in tasks],
        results=[Result(name, name, deadline, PLATFORM, 1) for name, _, deadline in tasks],
        **fields,
    )


def call(client, *tasks, **fields):
    """Makes the client's next call, and answers it with acknowledgements and these tasks."""
    due = client.next_call()
    request = client.request(due)
    fields.setdefault("acks", [Named(report.name) for report in request.reports])
    client.receive(due, reply(*tasks, hostid=0 if request.hostid else 7, **fields))
    return request


def test_a_new_host_asks_for_a_second_and_then_counts_from_zero():
    client = new_client(gpu="nvidia")
    requests = [call(client) for _ in range(3)]
    assert [(r.hostid, r.rpc_seqno) for r in requests] == [(0, 0), (7, 0), (7, 1)]
    assert (requests[0].cpu_req_secs, requests[0].coprocs[0].req_secs) == (1, 1)


def test_it_asks_for_the_shortfall_and_the_idle_instances():
    client = new_client()
    call(client, ("a", 3, 9 * DAY))
    request = call(client)
    assert request.cpu_req_secs == pytest.approx(1 * HOUR + 4 * HOUR, abs=10)
    assert (request.cpu_req_instances, request.estimated_delay) == (1, 0)
    assert [task.name for task in request.held] == ["a"]


def test_a_busy_host_waits_until_its_buffer_is_low():
    client = new_client()
    call(client, ("a", 10, 9 * DAY), ("b", 12, 9 * DAY))
    request = call(client)
    assert client.now == pytest.approx(9 * HOUR, abs=100)
    assert request.estimated_delay == pytest.approx(1 * HOUR, abs=100)
    assert request.cpu_req_secs == pytest.approx(3 * HOUR + 1 * HOUR, abs=200)
    assert request.cpu_req_instances == 0


def test_remaining_times_are_scaled_by_availability_and_zero_counts_as_one():
    assert availability(TimeStats(on_frac=0.5, active_frac=0.5), CPU) == 0.25
    assert availability(TimeStats(on_frac=0.5, active_frac=0.5, gpu_active_frac=0), GPU) == 0.5
    tasks = [Task("", None, None, width, 500, seconds, seconds) for width, seconds in ((1, 100), (2, 50))]
    outlook = look_ahead(tasks, 2, 0.5, now=0)
    assert (outlook.delay, outlook.idle, outlook.shortfall(1000), outlook.late) == (300, 0, 1400, False)
    assert look_ahead(tasks, 2, 0.25, now=0).late


def test_a_host_that_is_off_half_the_day_takes_twice_as_long():
    client = new_client(availability=0.5, cpus=1, buffer_hours=0, extra_buffer_hours=0)
    call(client, ("a", 48, 9 * DAY))
    while not call(client).reports:
        pass
    assert 3.5 * DAY < client.now < 5 * DAY


def test_it_asks_for_no_more_than_its_share():
    client = new_client(projects=2)
    client.projects[1].share = 300
    client.projects[0].requested = Reason.USER
    assert call(client).cpu_req_secs == 0.25 * 2 * 4 * HOUR


def test_an_overworked_project_only_fills_idle_instances():
    client = new_client(projects=2)
    first, second = client.projects
    call(client, ("a", 100, 90 * DAY), ("b", 100, 90 * DAY))
    call(client, ("c", 0.1, 90 * DAY), request_delay=200 * HOUR)
    request = call(client, ("d", 1, 90 * DAY))
    assert client.now > 100 * HOUR - 1  # not when its buffer ran low, an hour before
    assert second.debt[CPU] == 0 > first.debt[CPU]
    assert request.cpu_req_secs == 1
    assert request.cpu_req_instances >= 1


def test_time_is_divided_by_resource_share():
    client, names, hours = new_client(projects=2, cpus=4), count(), Counter()
    client.projects[1].share = 300
    while due := client.next_call(60 * DAY):
        request = client.request(due)
        tasks = [
            (str(next(names)), 1, client.now + 9 * DAY) for _ in range(ceil(request.cpu_req_secs / HOUR))
        ]
        client.receive(due, reply(*tasks, hostid=1, acks=[Named(each.name) for each in request.reports]))
        hours[due.project.url] += len(request.reports)
    assert hours["http://p1/"] / hours["http://p0/"] == pytest.approx(3, rel=0.05)
    assert hours.total() == pytest.approx(4 * 60 * 24, rel=0.02)


def test_no_work_doubles_the_wait_up_to_a_day():
    client = new_client()
    call(client)
    for expected in (600 * 2**n for n in range(10)):
        before = client.now
        call(client)
        assert 0.5 <= (client.now - before) / min(expected, DAY) <= 1.5


def test_failures_back_off_up_to_four_hours():
    client = new_client()
    due = client.next_call()
    for expected in (60 * 2**n for n in range(12)):
        before = client.now
        client.call_failed(due)
        due = client.next_call()
        assert 0.5 <= (client.now - before) / min(expected, 4 * HOUR) <= 1.001


@pytest.mark.parametrize("reason", [Reason.USER, Reason.ACCOUNT_MANAGER])
def test_a_delay_holds_unless_somebody_asks(reason):
    client = new_client()
    call(client, request_delay=DAY)
    assert client.next_call(HOUR) is None
    client.update(client.projects[0], reason)
    assert call(client).cpu_req_secs > 0
    assert client.now < 2 * HOUR
    call(client)
    assert client.now >= DAY


def test_a_resource_without_apps_is_not_asked_for():
    client = new_client(gpu="nvidia")
    call(client, no_rsc_apps=["NVIDIA"])
    request = call(client)
    assert request.cpu_req_secs > 0 == request.coprocs[0].req_secs


def test_the_earliest_deadline_runs_first_only_when_pressed():
    def first_done(deadline):
        client = new_client(cpus=1)
        call(client, ("long", 10, 9 * DAY), ("short", 2, deadline))
        while not (reports := call(client).reports):
            pass
        return reports[0].name

    assert first_done(deadline=2 * DAY) == "long"
    assert first_done(deadline=5 * HOUR) == "short"


def test_reports_are_capped_and_repeated_until_acknowledged():
    client = new_client(cpus=3, max_tasks_reported=2)
    call(client, *((name, 0.1, 9 * DAY) for name in "abc"), request_delay=DAY)
    for acks in [], [Named("a"), Named("b")]:
        request = call(client, acks=acks)
        assert ([r.name for r in request.reports], [t.name for t in request.held]) == (["a", "b"], ["c"])
    assert [report.name for report in call(client).reports] == ["c"]


def test_aborts_spare_a_started_task_if_asked_to():
    client = new_client(cpus=1)
    call(client, *((name, 50, 30 * DAY) for name in "abc"), next_rpc_delay=HOUR)
    call(client, aborts_if_not_started=[Named("a"), Named("b")], aborts=[Named("c")])
    request = call(client)
    assert [(report.name, report.exit_status) for report in request.reports] == [("b", 202), ("c", 202)]
    assert [task.name for task in request.held] == ["a"]


def test_it_names_the_users_oldest_cross_project_id():
    client = new_client(projects=3)
    for cpid, email, created in ("new", "me", 30), ("old", "me", 20), ("stranger", "other", 10):
        call(client, cross_project_id=cpid, email_hash=email, user_create_time=created)
    client.update(client.projects[0])
    assert call(client).cross_project_id == "old"


def test_it_sends_what_the_server_asks_for():
    client = new_client(trickle_hours=2, other_projects=1, client="7.20.5")
    asks = {"send_full_workload": True, "send_job_log": 1.0, "send_time_stats_log": 1.0}
    preferences = "<mod_time>5</mod_time>"
    files = [FileInfo("kept", nbytes=9, sticky=True), FileInfo("gone")]
    tasks = ("quick", 0.1, 9 * DAY), ("slow", 50, 9 * DAY)
    call(client, *tasks, files=files, global_preferences=preferences, **asks)
    while not (request := call(client, message_ack=True, **asks)).trickles:
        pass
    assert request.trickles[0].result_name == "slow"
    assert [file.name for file in request.sticky_files] == ["kept"]
    assert len(request.workload) > len(request.held)  # the other project's tasks too
    assert " nm quick " in request.job_log
    assert "power_on" in request.time_stats_log
    assert (request.global_preferences, request.working_preferences.mod_time) == (preferences, 5)
    call(client, deleted_files=["kept"], message_ack=True)
    client.update(client.projects[-1])
    request = call(client)
    assert (request.sticky_files, request.trickles, request.workload, request.job_log) == ((), (), None, "")


def test_an_anonymous_host_lists_its_own_programs():
    request = call(new_client(anonymous=("app",)))
    assert (request.platform_name, request.alt_platforms) == ("anonymous", ())
    assert [(version.app_name, version.platform) for version in request.app_versions] == [("app", PLATFORM)]
