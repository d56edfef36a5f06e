"""Applies the queue policy to the jobs that the feeder loads into the slot array.

The feeder still chooses which jobs to load. Unless the policy is plain, this module keeps a copy of each,
ranks it, and offers it to hosts only while the limits allow. So jobs can be re-ranked with no database read.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from musterd.boinc.workunits import DispatchJob
from musterd.queues.admission import REFERENCE_FLOPS
from musterd.queues.limits import Tally
from musterd.queues.model import Queue, QueuedJob, Running
from musterd.queues.policy import Policy
from musterd.queues.ranking import Candidate, Ranking, is_plain
from musterd.queues.turns import Record
from musterd_ext.slot_writer import SlotWriter
from musterd_ext.slots import SlotArray

RefillRequest = Mapping[str, Any]
"""Asks the feeder to search the database for a job of one lane that a host can run."""

PASS_OVER_SECONDS = 2.0
_ORDER = attrgetter("tier", "rank", "key")


class Conditions(Struct, frozen=True, kw_only=True):
    now: float
    policy: Policy
    queues: Sequence[Queue]
    """The volunteer queues, in the server's order."""
    running: Sequence[Running] = ()
    """Needed only under limits. It must have been counted since the last sweep."""
    records: Mapping[str, Record] | None = None
    """Needed for fair share: at first, and then every second or so."""


class Offer(Candidate, kw_only=True, gc=False, eq=False):
    lane: int
    tag: int
    slot: DispatchJob
    payload: bytes
    offered: bool = False
    leaving: bool = False
    """The feeder has evicted it."""


