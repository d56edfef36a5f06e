"""Applies the cycle's order to volunteer queues: each cached job gets a tier and a rank, lowest first.

New jobs are ranked after those already ranked. If they belong earlier, the ranking is marked stale, and the
caller ranks all jobs again.
"""

import bisect
from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import TypeVar

from msgspec import Struct

from musterd.queues import order
from musterd.queues.model import NO_LIMITS, Queue, QueuedJob
from musterd.queues.policy import Options, Policy
from musterd.queues.turns import Record, Standings

_Class = tuple[float, ...]


class Candidate(Struct, gc=False, eq=False):
    job: QueuedJob
    declared: float
    """What a task of it is charged, in seconds."""
    fresh: bool = True
    """No task of it has been sent."""
    starving: bool = False
    key: _Class = ()
    """The job's class, then whatever orders the jobs of one owner or queue within it."""
    tier: int = 0
    rank: float = 0.0


_C = TypeVar("_C", bound=Candidate)


def is_plain(policy: Policy, queues: Collection[Queue], now: float) -> bool:
    """Whether priority and submission order alone decide, so that no job is ranked or held back."""
    options = policy.options_at(now)
    return (
        len(queues) <= 1
        and follows_priority(options)
        and not options.fair_share
        and all(limits == NO_LIMITS for limits in (policy.limits, *(queue.limits for queue in queues)))
        and policy.calendar.boundary(now) is None
    )


def keeps_turns(policy: Policy, queue: Queue, now: float) -> bool:
    """Whether a job of this queue must wait for the feeder, even for a host that has its files."""
    options = policy.options_at(now)
    limited = policy.limits != NO_LIMITS or queue.limits != NO_LIMITS
    return limited or options.fair_share or options.round_robin or policy.calendar.boundary(now) is not None


def follows_priority(options: Options) -> bool:
    """Whether, of jobs that are otherwise alike, one of a higher priority always goes first."""
    return options.sort_keys == ("high_priority_first",) and not options.help_starving_jobs


