# cython: boundscheck=False, wraparound=False
"""The feeder's side of the slot array. It alone changes lanes and pages, so it publishes without the lock."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from musterd_ext.layout cimport (
    CHUNK_BYTES, DROPPED, EMPTY, END, LANES, PAGE_SLOTS, PAYLOAD_BYTES, READY, SENT, REFILLS,
    Header, Lane, Needs, Page, RefillRequest,
    goes_before, load_acquire, read_detail, read_needs, read_traits, store_release,
)
from musterd_ext.slots cimport SlotArray


cdef inline int32_t _next_generation(int32_t generation) noexcept:
    return (generation + 1) & 0x3FFFFFFF


cdef class SlotWriter:
    """Creating one empties the array, whatever state an earlier feeder left it in."""

    cdef SlotArray array
    cdef Header *header
    cdef Page *pages
    cdef int32_t free_page, fresh_page, free_chunk, fresh_chunk, chunks_left
    cdef readonly int32_t occupied

    def __cinit__(self, SlotArray array not None):
        cdef int32_t n
        self.array, self.header, self.pages = array, array.header, array.pages
        self.free_page = self.free_chunk = END
        self.chunks_left = self.header.chunk_count
        for n in range(self.header.lane_limit):
            self._set_open(n, False)
        self.header.lane_limit = 0
        for n in range(self.header.pages_touched):
            array.lock.acquire()
            self._clear_page(&self.pages[n])
            array.lock.release()

    cdef void _clear_page(self, Page *page) noexcept:
        store_release(&page.generation, _next_generation(page.generation))
        page.lane, page.used, page.dirty = END, 0, False
        memset(page.state, 0, sizeof(page.state))

    cdef void _set_open(self, int32_t index, bint is_open) noexcept:
        cdef Lane *lane = &self.header.lanes[index]
        if lane.generation & 1 != is_open:
            store_release(&lane.generation, _next_generation(lane.generation))
            store_release(&self.header.lane_changes, _next_generation(self.header.lane_changes))

    cdef Lane *_lane(self, int32_t index) except NULL:
        if not 0 <= index < self.header.lane_limit or not self.header.lanes[index].generation & 1:
            raise ValueError(f"lane {index} is not open")
        return &self.header.lanes[index]

    def open_lane(self, traits, easiest):
        """Announce waiting work of one kind, cached or not. Returns the lane, or None if all are in use."""
        cdef int32_t index = 0
        while index < self.header.lane_limit and self.header.lanes[index].generation & 1:
            index += 1
        if index == LANES:
            return None
        cdef Lane *lane = &self.header.lanes[index]
        read_traits(traits, &lane.traits)
        read_needs(easiest, &lane.easiest)
        lane.first_page = END
        self._set_open(index, True)
        store_release(&self.header.lane_limit, max(self.header.lane_limit, index + 1))
        return index

    def set_easiest(self, int32_t index, easiest):
        read_needs(easiest, &self._lane(index).easiest)

    def close_lane(self, int32_t index):
        """Close a lane whose slots have all been swept."""
        if self._lane(index).first_page != END:
            raise ValueError(f"lane {index} still holds slots")
        self._set_open(index, False)
        while self.header.lane_limit and not self.header.lanes[self.header.lane_limit - 1].generation & 1:
            self.header.lane_limit -= 1

    def load(self, int32_t index, list entries):
        """Add (job, rank, tag, payload) entries, best first. Returns how many found room."""
        cdef int32_t *link = &self._lane(index).first_page
        cdef Page *page = NULL
        cdef int32_t priority, last_priority = 0, added = 0
        cdef double rank, last_rank = 0
        cdef int64_t tag
        cdef bytes payload
        for job, rank, tag, payload in entries:
            priority = job.priority
            if added and goes_before(priority, rank, last_priority, last_rank):
                raise ValueError("the entries are not in order")
            if len(payload) > PAYLOAD_BYTES:
                raise ValueError(f"a payload is over {PAYLOAD_BYTES} bytes")
            if self.occupied == self.header.capacity or len(payload) // CHUNK_BYTES >= self.chunks_left:
                break
            while link[0] != END and not goes_before(
                    priority, rank, self.pages[link[0]].best_priority, self.pages[link[0]].best_rank):
                page = &self.pages[link[0]]
                link = &page.next
            if page == NULL or page.used == PAGE_SLOTS:
                page = self._insert_page(link, index, priority, rank)
                if page == NULL:
                    break
                link = &page.next
            self._fill_slot(page, job, priority, rank, tag, payload)
            last_priority, last_rank, added = priority, rank, added + 1
        return added

    cdef Page *_insert_page(self, int32_t *link, int32_t lane, int32_t priority, double rank) noexcept:
        cdef int32_t index = self.free_page
        if index != END:
            self.free_page = self.pages[index].chunk[0]
        elif self.fresh_page < self.header.page_count:
            index, self.fresh_page = self.fresh_page, self.fresh_page + 1
            self.header.pages_touched = max(self.header.pages_touched, self.fresh_page)
        else:
            return NULL
        cdef Page *page = &self.pages[index]
        page.lane, page.next, page.best_priority, page.best_rank = lane, link[0], priority, rank
        store_release(link, index)
        return page

    cdef int _fill_slot(self, Page *page, job, int32_t priority, double rank, int64_t tag,
                        bytes payload) except -1:
        cdef int32_t slot = page.used
        cdef Needs needs
        read_needs(job, &needs)
        read_detail(job, &page.detail[slot])
        page.memory[slot], page.disk[slot], page.bandwidth[slot] = needs.memory, needs.disk, needs.bandwidth
        page.fpops[slot], page.deadline[slot] = needs.fpops, needs.deadline
        page.priority[slot], page.rank[slot], page.tag[slot] = priority, rank, tag
        page.length[slot] = len(payload)
        self._write_chunks(&page.chunk[slot], payload, len(payload))
        store_release(&page.state[slot], READY)
        store_release(&page.used, slot + 1)
        self.occupied += 1
        return 0

    cdef void _write_chunks(self, int32_t *link, const char *data, int32_t length) noexcept:
        cdef int32_t chunk
        while length > 0:
            chunk = self.free_chunk
            if chunk == END:
                chunk, self.fresh_chunk = self.fresh_chunk, self.fresh_chunk + 1
            else:
                self.free_chunk = self.array.chunk_links[chunk]
            self.chunks_left -= 1
            memcpy(self.array.chunks + <size_t>chunk * CHUNK_BYTES, data, min(length, <int32_t>CHUNK_BYTES))
            link[0] = chunk
            link, data, length = &self.array.chunk_links[chunk], data + CHUNK_BYTES, length - CHUNK_BYTES
        link[0] = END

    cdef void _free_chunks(self, int32_t chunk) noexcept:
        cdef int32_t following
        while chunk != END:
            following = self.array.chunk_links[chunk]
            self.array.chunk_links[chunk], self.free_chunk = self.free_chunk, chunk
            self.chunks_left += 1
            chunk = following

    def evict(self, int32_t index, job_ids):
        """Drop these jobs from a lane, except those that are claimed. The next sweep returns them."""
        cdef int32_t at = self._lane(index).first_page, slot
        cdef Page *page
        while at != END:
            page = &self.pages[at]
            for slot in range(page.used):
                if page.state[slot] == READY and page.detail[slot].job_id in job_ids:
                    self.array.lock.acquire()
                    if page.state[slot] == READY:
                        page.dirty = True
                        store_release(&page.state[slot], DROPPED)
                    self.array.lock.release()
            at = page.next

    def sweep(self):
        """Free the slots that were sent or dropped. Returns (tag, job id, whether it was sent) for each."""
        cdef list gone = []
        cdef int32_t index, at
        cdef int32_t *link
        cdef Page *page
        for index in range(self.header.lane_limit):
            link = &self.header.lanes[index].first_page
            while link[0] != END:
                at = link[0]
                page = &self.pages[at]
                if load_acquire(&page.dirty) and self._sweep_page(page, gone):
                    store_release(link, page.next)
                    self.array.lock.acquire()
                    self._clear_page(page)
                    self.array.lock.release()
                    # `next` stays as it is, for a scan that is still on this page.
                    page.chunk[0], self.free_page = self.free_page, at
                else:
                    link = &page.next
        return gone

    cdef int _sweep_page(self, Page *page, list gone) except -1:
        """Returns whether the page is now empty."""
        cdef int32_t slot, state, left = 0
        self.array.lock.acquire()
        page.dirty = False
        self.array.lock.release()
        for slot in range(page.used):
            state = load_acquire(&page.state[slot])
            if state == SENT or state == DROPPED:
                page.state[slot] = EMPTY
                self._free_chunks(page.chunk[slot])
                self.occupied -= 1
                gone.append((page.tag[slot], page.detail[slot].job_id, state == SENT))
            elif state != EMPTY:
                left += 1
        return left == 0

    def take_refills(self):
        """What hosts asked for since the last call, as dicts with the fields of `RefillRequest`."""
        cdef RefillRequest refills[REFILLS]
        cdef int32_t count, n
        if not load_acquire(&self.header.refill_count):
            return []
        self.array.lock.acquire()
        count, self.header.refill_count = self.header.refill_count, 0
        memcpy(refills, self.header.refills, count * sizeof(RefillRequest))
        self.array.lock.release()
        return [
            refills[n] for n in range(count)
            if self.header.lanes[refills[n].lane].generation == refills[n].generation
        ]

    @property
    def called(self):
        """Whether a host has got no task since the last queue scan began."""
        return bool(load_acquire(&self.header.hungry))

    def begin_queue_scan(self):
        store_release(&self.header.hungry, False)

    def end_pass(self, double queues_scanned_at):
        self.header.queues_scanned_at = queues_scanned_at
        store_release(<int32_t *>&self.header.passes, _next_generation(self.header.passes))
