# cython: boundscheck=False, wraparound=False, cdivision=True
"""Finds the best job for a host: the highest score, then the highest priority, then the lowest rank.

The scan takes no lock. It checks every page number that it reads, and the claim checks its result.
"""

from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, int32_t, int64_t

from musterd_ext.checks cimport (
    Requester, Candidate, Refusal, check_detail, check_needs, check_page, check_traits, measure_room,
)
from musterd_ext.layout cimport (
    PAGE_SLOTS, READY, Detail, Lane, Needs, Page, Room, Traits, RefillRequest,
    goes_before, load_acquire, read_detail, read_needs, read_traits,
)
from musterd_ext.score cimport Weights, score_lane, score_slot
from musterd_ext.slots cimport Place, SlotArray, handle_of


cdef enum:
    MAX_RACES = 100  # claims lost to other workers before a request gives up
    MAX_REFILLS = 16  # lanes that one request may ask the feeder about

ctypedef struct Best:
    double score
    double rank
    int32_t priority
    int32_t candidate
    Place place


cdef inline bint _beats(const Best *best, double score, int32_t priority, double rank) noexcept:
    if score != best.score:
        return score > best.score
    return goes_before(priority, rank, best.priority, best.rank)


cdef class Scan:
    """One request's view of the array. With `claim` off it only looks. `start` is a random number."""

    cdef SlotArray array
    cdef Requester requester
    cdef Weights weights
    cdef bint claim
    cdef unsigned int start
    cdef Best best
    cdef int budget
    cdef readonly int examined

    def __cinit__(self, SlotArray array not None, Requester requester not None, Weights weights not None,
                  bint claim=True, unsigned int start=0):
        self.array, self.requester, self.weights = array, requester, weights
        self.claim, self.start = claim, start

    def take(self, list candidates, double at_least=-INFINITY):
        """The best job that scores `at_least`, as (candidate, handle, payload), or None.

        Earlier candidates win ties.
        """
        for _ in range(MAX_RACES):
            self._find(candidates, at_least)
            if self.best.candidate < 0:
                return None
            payload = self.array.copy_out(&self.best.place, self.claim)
            if payload is not None:
                return candidates[self.best.candidate], handle_of(&self.best.place), payload
        return None

    cdef int _find(self, list candidates, double at_least) except -1:
        cdef int32_t lanes = load_acquire(&self.array.header.lane_limit), _n, index, generation, b
        cdef Lane *lane
        cdef Candidate candidate
        cdef Room room
        self.best.candidate, self.best.score = -1, at_least
        self.best.priority, self.best.rank = -INT32_MAX, INFINITY
        self.examined, self.budget = 0, self.weights.max_slots or INT32_MAX
        for b in range(len(candidates)):
            candidate = <Candidate?>candidates[b]
            measure_room(self.requester, candidate, &room)
            index = self.start % lanes if lanes else 0
            for _n in range(lanes):
                index = index + 1 if index + 1 < lanes else 0
                lane = &self.array.header.lanes[index]
                generation = load_acquire(&lane.generation)
                if (generation & 1 and lane.traits.app_id == candidate.app_id
                        and not check_traits(self.requester, candidate, &lane.traits)
                        and not check_needs(&room, &lane.easiest)):
                    self._scan_lane(index, generation, candidate, b, &room)
        return 0

    cdef void _scan_lane(self, int32_t index, int32_t generation, Candidate candidate, int32_t b,
                         const Room *room) noexcept:
        cdef Lane *lane = &self.array.header.lanes[index]
        cdef double lane_score = score_lane(self.weights, self.requester, candidate, &lane.traits), bound
        cdef int32_t stage = lane.traits.stage, hops = self.array.page_count
        cdef Page *page
        cdef Place place
        place.lane, place.lane_generation, place.page = index, generation, load_acquire(&lane.first_page)
        while 0 <= place.page < self.array.page_count and hops and self.examined < self.budget:
            page, hops = &self.array.pages[place.page], hops - 1
            place.page_generation = load_acquire(&page.generation)
            if page.lane == index:
                bound = score_slot(self.weights, self.requester, candidate, lane_score, stage,
                                   page.best_priority)
                if not _beats(&self.best, bound, page.best_priority, page.best_rank):
                    return
                self._scan_page(page, &place, candidate, b, room, lane_score, stage)
                place.page = load_acquire(&page.next)
            else:  # the feeder recycled the page during the scan
                place.page = load_acquire(&lane.first_page)

    cdef inline void _scan_page(self, Page *page, Place *place, Candidate candidate, int32_t b,
                                const Room *room, double lane_score, int32_t stage) noexcept:
        cdef int32_t slot, used = load_acquire(&page.used), examined = 0
        cdef double score
        cdef double fits[PAGE_SLOTS]
        for slot in range(PAGE_SLOTS):
            examined += page.state[slot] == READY
        self.examined += examined
        if not (examined and check_page(room, page, fits)):
            return
        for slot in range(used):
            if not fits[slot] or page.state[slot] != READY or page.priority[slot] >= room.priority_limit:
                continue
            score = score_slot(self.weights, self.requester, candidate, lane_score, stage,
                               page.priority[slot])
            if _beats(&self.best, score, page.priority[slot], page.rank[slot]) and not check_detail(
                    self.requester, candidate, &page.detail[slot], page.fpops[slot], page.deadline[slot],
                    stage):
                place.slot = slot
                self.best.place, self.best.candidate, self.best.score = place[0], b, score
                self.best.priority, self.best.rank = page.priority[slot], page.rank[slot]
                if self.weights.min_slots:
                    self.budget = min(self.budget, self.weights.min_slots)

    def judge(self, Candidate candidate not None, job):
        """(refusal, score) for a job that is not in the array."""
        cdef Traits traits
        cdef Needs needs
        cdef Detail detail
        cdef Room room
        cdef int32_t priority = job.priority
        read_traits(job, &traits)
        read_needs(job, &needs)
        read_detail(job, &detail)
        measure_room(self.requester, candidate, &room)
        cdef Refusal refusal = check_traits(self.requester, candidate, &traits) or self._check_job(
            candidate, &room, &needs, &detail, priority, traits.stage)
        cdef double lane_score = score_lane(self.weights, self.requester, candidate, &traits)
        score = score_slot(self.weights, self.requester, candidate, lane_score, traits.stage, priority)
        return refusal, score

    cdef Refusal _check_job(self, Candidate candidate, const Room *room, const Needs *needs,
                            const Detail *detail, int32_t priority, int32_t stage) noexcept:
        if priority >= room.priority_limit:
            return Refusal.NOT_RELIABLE
        return check_needs(room, needs) or check_detail(
            self.requester, candidate, detail, needs.fpops, needs.deadline, stage)

    def refusals(self, Candidate candidate not None):
        """For each lane of the app, (refusal, needs) of its first job. NONE if none is refused."""
        cdef list found = []
        cdef int32_t index
        cdef Lane *lane
        cdef Room room
        cdef Needs needs
        cdef Refusal refusal
        measure_room(self.requester, candidate, &room)
        for index in range(load_acquire(&self.array.header.lane_limit)):
            lane = &self.array.header.lanes[index]
            if load_acquire(&lane.generation) & 1 and lane.traits.app_id == candidate.app_id:
                needs = lane.easiest
                refusal = (check_traits(self.requester, candidate, &lane.traits) or check_needs(&room, &needs)
                           or self._check_head(lane, candidate, &room, &needs))
                found.append((refusal, needs))
        return found

    cdef Refusal _check_head(self, Lane *lane, Candidate candidate, const Room *room, Needs *needs) noexcept:
        cdef int32_t at = load_acquire(&lane.first_page), hops = self.array.page_count, slot
        cdef Page *page
        while 0 <= at < self.array.page_count and hops:
            page, hops = &self.array.pages[at], hops - 1
            for slot in range(load_acquire(&page.used)):
                if page.state[slot] == READY:
                    needs[0] = Needs(page.memory[slot], page.disk[slot], page.bandwidth[slot],
                                     page.fpops[slot], page.deadline[slot])
                    return self._check_job(candidate, room, needs, &page.detail[slot], page.priority[slot],
                                           lane.traits.stage)
            at = load_acquire(&page.next)
        return Refusal.NONE

    def refill_like(self, Candidate candidate not None, job):
        """A refill request for the lane that `job` would be in. None if the host rejects that lane."""
        cdef Traits traits
        cdef RefillRequest refill
        read_traits(job, &traits)
        if check_traits(self.requester, candidate, &traits):
            return None
        self._describe(candidate, &refill)
        return refill

    cdef void _describe(self, Candidate candidate, RefillRequest *refill) noexcept:
        refill.lane = refill.generation = 0
        refill.bar, refill.host_id = self.requester.bar, self.requester.host_id
        refill.min_job, refill.max_job = candidate.min_job, candidate.max_job
        refill.min_batch, refill.max_batch = candidate.min_batch, candidate.max_batch
        measure_room(self.requester, candidate, &refill.room)

    def ask_feeder(self, list candidates):
        """Post a refill request for each lane that may have a job for this host. Returns how many."""
        cdef int32_t lanes = load_acquire(&self.array.header.lane_limit), n, posted = 0
        cdef Lane *lane
        cdef Candidate candidate
        cdef RefillRequest refill
        for candidate in candidates:
            self._describe(candidate, &refill)
            for n in range(lanes):
                refill.lane = (self.start % lanes + n) % lanes
                lane = &self.array.header.lanes[refill.lane]
                refill.generation = load_acquire(&lane.generation)
                if (posted < MAX_REFILLS and refill.generation & 1 and lane.traits.app_id == candidate.app_id
                        and not check_traits(self.requester, candidate, &lane.traits)
                        and not check_needs(&refill.room, &lane.easiest)):
                    self.array.post(&refill)
                    posted += 1
                    if candidate.workload is not None and candidate.delay > 0:
                        # The feeder cannot run the EDF simulation, so also ask for jobs that can wait.
                        refill.room.delay = candidate.delay * candidate.queue_caution
                        self.array.post(&refill)
                        refill.room.delay = 0
                    if candidate.batches is not None:
                        self._ask_for_later_batches(lane, candidate, refill)
        return posted

    cdef void _ask_for_later_batches(self, Lane *lane, Candidate candidate, RefillRequest refill) noexcept:
        """The feeder knows no batch's terms, so it would only find more of those that the host fails."""
        cdef int32_t at = load_acquire(&lane.first_page), hops = self.array.page_count, slot
        cdef int64_t refused = 0
        cdef Page *page
        while 0 <= at < self.array.page_count and hops:
            page, hops = &self.array.pages[at], hops - 1
            for slot in range(load_acquire(&page.used)):
                if page.state[slot] == READY and page.detail[slot].batch_id > refused and check_detail(
                        self.requester, candidate, &page.detail[slot], page.fpops[slot], page.deadline[slot],
                        lane.traits.stage) in (Refusal.TOO_SLOW, Refusal.DEADLINE):
                    refused = page.detail[slot].batch_id
            at = load_acquire(&page.next)
        if refused and refill.min_batch <= refused < refill.max_batch:
            refill.min_batch = refused + 1
            self.array.post(&refill)
