"""The compiled scan, checks and scores against the plain reference, on seeded random arrays."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

from musterd_ext.checks import BatchTable, Candidate, Refusal, Requester
from musterd_ext.scan import Scan
from musterd_ext.score import Weights
from musterd_ext.slot_writer import SlotWriter
from musterd_ext.slots import SlotArray
from tests.slots import reference
from tests.slots.reference import Job, Traits, easiest

WEIGHTS = ("reliable", "started", "priority", "keyword", "size_equal", "size_larger", "size_smaller")


def rarely(rng, *values, usually=0):
    return rng.choice(values) if rng.random() < 0.25 else usually


def random_traits(rng):
    keywords = tuple(rng.sample(range(5), rarely(rng, 1, 2)))
    pins = rarely(rng, 1, 2), rarely(rng, 100, 200), rarely(rng, 258, 386), rarely(rng, 1, 2, 3, 4, 5)
    return Traits(rng.choice((1, 2)), *pins, rng.randrange(-1, 3), keywords, rng.random() < 0.5)


def random_job(rng, job_id, traits):
    needs = {name: rng.randrange(10) for name in ("memory", "disk", "bandwidth", "fpops")}
    return Job(
        job_id,
        traits,
        batch_id=rng.randrange(1, 4),
        priority=rarely(rng, -3, 2, 7),
        deadline=rng.randrange(5, 30),
        barred=(*rng.sample(range(1, 20), rarely(rng, 1, 11)), *rarely(rng, [-1], [-2], usually=())),
        **needs,
    )


def random_host(rng):
    host = SimpleNamespace(
        host_id=rng.choice((1, 2)),
        bar=rng.randrange(4),
        now=100.0,
        disk=rng.randrange(4, 12),
        bandwidth=rarely(rng, 3, 7),
        reliable_priority=rarely(rng, 2, 5),
        keywords_yes=frozenset(rng.sample(range(5), 2)),
        keywords_no=frozenset(rng.sample(range(5), rarely(rng, 1, 2))),
        may_upload=rng.random() < 0.9,
    )
    return host, Requester(**vars(host))


def random_candidate(rng):
    arguments = {
        "app_id": rng.choice((1, 2)),
        "version_id": rng.choice((1, 2)),
        "version_num": rng.choice((100, 200)),
        "hr_class": rng.choice((0, 258, 386)),
        "memory": rng.randrange(4, 12),
        "seconds_per_fpop": rng.choice((0.5, 2.0)),
        "reliable": rng.random() < 0.5,
        "pinned_only": rng.random() < 0.2,
        "size_class": rng.randrange(-1, 3),
        "job_range": rarely(rng, (20, 200, 1, 3), (0, 1000, 2, 2), usually=None),
    }
    attributes = {"score": rng.randrange(3), "delay": rng.choice((0, 4, 12)), "fast": rng.random() < 0.5}
    attributes |= {
        "trusted": rng.random() < 0.5,
        "throttled": rng.random() < 0.1,
        "proven": rng.random() < 0.5,
    }
    candidate = Candidate(**arguments)
    for name, value in attributes.items():
        setattr(candidate, name, value)
    if rng.random() < 0.5:
        terms = (0.25, 1, 4), (0.5, 2), (1.5, 4), (0, 8, float("inf")), (False, True)
        batches = [(batch, *map(rng.choice, terms)) for batch in rng.sample(range(1, 5), 3)]
        attributes["pace"] = batches, *map(rng.choice, ((1, 1.5), (1, 2), (0, 1, 2), (False, True)))
        candidate.keep_pace(BatchTable(batches), *attributes["pace"][1:])
    return SimpleNamespace(**arguments, **attributes), candidate


def random_weights(rng):
    return {name: rng.randrange(-2 * name.startswith("size"), 4) for name in WEIGHTS}


def test_checks_and_scores_agree_with_the_reference():
    rng, seen, array = random.Random(1), Counter(), SlotArray.private(1)
    for _ in range(5000):
        (host, requester), (plain, candidate), weights = (
            random_host(rng),
            random_candidate(rng),
            random_weights(rng),
        )
        job = random_job(rng, rng.randrange(300), random_traits(rng))
        expected = reference.refusal(host, plain, job), reference.score(weights, host, plain, job)
        assert Scan(array, requester, Weights(**weights)).judge(candidate, job) == expected
        seen[expected[0]] += 1
    assert set(seen) == set(Refusal)


@pytest.mark.parametrize("seed", range(12))
def test_the_scan_takes_what_the_reference_takes_while_slots_come_and_go(seed):
    rng, array = random.Random(seed), SlotArray.private(300)
    slot_writer, weights = SlotWriter(array), random_weights(rng)
    lanes = {
        traits: slot_writer.open_lane(traits, Job(0)) for traits in {random_traits(rng) for _ in range(8)}
    }
    lanes[Traits()] = slot_writer.open_lane(Traits(), Job(0))
    ranks, next_id, taken = {}, 0, 0
    for _ in range(25):
        traits = rng.choice(list(lanes))
        jobs = [random_job(rng, next_id := next_id + 1, traits) for _ in range(rng.randrange(1, 70))]
        entries = [job.entry(rng.random(), rng.randrange(700)) for job in jobs]
        entries.sort(key=lambda entry: (-entry[0].priority, entry[1]))
        added = slot_writer.load(lanes[traits], entries)
        ranks |= {job: rank for job, rank, _, _ in entries[:added]}
        if in_lane := [job for job in ranks if job.traits == traits]:
            slot_writer.set_easiest(lanes[traits], easiest(in_lane))

        (host, requester), sent = random_host(rng), set()
        plain_bids, candidates = zip(*(random_candidate(rng) for _ in range(3)), strict=True)
        scan = Scan(array, requester, Weights(**weights), start=rng.randrange(100))
        order = reference.in_order(weights, host, plain_bids, ranks)
        for _ in range(30):
            found, expected = (
                scan.take(list(candidates)),
                next((o for o in order if o[1].id not in sent), None),
            )
            assert (found and (candidates.index(found[0]), int(found[2]))) == (
                expected and (expected[0], expected[1].id)
            )
            if found and rng.random() < 0.1:
                array.release([found[1]])
            elif found:
                array.confirm([found[1]])
                del ranks[expected[1]]
                sent.add(expected[1].id)
        assert {job_id for _, job_id, was_sent in slot_writer.sweep() if was_sent} == sent
        assert slot_writer.occupied == len(ranks)
        taken += len(sent)
    assert taken > 100


def cached(jobs, capacity=5000):
    array = SlotArray.private(capacity)
    slot_writer = SlotWriter(array)
    slot_writer.load(slot_writer.open_lane(Traits(), easiest(jobs)), [job.entry() for job in jobs])
    return array


def scan_of(array, **weights):
    return Scan(array, Requester(1, 1, 0.0, 1e9, 0.0), Weights(**weights)), [
        Candidate(1, 1, 100, 0, 5.0, 1.0)
    ]


def test_a_lane_that_the_host_rejects_is_not_entered_and_one_that_fits_is_left_at_once():
    scan, candidates = scan_of(cached([Job(n, memory=6) for n in range(4000)]))
    assert (scan.take(candidates), scan.examined) == (None, 0)
    scan, candidates = scan_of(cached([Job(n, memory=5) for n in range(4000)]))
    assert (scan.take(candidates)[2], scan.examined) == (b"0", 32)


def test_max_slots_ends_a_scan():
    jobs = [Job(n, memory=6 if n < 1000 else 1) for n in range(1001)]
    scan, candidates = scan_of(cached(jobs), max_slots=500)
    assert scan.take(candidates) is None
    scan, candidates = scan_of(cached(jobs), max_slots=1001)
    assert scan.take(candidates)[2] == b"1000"


def test_a_large_payload_comes_out_whole_and_its_room_is_used_again():
    array, payload = SlotArray.private(4), random.Random(0).randbytes(900_001)
    slot_writer = SlotWriter(array)
    lane = slot_writer.open_lane(Traits(), Job(0))
    scan, candidates = scan_of(array)
    for n in range(30):
        assert slot_writer.load(lane, [(Job(n), n, 0, payload)]) == 1
        _, handle, copied = scan.take(candidates)
        assert copied == payload
        array.confirm([handle])
        slot_writer.sweep()
