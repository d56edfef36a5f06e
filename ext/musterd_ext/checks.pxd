from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from musterd_ext.edf cimport Workload
from musterd_ext.layout cimport PAGE_SLOTS, Detail, Needs, Page, Room, Traits


cpdef enum Refusal:
    NONE = 0
    PINNED_VERSION = 1
    HR_CLASS = 2
    KEYWORD = 3
    NOT_RELIABLE = 4
    MEMORY = 5
    DISK = 6
    BANDWIDTH = 7
    DEADLINE = 8
    HAS_REPLICA = 9
    FAILED_HERE = 10
    JOB_RANGE = 11
    THROTTLED = 12
    STORAGE = 13
    TOO_SLOW = 14

# The stages of a job that the scan tells apart.
cdef enum:
    STARTED = 1
    RETRY = 2
    URGENT = 3
    SECOND_OPINION = 4
    LAST_RESORT = 5


ctypedef struct BatchTerms:
    int64_t id
    double scale
    double pace
    double factor
    double spare
    bint careful


cdef class BatchTable:
    cdef BatchTerms *terms
    cdef BatchTerms newer
    cdef Py_ssize_t count
    cdef readonly double least_scale

    cdef const BatchTerms *find(self, int64_t batch_id) noexcept


cdef class Candidate:
    cdef readonly int64_t app_id, version_id
    cdef readonly int32_t version_num, hr_class, size_class
    cdef readonly bint pinned_only, reliable
    cdef readonly double memory, seconds_per_fpop
    cdef readonly int64_t min_job, max_job, min_batch, max_batch
    cdef public bint fast, proven, reserved_too, trusted, throttled
    cdef public double score, delay
    cdef public Workload workload
    cdef readonly BatchTable batches
    cdef readonly double caution, queue_caution, doubt
    cdef readonly bint even_if_idle


cdef class Requester:
    cdef readonly int64_t host_id, bar, reliable_priority
    cdef readonly double now, bandwidth
    cdef public double disk
    cdef readonly bint may_upload
    cdef readonly frozenset keywords_yes, keywords_no
    cdef readonly set passed_over


cdef void measure_room(Requester requester, Candidate candidate, Room *room) noexcept
cdef Refusal check_traits(Requester requester, Candidate candidate, const Traits *traits) noexcept
cdef Refusal check_detail(Requester requester, Candidate candidate, const Detail *detail,
                          double fpops, double deadline, int32_t stage) noexcept
cdef Refusal check_needs(const Room *room, const Needs *needs) noexcept


cdef inline bint check_page(const Room *room, const Page *page, double *fits) noexcept nogil:
    """check_needs for all of a page's slots, and whether any passed. With no branch, it is vectorised."""
    cdef Room at_most = room[0]
    cdef int64_t found = 0
    cdef int slot
    for slot in range(PAGE_SLOTS):
        fits[slot] = 1.0 if (
            (page.memory[slot] <= at_most.memory)
            & (page.disk[slot] <= at_most.disk)
            & (page.bandwidth[slot] <= at_most.bandwidth)
            & (at_most.delay + page.fpops[slot] * at_most.seconds_per_fpop <= page.deadline[slot])
        ) else 0.0
    cdef int64_t bits[PAGE_SLOTS]
    memcpy(bits, fits, sizeof(bits))
    for slot in range(PAGE_SLOTS):
        found |= bits[slot]
    return found != 0
