# cython: boundscheck=False, wraparound=False
"""Counters that a process and all its forks share. Adding takes no lock and makes no system call."""

import mmap
import os

from libc.stdint cimport int64_t


cdef extern from *:
    """
    #define add_relaxed(p, n) __atomic_fetch_add(p, n, __ATOMIC_RELAXED)
    #define load_int64(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
    #define store_int64(p, value) __atomic_store_n(p, value, __ATOMIC_RELEASE)
    """
    void add_relaxed(int64_t *p, int64_t n) nogil
    int64_t load_int64(const int64_t *p) nogil
    void store_int64(int64_t *p, int64_t value) nogil


cdef enum:
    WIDTH = 128
    ROWS = 61
    SAMPLES = 300

ctypedef struct Sample:
    int64_t millisecond  # 0 while it is being written
    int64_t totals[WIDTH]

# A process adds to the row that its id selects, so that cores seldom share a cache line. Rows outlive
# their processes, which is why no total ever falls.
ctypedef struct Shared:
    int64_t rows[ROWS][WIDTH]
    Sample samples[SAMPLES]

HISTORY_SECONDS = SAMPLES


cdef class Counters:
    cdef unsigned char[::1] view
    cdef Shared *shared
    cdef int64_t *row
    cdef int count

    def __cinit__(self, int count):
        if not 0 <= count <= WIDTH:
            raise ValueError(f"there is room for {WIDTH} counters, not {count}")
        self.view = mmap.mmap(-1, sizeof(Shared))
        self.shared = <Shared *>&self.view[0]
        self.count = count
        self.take_row()

    def take_row(self):
        """Selects this process's row. A forked child calls it before `add`."""
        self.row = self.shared.rows[<int>os.getpid() % ROWS]

    def add(self, int index, int64_t amount):
        if not 0 <= index < self.count:
            raise IndexError(f"there is no counter {index}")
        add_relaxed(&self.row[index], amount)

    cdef int64_t _total(self, int index) noexcept:
        cdef int64_t total = 0
        cdef int row
        for row in range(ROWS):
            total += load_int64(&self.shared.rows[row][index])
        return total

    def totals(self):
        return [self._total(index) for index in range(self.count)]

    def sample(self, int64_t millisecond):
        """Records the totals, unless some process has done so in this second."""
        cdef Sample *sample = &self.shared.samples[millisecond // 1000 % SAMPLES]
        cdef int index
        if load_int64(&sample.millisecond) // 1000 != millisecond // 1000:
            store_int64(&sample.millisecond, 0)
            for index in range(self.count):
                store_int64(&sample.totals[index], self._total(index))
            store_int64(&sample.millisecond, millisecond)

    def samples(self, int64_t since):
        """The (millisecond, totals) that are kept from `since` on, oldest first."""
        cdef Sample *sample
        cdef int64_t millisecond
        cdef int place, index
        found = []
        for place in range(SAMPLES):
            sample = &self.shared.samples[place]
            millisecond = load_int64(&sample.millisecond)
            if millisecond and millisecond >= since:
                totals = [load_int64(&sample.totals[index]) for index in range(self.count)]
                if load_int64(&sample.millisecond) == millisecond:
                    found.append((millisecond, totals))
        return sorted(found)
