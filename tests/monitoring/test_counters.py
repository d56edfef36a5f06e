import logging
import multiprocessing
import random

import pytest

from musterd.scheduler.meter import LATENCY_BOUNDS
from musterd.server.logs import SafeFormatter
from musterd.web.console.overview import percentile_ms
from musterd_ext.counters import HISTORY_SECONDS, Counters
from musterd_ext.lanes import view_lanes
from tests.support.catalog import add_app, add_jobs
from tests.support.scheduler import open_site


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forks_lose_no_count_whether_or_not_they_share_a_row():
    counters = Counters(2)

    def count(own_row):
        if own_row:
            counters.take_row()
        for _ in range(300_000):
            counters.add(1, 2)

    forks = [multiprocessing.get_context("fork").Process(target=count, args=(n < 2,)) for n in range(5)]
    for fork in forks:
        fork.start()
    for fork in forks:
        fork.join()
    assert counters.totals() == [0, 3_000_000]
    for index in -1, 2:
        with pytest.raises(IndexError):
            counters.add(index, 1)


def test_the_history_keeps_the_first_sample_of_each_recent_second():
    counters, seconds = Counters(1), range(5000, 5010 + HISTORY_SECONDS)
    for second in seconds:
        counters.add(0, 1)
        counters.sample(1000 * second + 20)
        counters.sample(1000 * second + 700)
    expected = [(1000 * second + 20, [second - 4999]) for second in seconds[10:]]
    assert counters.samples(0) == expected
    assert counters.samples(expected[-2][0]) == expected[-2:]


def test_a_percentile_lies_in_the_bucket_of_the_true_one():
    rng = random.Random(1)
    times = sorted(rng.lognormvariate(-5, 1) for _ in range(2001))
    edges = list(zip((0, *LATENCY_BOUNDS), (*LATENCY_BOUNDS, float("inf")), strict=True))
    buckets = [sum(low < time <= high for time in times) for low, high in edges]
    for fraction in 0.5, 0.99:
        [(low, high)] = [(low, high) for low, high in edges if low < times[int(fraction * 2001)] <= high]
        assert 1000 * low <= percentile_ms(buckets, fraction) <= 1000 * high
    assert percentile_ms([0] * len(edges), 0.5) is None
    assert percentile_ms([0] * len(LATENCY_BOUNDS) + [3], 0.5) == 1000 * LATENCY_BOUNDS[-1]


async def test_the_view_of_the_lanes_follows_the_slots(project, connection):
    small, large = [await add_app(connection, name) for name in ("small", "large")]
    await add_jobs(connection, small, 70, memory=1e6)
    await add_jobs(connection, large, 5, memory=1e13)
    async with open_site(project) as site:
        assert view_lanes(site.slots) == []
        await site.feed()
        await (await site.host()).call(3)
        lanes = sorted(
            (lane.app_id, lane.memory, lane.ready, lane.claimed) for lane in view_lanes(site.slots)
        )
        assert lanes == [(small.id, 1e6, 67, 0), (large.id, 1e13, 5, 0)]


def test_a_field_cannot_forge_another_in_a_text_line():
    fields = {"host": 7, "text": 'a" host=8\nb'}
    line = SafeFormatter().format(logging.makeLogRecord({"msg": "told", "fields": fields}))
    assert line.endswith(r'told host=7 text="a\" host=8\nb"')
