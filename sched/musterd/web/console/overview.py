"""The first page, and the figures that its plots ask for each second."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec
from aiohttp import web

from musterd.apps.catalog import load_apps
from musterd.files.faults import list_faults
from musterd.jobs.progress import count_jobs
from musterd.model.messages import Cause
from musterd.monitoring.snapshots import JOBS, PEOPLE
from musterd.scheduler import meter
from musterd.web.console.middleware import HEADERS, PageRequest
from musterd.web.console.work import read_batches
from musterd_ext.counters import HISTORY_SECONDS, Counters
from musterd_ext.lanes import view_lanes

LANES_SHOWN = 8
BATCHES_SHOWN = 6
CAUSES_SHOWN = 6
GAP_MS = 3500
"""Samples are a second apart. A plot shows nothing between two that are further apart than this."""


async def overview(page: PageRequest) -> web.Response:
    if page.owner is not None:
        return await _owners_overview(page)
    live = page.live
    jobs, people = await asyncio.gather(live.snapshots.read(JOBS), live.snapshots.read(PEOPLE))
    async with page.connected() as connection:
        apps = {app.id: app.name for app in await load_apps(connection)}
        batches = await read_batches(page, connection, limit=BATCHES_SHOWN)
        storage_faults = await list_faults(connection)
    lanes = sorted(view_lanes(live.slots), key=lambda lane: -lane.ready)
    return await page.render(
        "overview",
        jobs=jobs,
        people=people,
        storage_faults=storage_faults,
        batches=batches,
        apps=apps,
        lanes=lanes[:LANES_SHOWN],
        lane_count=len(lanes),
        filled=sum(lane.ready + lane.claimed for lane in lanes),
        capacity=live.slots.capacity,
        causes=_commonest_causes(live.counters),
    )


async def _owners_overview(page: PageRequest) -> web.Response:
    async with page.connected() as connection:
        counts = await count_jobs(connection, owner=page.owner)
        batches = await read_batches(page, connection, limit=2 * BATCHES_SHOWN)
    return await page.render("owner", counts=counts, batches=batches)


def _recent_samples(counters: Counters, since: int = 0) -> list[tuple[int, list[int]]]:
    return counters.samples(max(since, int((time.time() - HISTORY_SECONDS) * 1000)))


def _commonest_causes(counters: Counters) -> list[tuple[int, int, Cause]]:
    """Each with its count in the time that the plots show, and since the start."""
    samples = _recent_samples(counters)
    totals = meter.causes(counters.totals())
    earlier = meter.causes(samples[0][1]) if samples else totals
    found = [(total - earlier[cause], total, cause) for cause, total in totals.items() if total]
    return sorted(found, reverse=True)[:CAUSES_SHOWN]


async def figures(page: PageRequest) -> web.Response:
    """`since` is the time of the last point that the page has. Times are in milliseconds."""
    samples = _recent_samples(page.live.counters, page.number("since", 0))
    jobs = await page.live.snapshots.read(JOBS)
    found = {
        "now": int(time.time() * 1000),
        "traffic": list(_traffic(samples)),
        "backlog": [
            {"at": int(at * 1000), "waiting": waiting, "running": running}
            for at, waiting, running in (jobs.value.backlog if jobs else ())
        ],
        "gaps": {
            "traffic": GAP_MS,
            "backlog": GAP_MS + (2000 * (jobs.due_at - jobs.taken_at) if jobs else 0),
        },
    }
    return web.Response(body=msgspec.json.encode(found), content_type="application/json", headers=HEADERS)


def _traffic(samples: list[tuple[int, list[int]]]) -> Iterator[dict[str, float | None]]:
    for (start, before), (end, after) in pairwise(samples):
        if end - start > GAP_MS:  # the workers stood still, so there is no rate to give
            continue
        gain = [later - earlier for earlier, later in zip(before, after, strict=True)]
        requests = sum(gain[: len(meter.Answer)])
        counts = {
            "requests": requests,
            "refused": requests - gain[meter.Answer.SERVED],
            "sent": gain[meter.TASKS],
            "reported": gain[meter.ACKS],
        }
        buckets = meter.latency_buckets(gain)
        yield {
            "at": end,
            **{name: round(1000 * count / (end - start), 1) for name, count in counts.items()},
            "p50": percentile_ms(buckets, 0.5),
            "p99": percentile_ms(buckets, 0.99),
        }


def percentile_ms(buckets: Sequence[int], fraction: float) -> float | None:
    """As Prometheus estimates it: evenly within a bucket, and no higher than the last bound."""
    rank, lower = fraction * sum(buckets), 0.0
    if not rank:
        return None
    for upper, count in zip(meter.LATENCY_BOUNDS, buckets, strict=False):
        if rank <= count:
            return round(1000 * (lower + (upper - lower) * rank / count), 2)
        rank, lower = rank - count, upper
    return 1000 * lower