class Ranking:
    def __init__(self) -> None:
        self.standings = Standings()
        self.stale = False
        self.options = Options()
        self._policy: Policy | None = None
        self._positions: dict[str, int] = {}
        self._starving_before: dict[str, float] = {}
        self._keys: list[order.JobKey] = []
        self._decayed_at: float | None = None
        self._turns: dict[str, int] = {}
        self._last_turn = 0
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._classes: list[_Class] = []
        self._tiers: dict[_Class, int] = {}
        self._next_level: dict[str, float] = {}
        self._next_turn: dict[str, int] = {}
        self._last_key: dict[tuple[str, _Class], _Class] = {}

    @property
    def takes_turns(self) -> bool:
        return self.options.fair_share or self.options.round_robin

    def update(
        self,
        policy: Policy,
        queues: Iterable[Queue],
        owners: Collection[str],
        records: Mapping[str, Record] | None,
        now: float,
    ) -> None:
        """`owners` are those who have waiting jobs."""
        options = policy.options_at(now)
        positions = {queue.name: n for n, queue in enumerate(order.queue_order(queues, options))}
        if options.fair_share and not self.options.fair_share:
            self.standings = Standings()  # recorded usage says what happened meanwhile
        if records is not None:
            self.stale |= self.standings.correct(records) and options.fair_share
        moved = self.standings.set_waiting(owners, policy.tree)
        by_share = options.fair_share or "fair_share" in options.sort_keys
        changed = (policy, options, positions) != (self._policy, self.options, self._positions)
        if changed or (moved and by_share):
            self.stale = True
            self._policy, self.options, self._positions = policy, options, positions
            self._keys = order.job_keys(
                options, {name: each.share for name, each in self.standings.of.items()}
            )
        if options.help_starving_jobs:
            self._starving_before = {queue: policy.starving_before(queue, now) for queue in positions}
        else:
            self._starving_before = {}
        self._decay(now, policy.half_life)

    def _decay(self, now: float, half_life: float) -> None:
        if self._decayed_at is None:
            self._decayed_at = now
        if (halvings := int((now - self._decayed_at) // half_life)) > 0:
            self._decayed_at += halvings * half_life
            self.standings.halve(halvings)
            self.stale |= self.options.fair_share

    def notice_starvation(self, ranked: Iterable[Candidate]) -> None:
        if self._starving_before and any(not each.starving and self._starves(each.job) for each in ranked):
            self.stale = True

    def _starves(self, job: QueuedJob) -> bool:
        return job.queue in self._starving_before and job.submitted_at < self._starving_before[job.queue]

    def sent(self, candidate: Candidate) -> None:
        job = candidate.job
        if job.owner in self.standings.of:
            self.standings.charge(job.owner, candidate.declared)
        if self.options.round_robin and not candidate.starving:
            self._last_turn = self._turns[job.queue] = self._turns.get(job.queue, 0) + 1

    def rank_afresh(self, candidates: list[_C]) -> None:
        """Forgets all other ranks, and sorts the list."""
        self._start_afresh()
        self._turns = {
            queue: max(self._turns.get(queue, 0), self._last_turn - 1) for queue in self._positions
        }
        classes = self._classify(candidates)
        self._classes = sorted(set(classes.values()))
        self._tiers = {each: tier for tier, each in enumerate(self._classes)}
        self._assign(candidates, classes)
        self.stale = False

    def rank(self, candidates: list[_C]) -> None:
        """Ranks more jobs, and sorts the list."""
        self._assign(candidates, self._classify(candidates))

    def _classify(self, candidates: Sequence[Candidate]) -> dict[Candidate, _Class]:
        """Jobs of a lower class go first. Within one they go by turns, or else in submission order."""
        options, classes = self.options, dict[Candidate, _Class]()
        in_queue_order = options.by_queue and not options.round_robin
        for each in candidates:
            job = each.job
            position = self._positions.get(job.queue, 0)
            each.starving = self._starves(job)
            if each.starving:
                classes[each] = (each.fresh, 0)
                each.key = (each.fresh, 0, job.id)
                continue
            group: _Class = (each.fresh, 1, position if in_queue_order else 0)
            sorting = (*[key(job) for key in self._keys], position)
            if options.fair_share:
                group += (self.standings.of[job.owner].share == 0,)
            classes[each] = group if self.takes_turns else group + sorting
            each.key = (*group, *sorting, job.id)
        return classes

    def _assign(self, candidates: list[_C], classes: Mapping[Candidate, _Class]) -> None:
        for each in candidates:
            tier = self._tiers.get(classes[each])
            if tier is None:
                tier, self.stale = bisect.bisect(self._classes, classes[each]), True
            each.tier, each.rank = tier, each.job.id
        if self.takes_turns:
            in_turn: list[Candidate] = sorted(
                (each for each in candidates if not each.starving), key=attrgetter("key")
            )
            if self.options.fair_share:
                self._rank_by_level(in_turn, classes)
            if self.options.round_robin:
                self._rank_by_queue(in_turn, classes)
        candidates.sort(key=attrgetter("tier", "rank", "key"))

    def _rank_by_level(self, candidates: list[Candidate], classes: Mapping[Candidate, _Class]) -> None:
        for each in candidates:
            owner = each.job.owner
            standing = self.standings.of[owner]
            each.rank = max(self._next_level.get(owner, standing.level), standing.level)
            self._next_level[owner] = each.rank + standing.cost(each.declared)
            self._expect_after((owner, classes[each]), each.key)

    def _rank_by_queue(self, candidates: list[Candidate], classes: Mapping[Candidate, _Class]) -> None:
        if self.options.fair_share:
            for each in candidates:
                each.key = (*classes[each], each.rank, *each.key)
            candidates.sort(key=attrgetter("key"))
        for each in candidates:
            queue = each.job.queue
            turn = self._next_turn.get(queue, self._turns.get(queue, 0))
            self._next_turn[queue] = turn + 1
            each.rank = turn + self._positions.get(queue, 0) / len(self._positions)
            self._expect_after((f"queue {queue}", classes[each]), each.key)

    def _expect_after(self, series: tuple[str, _Class], key: _Class) -> None:
        if key < self._last_key.get(series, ()):
            self.stale = True
        self._last_key[series] = key