class RankingSlotWriter(SlotWriter):
    def __init__(self, array: SlotArray) -> None:
        self.ranking = Ranking()
        self.plain = True
        self.reliable_priority = 0
        """Jobs of at least this priority keep it in their slots, where it marks them for reliable hosts."""
        self.charges: dict[int, tuple[str, float]] = {}
        """By subqueue tag: the owner, and the fpops at which its tasks are charged. Set by `Subqueues`."""
        self._policy = Policy()
        self._queues: Sequence[Queue] = ()
        self._running: list[Running] = []
        self._tally = Tally(self._policy, ())
        self._now = 0.0
        self._offers: dict[tuple[int, int], Offer] = {}
        """By tag and job."""
        self._held_back: set[Offer] = set()
        self._gone: list[tuple[int, int, bool]] = []
        self._preferred: set[Offer] = set()
        """Jobs that skip the order until one is sent, for hosts that can run none of the better ones."""
        self._preferred_until = 0.0
        self._arrived: list[Offer] = []
        self._needs_fill = False
        """Under limits: jobs or room have appeared since the held-back jobs were last checked."""

    def update(self, conditions: Conditions, owners: Collection[str]) -> None:
        """`owners` have waiting jobs. If `plain` changes, the caller must withdraw every cached job."""
        policy, queues, now = conditions.policy, conditions.queues, conditions.now
        self.ranking.stale |= queues != self._queues
        self._policy, self._queues, self._running, self._now = policy, queues, list(conditions.running), now
        if self._preferred and now >= self._preferred_until:
            self._end_preference()
        self.plain = is_plain(policy, queues, now)
        self.ranking.update(policy, queues, () if self.plain else owners, conditions.records, now)
        if self.plain:
            self.ranking.stale = False
            return
        self.ranking.notice_starvation(self._offers.values())
        self._count()
        if policy.calendar.boundary(now) is not None:
            self.ranking.stale |= any(each.offered and self._overlaps(each) for each in self._offers.values())
        if self._tally.limited:
            self._needs_fill = True
        elif not self.ranking.stale:
            self._offer(sorted(self._held_back, key=_ORDER))

    def _end_preference(self) -> None:
        self._preferred, self.ranking.stale = set(), True

    def _count(self) -> None:
        self._tally = Tally(self._policy, self._queues, self._running)
        if self._tally.limited:
            for offer in self._offers.values():
                if offer.offered:
                    self._tally.start(offer.job)

    @property
    def occupied(self) -> int:
        return super().occupied + len(self._held_back)

    @property
    def is_dynamic(self) -> bool:
        """Whether what is on offer depends on what is sent."""
        return not self.plain and (self.ranking.takes_turns or self._tally.limited)

    def held_back_tags(self, refill: RefillRequest) -> set[int]:
        """The subqueues that need no search for this host, since they hold back a job that it can run."""
        lane = refill["lane"]
        return {each.tag for each in self._held_back if each.lane == lane and self._would_serve(each, refill)}

    def most_memory(self, queue: str) -> float:
        return self._tally.most_memory(queue)

    def most_walltime(self) -> float:
        """The longest walltime that ends before dedicated time next begins or ends."""
        boundary = self._policy.calendar.boundary(self._now)
        return math.inf if boundary is None else boundary - self._now

    def load(self, index: int, entries: Sequence[tuple[Any, float, int, bytes]]) -> int:
        if self.plain:
            return super().load(index, entries)
        offers = [self._make_offer(index, job, tag, payload) for job, _, tag, payload in entries]
        self._held_back.update(offers)
        self.ranking.rank(offers)
        if self._tally.limited:  # a better job may yet be loaded in this pass, or be held back
            self._needs_fill = True
            self._arrived += offers
        else:
            self._offer(offers)
        return len(entries)

    def end_pass(self, queues_scanned_at: float) -> None:
        if self._needs_fill:
            self._fill_room()
        super().end_pass(queues_scanned_at)

    def _fill_room(self) -> None:
        """Gives the room under the limits to the best jobs, taking it from any that new ones outrank."""
        self._needs_fill, arrived, self._arrived = False, self._arrived, []
        if not self.ranking.stale:
            self._offer(sorted(self._held_back, key=_ORDER))
            if waiting := [_ORDER(each) for each in arrived if each in self._held_back]:
                best = min(waiting)
                if any(each.offered and _ORDER(each) > best for each in self._offers.values()):
                    self.ranking.stale = True
        elif any(not self._tally.refusal(each.job) for each in self._held_back):
            self.rank_afresh()

    def _make_offer(self, lane: int, job: DispatchJob, tag: int, payload: bytes) -> Offer:
        owner, fpops = self.charges[tag]
        offer = self._offers[tag, job.id] = Offer(
            job=QueuedJob(
                id=job.id,
                queue=job.queue,
                owner=owner,
                submitted_at=job.submitted_at,
                priority=job.priority,
                cput=job.walltime or job.fpops / REFERENCE_FLOPS,
                walltime=job.walltime,
                mem=job.memory,
            ),
            declared=fpops / REFERENCE_FLOPS,
            fresh=not job.stage,
            lane=lane,
            tag=tag,
            slot=replace(job),
            payload=payload,
        )
        return offer

    def _overlaps(self, offer: Offer) -> bool:
        return self._policy.calendar.would_overlap(self._now, offer.job.walltime)

    def _offer(self, offers: list[Offer]) -> None:
        """Takes them best first, and puts those that may start in the slots."""
        tally, by_lane = self._tally, dict[int, list[Offer]]()
        if self._policy.calendar.boundary(self._now) is not None:
            offers = [offer for offer in offers if not self._overlaps(offer)]
        if self._preferred:
            offers = sorted(offers, key=lambda offer: offer not in self._preferred)
        reserved = self.reliable_priority or math.inf
        for offer in offers:
            if tally.limited:
                if tally.refusal(offer.job):
                    continue
                tally.start(offer.job)
            offer.slot.priority = offer.job.priority if offer.job.priority >= reserved else -offer.tier
            by_lane.setdefault(offer.lane, []).append(offer)
        for lane, admitted in by_lane.items():
            admitted.sort(key=lambda offer: (-offer.slot.priority, offer.rank))
            added = super().load(lane, [(each.slot, each.rank, each.tag, each.payload) for each in admitted])
            for offer in admitted[:added]:
                offer.offered = True
                self._held_back.remove(offer)

    def withdraw(self, lane: int, tag: int, job_ids: Collection[int]) -> None:
        """As `evict`, but also for jobs that are held back."""
        self.evict(lane, job_ids)
        for job_id in job_ids if self._offers else ():
            if offer := self._offers.get((tag, job_id)):
                offer.leaving = True
                if not offer.offered:
                    self._held_back.remove(self._offers.pop((tag, job_id)))
                    self._gone.append((offer.tag, job_id, False))

    def sweep(self) -> list[tuple[int, int, bool]]:
        if not (self._offers or self._gone):
            return super().sweep()
        self._collect(withdrawing=False)
        gone, self._gone = self._gone, []
        return gone

    def _collect(self, withdrawing: bool) -> None:
        for entry in super().sweep():
            tag, job_id, was_sent = entry
            offer = self._offers.get((tag, job_id))
            if offer and withdrawing and not (was_sent or offer.leaving):
                offer.offered = False
                self._held_back.add(offer)
                continue
            self._gone.append(entry)
            if offer:
                del self._offers[tag, job_id]
                if was_sent:
                    self.ranking.sent(offer)
                    if offer in self._preferred:
                        self._end_preference()
                    if self._tally.limited:
                        job = offer.job
                        self._running.append(Running(job.queue, job.owner, 1, job.mem, job.ncpus))

    def rank_afresh(self) -> None:
        """Re-ranks all offers. A host that finds nothing meanwhile waits for the end of the feeder's pass."""
        self._collect(withdrawing=False)
        by_lane: dict[int, set[int]] = {}
        for offer in self._offers.values():
            if offer.offered:
                by_lane.setdefault(offer.lane, set()).add(offer.job.id)
        for lane, job_ids in by_lane.items():
            self.evict(lane, job_ids)
        self._collect(withdrawing=True)
        offers = list(self._held_back)
        self.ranking.rank_afresh(offers)
        self._count()
        self._offer(offers)

    def prefer_jobs_for(self, refills: Sequence[RefillRequest]) -> None:
        """For hosts that found nothing: offers held-back jobs that they can run, in place of untaken ones."""
        if not (self._tally.limited and 0 < len(self._held_back) < len(self._offers)):
            return
        by_lane: dict[int, list[RefillRequest]] = {}
        for refill in refills:
            by_lane.setdefault(refill["lane"], []).append(refill)
        wanted = {
            offer
            for offer in self._offers.values()
            if any(self._would_serve(offer, refill) for refill in by_lane.get(offer.lane, ()))
        }
        if wanted & self._held_back and any(e.offered and e not in wanted for e in self._offers.values()):
            self._preferred, self._preferred_until = wanted, self._now + PASS_OVER_SECONDS
            self.rank_afresh()

    def _would_serve(self, offer: Offer, refill: RefillRequest) -> bool:
        job, room = offer.slot, refill["room"]
        return bool(
            refill["bar"] not in job.barred
            and -refill["host_id"] not in job.barred
            and job.priority < room["priority_limit"]
            and job.memory <= min(room["memory"], self.most_memory(job.queue))
            and not self._overlaps(offer)
            and refill["min_job"] <= job.id <= refill["max_job"]
            and refill["min_batch"] <= job.batch_id <= refill["max_batch"]
            and job.disk <= room["disk"]
            and job.bandwidth <= room["bandwidth"]
            and room["delay"] + job.fpops * room["seconds_per_fpop"] <= job.deadline
        )
