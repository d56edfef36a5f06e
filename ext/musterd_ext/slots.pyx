# cython: boundscheck=False, wraparound=False
"""The slot array: waiting jobs in a map that the workers and the feeder share. This is the workers' side."""

import mmap
import os
import tempfile

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from musterd_ext.layout cimport (
    CHUNK_BYTES, DROPPED, LANES, PAGE_SLOTS, PAYLOAD_BYTES, READY, SENT, REFILLS,
    Header, Page, RefillRequest, load_acquire, store_release, swap_if,
)
from musterd_ext.lock cimport Lock

MAX_LANES = LANES
MAX_PAYLOAD = PAYLOAD_BYTES
BYTES_PER_SLOT = 2048


cdef SlotArray _format(file, int capacity):
    # Pages are a quarter full at worst on average, plus a ragged end or two per lane. The file is sparse.
    cdef int32_t pages = min(capacity, capacity // 8 + 2 * LANES)
    cdef int32_t chunks = (capacity * BYTES_PER_SLOT + 8 * PAYLOAD_BYTES) // CHUNK_BYTES
    file.truncate(sizeof(Header) + pages * sizeof(Page) + chunks * (sizeof(int32_t) + CHUNK_BYTES))
    cdef unsigned char[::1] view = mmap.mmap(file.fileno(), sizeof(Header))
    cdef Header *header = <Header *>&view[0]
    header.capacity, header.page_count, header.chunk_count = capacity, pages, chunks
    cdef SlotArray array = SlotArray(file)
    array.lock.initialize()
    return array


cdef class SlotArray:
    def __cinit__(self, file):
        self.file = file
        self.view = mmap.mmap(file.fileno(), 0)
        self.header = <Header *>&self.view[0]
        self.page_count = self.header.page_count
        self.pages = <Page *>(self.header + 1)
        self.chunk_links = <int32_t *>(self.pages + self.page_count)
        self.chunks = <char *>(self.chunk_links + self.header.chunk_count)
        self.pid = os.getpid()
        self.copied = bytearray(PAYLOAD_BYTES)
        self.apps = ()
        self.lock = Lock()
        self.lock.shared = &self.header.lock
        self.lock.fd = file.fileno()

    def __del__(self):
        self.file.close()

    @staticmethod
    def create(path, int capacity):
        """Make an empty array at `path`. Whoever still maps an older one there keeps that."""
        descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(path))
        array = _format(open(descriptor, "r+b"), capacity)
        os.replace(draft, path)
        return array

    @staticmethod
    def private(int capacity):
        """An array for this process alone."""
        return _format(tempfile.TemporaryFile(), capacity)

    @staticmethod
    def open(path):
        return SlotArray(open(path, "r+b"))

    @property
    def capacity(self):
        return self.header.capacity

    @property
    def passes(self):
        return self.header.passes

    @property
    def queues_scanned_at(self):
        return self.header.queues_scanned_at

    def waiting_apps(self):
        """The ids of the apps that have an open lane."""
        cdef int32_t changes = load_acquire(&self.header.lane_changes), n
        if changes != self.apps_seen_at:
            found = set()
            for n in range(self.header.lane_limit):
                if load_acquire(&self.header.lanes[n].generation) & 1:
                    found.add(self.header.lanes[n].traits.app_id)
            self.apps, self.apps_seen_at = tuple(sorted(found)), changes
        return self.apps

    cdef object copy_out(self, const Place *place, bint claim):
        """The payload at `place`, or None if that slot has changed since it was scanned."""
        cdef Page *page = &self.pages[place.page]
        cdef char *target = self.copied
        cdef int32_t length = -1, at = 0, chunk
        self.lock.acquire()
        if (load_acquire(&page.state[place.slot]) == READY
                and page.generation == place.page_generation
                and page.lane == place.lane
                and self.header.lanes[place.lane].generation == place.lane_generation):
            length, chunk = page.length[place.slot], page.chunk[place.slot]
            while at < length:
                memcpy(target + at, self.chunks + <size_t>chunk * CHUNK_BYTES, CHUNK_BYTES)
                at, chunk = at + CHUNK_BYTES, self.chunk_links[chunk]
            if claim:
                store_release(&page.state[place.slot], self.pid)
        self.lock.release()
        return target[:length] if length >= 0 else None

    cdef int settle(self, object handles, int32_t state) except -1:
        cdef int64_t handle
        cdef int32_t slot
        cdef Page *page
        for handle in handles:
            if not 0 <= (handle & 0xFFFFFFFF) >> 5 < self.page_count:
                raise ValueError("not a slot's handle")
            page, slot = &self.pages[(handle & 0xFFFFFFFF) >> 5], handle % PAGE_SLOTS
            self.lock.acquire()
            if page.generation == handle >> 32 and page.state[slot] == self.pid:
                page.dirty = True
                store_release(&page.state[slot], state)
            self.lock.release()
        return 0

    def confirm(self, handles):
        """The database granted these claims."""
        self.settle(handles, SENT)

    def drop(self, handles):
        """The database refused these claims, or its answer is unknown. The feeder reads the jobs again."""
        self.settle(handles, DROPPED)

    def release(self, handles):
        """These claims never reached the database: the slots can be claimed again."""
        self.settle(handles, READY)

    def release_owner(self, int32_t pid):
        """Drop the slots that a dead process held, and return how many.

        It takes no lock, which a stopped process might hold.
        """
        cdef int32_t n, slot, count = 0
        cdef Page *page
        for n in range(self.header.pages_touched):
            page = &self.pages[n]
            for slot in range(PAGE_SLOTS):
                if page.state[slot] == pid and swap_if(&page.state[slot], pid, DROPPED):
                    store_release(&page.dirty, True)  # second, so that a sweep in between loses nothing
                    count += 1
        return count

    def call_feeder(self):
        """A host got nothing: the feeder should look at the database soon."""
        store_release(&self.header.hungry, True)

    cdef int post(self, const RefillRequest *refill) except -1:
        self.lock.acquire()
        if self.header.refill_count < REFILLS:
            self.header.refills[self.header.refill_count] = refill[0]
            store_release(&self.header.refill_count, self.header.refill_count + 1)
        self.lock.release()
        return 0
