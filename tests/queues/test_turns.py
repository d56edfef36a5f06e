"""Fair share as virtual time, with reports that come back at once."""

import pytest

from musterd.queues.shares import ShareTree
from musterd.queues.turns import Record, Standings


class Fleet:
    def __init__(self):
        self.standings, self.records, self.tree = Standings(), {}, ShareTree()

    def run(self, seconds, rounds, tasks):
        """`seconds` is what each waiting owner's tasks take. Returns the tasks sent to each."""
        sent = dict.fromkeys(seconds, 0)
        self.standings.set_waiting(seconds, self.tree)
        for _ in range(rounds):
            for _ in range(tasks):
                owner = min(seconds, key=lambda owner: self.standings.of[owner].level)
                self.standings.charge(owner, 3600)
                old = self.records.get(owner, Record(0, 0))
                self.records[owner] = Record(old.seconds + seconds[owner], old.declared + 3600, old.tasks + 1)
                sent[owner] += 1
            self.standings.correct(dict(self.records))
        return sent


def test_a_fleet_that_has_become_faster_favours_nobody():
    fleet = Fleet()
    fleet.run({"early": 100}, 10, 100)
    assert fleet.run({"early": 2, "late": 2}, 20, 100)["late"] == pytest.approx(1000, abs=2)


def test_an_owner_who_comes_as_the_one_served_last_leaves_has_no_turns_saved_up():
    fleet = Fleet()
    fleet.run({"early": 100}, 10, 100)
    assert fleet.run({"brief": 100, "early": 100}, 1, 1)["brief"] == 1
    assert fleet.run({"early": 100, "late": 100}, 2, 100)["late"] == pytest.approx(100, abs=2)


@pytest.mark.parametrize("tasks_per_round", [1, 100])
def test_owners_come_to_use_equal_time_whatever_they_declare(tasks_per_round):
    fleet, rounds = Fleet(), 3000 // tasks_per_round
    fleet.run({"early": 1000}, rounds, tasks_per_round)
    fleet.run({"early": 1000, "late": 3000}, rounds, tasks_per_round)
    sent = fleet.run({"early": 1000, "late": 3000}, rounds, tasks_per_round)
    assert sent["late"] / 3000 == pytest.approx(0.25, abs=0.03)
