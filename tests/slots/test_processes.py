"""Real processes that race on one array, and die at bad moments."""

import multiprocessing
import os
import random
import signal

import pytest

from musterd_ext.checks import Candidate, Requester
from musterd_ext.scan import Scan
from musterd_ext.score import Weights
from musterd_ext.slot_writer import SlotWriter
from musterd_ext.slots import SlotArray
from tests.slots.reference import Job, Traits

FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def taker(array):
    scan = Scan(array, Requester(1, 1, 0.0, 1e9, 0.0), Weights())
    candidates = [Candidate(1, 1, 100, 0, 1e9, 1.0)]
    return lambda: scan.take(candidates)


def race(path, log_path, stop):
    """Logs each job before it confirms the slot, as a worker commits before it does."""
    array, rng = SlotArray.open(path), random.Random(os.getpid())
    take = taker(array)
    log = os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    while not stop.value:
        if not (found := take()):
            os.sched_yield()
        elif rng.random() < 0.3:
            array.release([found[1]])
        else:
            os.write(log, found[2].strip() + b"\n")
            array.confirm([found[1]])


class Race:
    def __init__(self, folder):
        self.path, self.log = folder / "slots", folder / "log"
        self.array = SlotArray.create(self.path, 8)
        self.slot_writer = SlotWriter(self.array)
        self.lanes = [self.slot_writer.open_lane(Traits(stage=stage), Job(0)) for stage in (0, 1)]
        self.stop = FORK.RawValue("b", 0)
        self.racers = [self.start() for _ in range(4)]
        self.cached, self.gone = 0, []

    def start(self):
        process = FORK.Process(target=race, args=(self.path, self.log, self.stop))
        process.start()
        return process

    def feed(self, until):
        while len(self.gone) < until:
            if self.cached < until:
                entry = Job(self.cached).entry(padding=self.cached % 600)
                self.cached += self.slot_writer.load(self.lanes[self.cached % 2], [entry])
            if self.cached == until or self.slot_writer.occupied == 8:
                os.sched_yield()
            self.gone += self.slot_writer.sweep()

    def logged(self):
        return sorted(map(int, self.log.read_text().split()))


@pytest.fixture
def racing(tmp_path):
    state = Race(tmp_path)
    yield state
    state.stop.value = 1
    for process in state.racers:
        process.join()


def test_racing_processes_take_every_job_exactly_once(racing):
    racing.feed(5000)
    assert racing.logged() == list(range(5000))


def test_racers_that_are_killed_at_random_strand_nothing_and_double_nothing(racing):
    for round_number in range(1, 31):
        racing.feed(50 * round_number)
        racing.cached += racing.slot_writer.load(
            racing.lanes[0], [Job(racing.cached + n).entry() for n in range(8)]
        )
        victim = racing.racers.pop(0)
        victim.kill()
        victim.join()
        racing.array.release_owner(victim.pid)
        racing.racers.append(racing.start())
    racing.feed(1600)
    logged = racing.logged()
    assert len(logged) == len(set(logged))
    assert sorted(job_id for _, job_id, _ in racing.gone) == list(range(1600))
    assert {job_id for _, job_id, was_sent in racing.gone if was_sent} <= set(logged)


def die_holding_a_slot_and_the_lock(path):
    array = SlotArray.open(path)
    assert taker(array)()[2] == b"0"
    array.lock.acquire()
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_process_killed_with_the_lock_and_a_slot_blocks_no_one(tmp_path):
    array = SlotArray.create(tmp_path / "slots", 8)
    slot_writer = SlotWriter(array)
    slot_writer.load(slot_writer.open_lane(Traits(), Job(0)), [Job(0).entry(), Job(1).entry()])
    victim = FORK.Process(target=die_holding_a_slot_and_the_lock, args=(tmp_path / "slots",))
    victim.start()
    victim.join()
    assert victim.exitcode == -signal.SIGKILL

    take = taker(array)
    assert take()[2] == b"1"
    assert take() is None
    array.lock.acquire()  # the supervisor must not wait for a holder that has been stopped
    assert array.release_owner(victim.pid) == 1
    array.lock.release()
    assert slot_writer.sweep() == [(0, 0, False)]


def test_a_claim_from_before_the_feeders_restart_cannot_touch_the_new_stock(tmp_path):
    array = SlotArray.create(tmp_path / "slots", 8)
    old = SlotWriter(array)
    old.load(old.open_lane(Traits(), Job(0)), [Job(0).entry()])
    take = taker(array)
    stale = take()[1]

    new = SlotWriter(SlotArray.open(tmp_path / "slots"))
    new.load(new.open_lane(Traits(), Job(0)), [Job(1).entry()])
    assert take()[2] == b"1"
    array.release([stale])
    assert take() is None
