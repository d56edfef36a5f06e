"""Where the original scheduler goes wrong, and musterd must not. B8 and B13 go on in test_cluster.py."""

from datetime import UTC, datetime

import pytest

from musterd.clock import DAY, HOUR
from musterd.errors import MusterdError
from musterd.queues.calendar import Calendar, Window
from musterd.queues.files import parse_dedicated_time, parse_holidays
from musterd.queues.model import Limits, Node, Queue, Reason, Resources, Running
from musterd.queues.shares import Usage
from tests.queues.cycles import NOW, Cycle, job, policy

STARVE = "by_queue true; help_starving_jobs true; max_starve 1:00:00"


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def test_b1_round_robin_starts_jobs_of_a_lone_queue_behind_a_running_one():
    cycle = Cycle(policy("round_robin true"), [job("a2"), job("a3")], running=[Running("A", "ann")])
    assert cycle.order == "a2 a3"


@pytest.mark.parametrize("mode", ["by_queue true", "round_robin true", ""])
def test_b2_fair_share_tries_each_candidate_exactly_once(mode):
    jobs = [job("big", owner="ann", ncpus=9), job("a1", owner="ann"), job("a2", owner="bob"), job("b1", "B")]
    cycle = Cycle(policy(f"{mode}; fair_share true; unknown_shares 1", "resources_available.ncpus=3"), jobs)
    assert (sorted(cycle.order.split()), cycle.waiting) == (["a1", "a2", "b1"], {"big": Reason.CPUS})


def test_b3_draining_moves_on_to_the_next_starving_job():
    jobs = [job("older", submitted_at=NOW - 3 * HOUR), job("old", "B", ncpus=4, submitted_at=NOW - 2 * HOUR)]
    jobs.append(job("new"))
    cycle = Cycle(policy(STARVE, "resources_available.ncpus=4"), jobs)
    assert (cycle.order, cycle.waiting["new"]) == ("older", "held back for starving job old")
    assert Cycle(policy(STARVE, "resources_available.ncpus=6"), jobs).order == "older old new"


@pytest.mark.parametrize(
    ("queue", "wants"),
    [
        ({"limits": Limits(max_running=0)}, {}),
        ({"limits": Limits(max_user_run=0)}, {}),
        ({"started": False}, {}),
        ({"limits": Limits(resources_max=Resources(ncpus=1))}, {"ncpus": 2}),
        ({"limits": Limits(resources_available=Resources(mem=1))}, {"mem": 2}),
        ({}, {"host": "down"}),
        ({}, {"ncpus": 99}),
    ],
)
def test_b4_a_starving_job_that_draining_cannot_help_stalls_nobody(queue, wants):
    jobs = [job("old", submitted_at=NOW - DAY, **wants), job("new", "B")]
    nodes = [Node(name="up", ncpus=4), Node(name="down", ncpus=4, in_service=False)]
    assert (
        Cycle(policy(STARVE), jobs, [Queue(name="A", **queue), Queue(name="B")], nodes=nodes).order == "new"
    )


def test_b4_nor_does_one_that_strict_order_keeps_behind_such_a_job():
    jobs = [
        job("huge", ncpus=9, submitted_at=NOW - 2 * DAY),
        job("old", submitted_at=NOW - DAY),
        job("b", "B"),
    ]
    cycle = Cycle(policy(f"{STARVE}; strict_fifo true", "resources_max.ncpus=4"), jobs)
    assert (cycle.order, cycle.waiting) == ("b", {"huge": Reason.CPUS, "old": Reason.BEHIND})


def test_b5_a_node_under_its_ideal_load_beats_an_idler_one_that_is_not():
    nodes = [
        Node(name="small", ncpus=4, load=1, ideal_load=1),
        Node(name="large", ncpus=8, load=3, ideal_load=6),
    ]
    assert Cycle(policy("load_balancing true"), [job("j")], nodes=nodes).nodes == "large"


def test_b6_round_robin_fills_nodes_to_their_limit_and_then_refuses():
    nodes = [Node(name="n1", ncpus=2, load=1), Node(name="n2", ncpus=2, load=1)]
    cycle = Cycle(policy("load_balancing_rr true"), [job("a"), job("b"), job("c")], nodes=nodes)
    assert (cycle.nodes, cycle.waiting) == ("n2 n1", {"c": Reason.NODES_BUSY})


