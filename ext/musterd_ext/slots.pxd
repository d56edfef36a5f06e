from libc.stdint cimport int32_t, int64_t

from musterd_ext.layout cimport Header, Page, RefillRequest
from musterd_ext.lock cimport Lock


ctypedef struct Place:
    int32_t lane
    int32_t lane_generation
    int32_t page
    int32_t page_generation
    int32_t slot


cdef class SlotArray:
    cdef object file
    cdef unsigned char[::1] view
    cdef Header *header
    cdef Page *pages
    cdef int32_t *chunk_links
    cdef char *chunks
    cdef int32_t page_count
    cdef int32_t pid
    cdef bytearray copied
    cdef int32_t apps_seen_at
    cdef tuple apps
    cdef readonly Lock lock

    cdef object copy_out(self, const Place *place, bint claim)
    cdef int settle(self, object handles, int32_t state) except -1
    cdef int post(self, const RefillRequest *refill) except -1


cdef inline int64_t handle_of(const Place *place) noexcept:
    return (<int64_t>place.page_generation << 32) | (place.page << 5) | place.slot