def test_b7_each_cycle_starts_from_the_recorded_usage_of_everybody():
    fair = policy("fair_share true; unknown_shares 1")
    jobs = [job("a", owner="ann", cput=1e6), job("b", owner="bob")]
    usage = Usage(NOW, {"ann": 1000, "bob": 10})
    assert Cycle(fair, jobs, usage=usage.seconds).order == "b a"
    assert usage.seconds == {"ann": 1000, "bob": 10}
    usage.decay(NOW + 7.5 * DAY, DAY)
    assert usage == Usage(NOW + 7 * DAY, {"ann": 7, "bob": 1})
    usage.charge("bob", 7)
    assert Cycle(fair, jobs, usage=usage.seconds).order == "a b"


def test_b9_the_share_key_puts_the_larger_share_first():
    jobs = [job("b1", owner="bob"), job("a1", owner="ann"), job("b2", owner="bob"), job("a2", owner="ann")]
    assert (
        Cycle(policy("sort_by fair_share", groups="ann 1 root 3; bob 2 root 1"), jobs).order == "a1 a2 b1 b2"
    )


@pytest.mark.parametrize(
    ("resource", "rising", "falling"),
    [
        ("cput", "shortest_job_first", "longest_job_first"),
        ("walltime", "short_walltime_first", "large_walltime_first"),
        ("mem", "smallest_memory_first", "largest_memory_first"),
    ],
)
def test_b9_missing_values_come_last_and_ties_keep_their_order(resource, rising, falling):
    jobs = [job(name, **{resource: value}) for name, value in {"none": 0, "x2": 2, "x1": 1, "y2": 2}.items()]
    assert Cycle(policy(f"sort_by {rising}"), jobs).order == "x1 x2 y2 none"
    assert Cycle(policy(f"sort_by {falling}"), jobs).order == "x2 y2 x1 none"


def test_b10_keys_stay_in_their_periods():
    keys = policy("sort_by: multi_sort; key: low_priority_first prime; key: longest_job_first non_prime")
    assert (keys.prime.sort_keys, keys.non_prime.sort_keys) == (
        ("low_priority_first",),
        ("longest_job_first",),
    )


@pytest.mark.parametrize(
    ("config", "groups", "message"),
    [
        ("by_queue: ture", "", "sched_config:1: 'ture' is not true or false; did you mean true"),
        (
            "# note; fair_shar: true",
            "",
            "sched_config:2: 'fair_shar' is not an option; did you mean fair_share",
        ),
        ("half_life: 0:00", "", "sched_config:1: half_life must be at least a second"),
        ("", "g 1 root 1; ann 2 h 1", "resource_group:2: unknown parent group 'h'"),
    ],
)
def test_b10_mistakes_are_refused_with_their_line(config, groups, message):
    with pytest.raises(MusterdError, match=message):
        policy(config, groups=groups)


def test_b11_prime_time_is_half_open_and_holidays_last_all_day():
    text = (
        "HOLIDAYFILE_VERSION1\nYEAR 2026\nweekday 0600 1730\nsaturday all none\nsunday 2200 0130\n1 Jan 1 New"
    )
    calendar = Calendar(holidays=parse_holidays(text, "holidays"), zone=UTC)
    prime = ["01-02 06:00", "01-02 17:29", "01-03 03:00", "01-04 22:00", "01-04 01:29"]
    non_prime = ["01-01 09:00", "01-01 10:00", "01-02 05:59", "01-02 17:30", "01-04 01:30"]
    assert [moment for moment in prime + non_prime if calendar.is_prime(at(f"2026-{moment}"))] == prime
    assert (calendar.is_stale(at("2026-12-31")), calendar.is_stale(at("2027-01-01"))) == (False, True)


def test_b12_a_window_that_no_cycle_saw_blocks_nothing():
    assert Cycle(policy(windows=[Window(NOW - 2 * HOUR, NOW - HOUR)]), [job("a")]).order == "a"


def test_b12_two_digit_years_are_read_at_both_ends():
    windows = parse_dedicated_time("12/31/26 23:00 01/01/27 01:00", "dedicated_time", UTC)
    assert windows == (Window(at("2026-12-31 23:00"), at("2027-01-01 01:00")),)


def test_b13_amounts_keep_more_than_32_bits():
    jobs = [job("a", mem=2**40), job("b", mem=2**40), job("c", mem=1)]
    cycle = Cycle(policy("", "resources_available.mem=2tb"), jobs)
    assert (cycle.order, cycle.waiting) == ("a b", {"c": Reason.MEMORY})
